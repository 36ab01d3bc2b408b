package kafka

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/transactions"
)

// maxPatternBytes bounds the regular expression of a ListTransactions.
const maxPatternBytes = 1 << 10

// listTransactions answers as listGroups does: with all producers on the coordinator, and none on the other brokers.
func (c *conn) listTransactions(ctx context.Context, req *kmsg.ListTransactionsRequest, res *kmsg.ListTransactionsResponse) error {
	for _, state := range req.StateFilters {
		if !slices.Contains(transactions.KafkaStates, state) {
			res.UnknownStateFilters = append(res.UnknownStateFilters, state)
		}
	}
	v, err := c.viewCluster(ctx, nil)
	if err != nil || !v.standsForCoordinator() {
		return err
	}
	results, err := readGroups(ctx, c, []*kmsg.ListTransactionsRequest{req}, c.findTransactions)
	if err != nil {
		return err
	}
	res.ErrorCode, res.TransactionStates = c.transactionCode(results[0].err, true), results[0].value
	return nil
}

// findTransactions returns the producers that pass a request's filters, and their size in a response.
func (c *conn) findTransactions(
	ctx context.Context, req *kmsg.ListTransactionsRequest,
) (found []kmsg.ListTransactionsResponseTransactionState, size int, err error) {
	pattern, err := compileIDPattern(req.TransactionalIDPattern)
	if err != nil {
		return nil, 0, as(kerr.InvalidRegularExpression, err)
	}
	err = c.server.Broker.ListKafkaTransactions(ctx, func(status *peerpb.KafkaStatus) {
		t := describeTransaction(status)
		switch {
		case len(req.StateFilters) > 0 && !slices.Contains(req.StateFilters, t.State):
		case len(req.ProducerIDFilters) > 0 && !slices.Contains(req.ProducerIDFilters, t.ProducerID):
		case req.DurationFilterMillis >= 0 && (t.StartTimestamp < 0 || time.Now().UnixMilli()-t.StartTimestamp <= req.DurationFilterMillis):
		case pattern != nil && !pattern.MatchString(t.TransactionalID):
		default:
			found = append(found, kmsg.ListTransactionsResponseTransactionState{TransactionalID: t.TransactionalID, ProducerID: t.ProducerID, TransactionState: t.State})
		}
	})
	if err != nil {
		return nil, 0, err
	}
	return found, encodedSize(&kmsg.ListTransactionsResponse{TransactionStates: found}), nil
}

// compileIDPattern returns an expression that must match a whole id, or nil if there is none.
func compileIDPattern(pattern *string) (*regexp.Regexp, error) {
	if pattern == nil || *pattern == "" {
		return nil, nil
	}
	if len(*pattern) > maxPatternBytes {
		return nil, errs.InvalidRequest.New("a pattern of transactional ids has at most %d bytes", maxPatternBytes)
	}
	compiled, err := regexp.Compile("^(?:" + *pattern + ")$")
	if err != nil {
		return nil, errs.InvalidRequest.New("the pattern of transactional ids is wrong: %v", err)
	}
	return compiled, nil
}

func (c *conn) describeTransactions(ctx context.Context, req *kmsg.DescribeTransactionsRequest, res *kmsg.DescribeTransactionsResponse) error {
	type state = kmsg.DescribeTransactionsResponseTransactionState
	ids := uniqueBy(req.TransactionalIDs, func(id string) string { return id })
	results, err := readGroups(ctx, c, ids, func(ctx context.Context, id string) (state, int, error) {
		status, err := c.server.Broker.DescribeKafkaTransaction(ctx, producerName(id))
		if err != nil {
			return state{}, 0, err
		}
		described := describeTransaction(status)
		return described, encodedSize(&kmsg.DescribeTransactionsResponse{TransactionStates: []state{described}}), nil
	})
	for i, r := range results {
		r.value.TransactionalID, r.value.ErrorCode = ids[i], c.transactionCode(r.err, true)
		res.TransactionStates = append(res.TransactionStates, r.value)
	}
	return err
}

// describeTransaction gives -1 for the id and the epoch of a producer that uses Arus's own protocol.
func describeTransaction(s *peerpb.KafkaStatus) kmsg.DescribeTransactionsResponseTransactionState {
	status := s.GetStatus()
	t := kmsg.DescribeTransactionsResponseTransactionState{
		TransactionalID: transactionalID(status.GetTransaction().GetProducer()), State: s.GetState(),
		TimeoutMillis: int32(status.GetTimeout().AsDuration().Milliseconds()), StartTimestamp: -1, ProducerID: -1, ProducerEpoch: -1,
	}
	if status.GetStartTime() != nil {
		t.StartTimestamp = status.GetStartTime().AsTime().UnixMilli()
	}
	if producer := s.GetProducer(); producer != nil {
		t.ProducerID, t.ProducerEpoch = producer.GetId(), int16(producer.GetEpoch())
	}
	for _, topic := range status.GetTopics() {
		t.Topics = append(t.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic.GetTopic(), Partitions: topic.GetPartitions()})
	}
	return t
}

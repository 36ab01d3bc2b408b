package kafka

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/server/internal/broker"
)

// The first versions that follow KIP-890. Clients send them only if the broker has the feature transaction.version=2.
const (
	firstKIP890Produce         = 12
	firstKIP890TxnOffsetCommit = 5
	firstKIP890EndTxn          = 5
)

// The first versions that have the error PRODUCER_FENCED. TxnOffsetCommit never has it.
const (
	firstFencedInit = 4
	firstFencedCall = 2 // of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn
)

// The first versions in which a partition or a group that was not added to its transaction gets TRANSACTION_ABORTABLE.
const (
	firstAbortableProduce         = 11
	firstAbortableTxnOffsetCommit = 4
)

func transactionAPIs() []api {
	return []api{
		handle(0, 3, largeRequest, (*conn).addPartitionsToTxn), // Later versions are for Kafka's own brokers.
		handle(0, 4, smallRequest, (*conn).addOffsetsToTxn),
		handle(0, 5, largeRequest, (*conn).txnOffsetCommit),
		handle(0, 5, smallRequest, (*conn).endTxn),
		handle(0, 2, smallRequest, (*conn).listTransactions),
		handle(0, 0, largeRequest, (*conn).describeTransactions),
	}
}

// transactionCodes are groupCodes, since one broker coordinates both, and those about producers.
var transactionCodes = func() errorCodes {
	codes := maps.Clone(groupCodes)
	maps.Copy(codes, errorCodes{
		errs.UnknownProducer:  kerr.InvalidProducerIDMapping,
		errs.ProducerFenced:   kerr.ProducerFenced,
		errs.TransactionEnded: kerr.InvalidTxnState,
		errs.LimitExceeded:    kerr.PolicyViolation,
	})
	return codes
}()

// transactionCode returns the code for an error about a transaction, and logs a cause that the code cannot tell. knowsFenced
// says whether the response may have PRODUCER_FENCED.
func (c *conn) transactionCode(err error, knowsFenced bool) int16 {
	if err == nil {
		return 0
	}
	switch reasonOf(err) {
	case errs.InvalidName, errs.InvalidRequest, errs.LimitExceeded, errs.ProducerFenced:
		c.server.refusals.log("refusing a Kafka client's request about a transaction", c.socket.RemoteAddr(), errs.From(err))
	}
	code := c.code(transactionCodes, err)
	if code == kerr.ProducerFenced.Code && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return code
}

// A sender tells the coordinator the order in which a client sent its requests. See transactions.EndKafka.
type sender struct {
	connection, requests uint64
	connected            time.Time
}

func newSender() sender { return sender{connection: rand.Uint64(), connected: time.Now()} }

// next returns the place of the request that is being served.
func (s *sender) next() *stored.KafkaSender {
	s.requests++
	return &stored.KafkaSender{Connection: s.connection, Request: s.requests, ConnectedUs: s.connected.UnixMicro(), TimeUs: time.Now().UnixMicro()}
}

func producerOf(transactionalID string, id int64, epoch int16) broker.KafkaProducer {
	return broker.KafkaProducer{Name: producerName(transactionalID), ID: id, Epoch: epoch}
}

func (c *conn) initTransactionalProducer(ctx context.Context, req *kmsg.InitProducerIDRequest, res *kmsg.InitProducerIDResponse) {
	res.ProducerID, res.ProducerEpoch = -1, -1
	if err := checkIDAndEpoch(req); err != nil {
		res.ErrorCode = c.code(nil, err)
		return
	}
	opened, err := c.server.Broker.OpenKafkaProducer(ctx, producerOf(*req.TransactionalID, req.ProducerID, req.ProducerEpoch), req.TransactionTimeoutMillis)
	if errors.Is(err, errs.InvalidRequest) { // Nothing else of the request is left to be wrong.
		err = as(kerr.InvalidTransactionTimeout, err)
	}
	res.ErrorCode = c.transactionCode(err, req.Version >= firstFencedInit)
	if err == nil {
		res.ProducerID, res.ProducerEpoch = opened.GetId(), int16(opened.GetEpoch())
	}
}

func (c *conn) addPartitionsToTxn(ctx context.Context, req *kmsg.AddPartitionsToTxnRequest, res *kmsg.AddPartitionsToTxnResponse) error {
	producer := producerOf(req.TransactionalID, req.ProducerID, req.ProducerEpoch)
	refusals, err := c.server.Broker.AddKafkaPartitions(ctx, producer, c.sender.next(), req.Topics)
	code := c.transactionCode(err, req.Version >= firstFencedCall)
	for _, t := range req.Topics {
		result := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			if len(refusals) > 0 {
				code = kerr.OperationNotAttempted.Code
				if refusals[0] != nil {
					code = c.code(nil, refusals[0])
				}
				refusals = refusals[1:]
			}
			result.Partitions = append(result.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: code})
		}
		res.Topics = append(res.Topics, result)
	}
	return nil
}

func (c *conn) addOffsetsToTxn(ctx context.Context, req *kmsg.AddOffsetsToTxnRequest, res *kmsg.AddOffsetsToTxnResponse) error {
	producer := producerOf(req.TransactionalID, req.ProducerID, req.ProducerEpoch)
	err := c.server.Broker.AddKafkaGroup(ctx, producer, c.sender.next(), groupName(req.Group))
	res.ErrorCode = c.transactionCode(err, req.Version >= firstFencedCall)
	return nil
}

func (c *conn) txnOffsetCommit(ctx context.Context, req *kmsg.TxnOffsetCommitRequest, res *kmsg.TxnOffsetCommitResponse) error {
	producer := producerOf(req.TransactionalID, req.ProducerID, req.ProducerEpoch)
	producer.EpochPerTransaction = req.Version >= firstKIP890TxnOffsetCommit
	commit := asOffsetCommit(req)
	committed, err := c.server.Broker.PrepareKafkaOffsets(ctx, producer, commit)
	if err != nil {
		committed = &kmsg.OffsetCommitResponse{Topics: broker.RefuseCommits(commit.Topics, c.txnOffsetCommitCode(err, req.Version))}
	}
	for _, t := range committed.Topics {
		result := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			result.Partitions = append(result.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition(p))
		}
		res.Topics = append(res.Topics, result)
	}
	return nil
}

func asOffsetCommit(req *kmsg.TxnOffsetCommitRequest) kmsg.OffsetCommitRequest {
	commit := kmsg.OffsetCommitRequest{Version: 9, Group: groupName(req.Group), Generation: req.Generation, MemberID: req.MemberID, InstanceID: req.InstanceID}
	for _, t := range req.Topics {
		topic := kmsg.OffsetCommitRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata,
			})
		}
		commit.Topics = append(commit.Topics, topic)
	}
	return commit
}

func (c *conn) txnOffsetCommitCode(err error, version int16) int16 {
	switch {
	case errors.Is(err, kerr.StaleMemberEpoch), errors.Is(err, kerr.GroupIDNotFound): // Producers know neither.
		return kerr.IllegalGeneration.Code
	case errors.Is(err, errs.TransactionEnded) && version >= firstAbortableTxnOffsetCommit:
		return c.transactionCode(as(kerr.TransactionAbortable, err), false)
	case errors.Is(err, errs.UnknownProducer), errors.Is(err, errs.ProducerFenced), errors.Is(err, errs.TransactionEnded):
		return c.transactionCode(err, false)
	}
	return c.groupCode(err)
}

func (c *conn) endTxn(ctx context.Context, req *kmsg.EndTxnRequest, res *kmsg.EndTxnResponse) error {
	producer := producerOf(req.TransactionalID, req.ProducerID, req.ProducerEpoch)
	producer.EpochPerTransaction = req.Version >= firstKIP890EndTxn
	next, err := c.server.Broker.EndKafkaTransaction(ctx, producer, c.sender.next(), req.Commit)
	if errors.Is(err, errs.StaleEpoch) { // If a client still waits for the answer, it asks again on a new connection.
		return err
	}
	res.ErrorCode = c.transactionCode(err, req.Version >= firstFencedCall)
	if err == nil {
		res.ProducerID, res.ProducerEpoch = next.GetId(), int16(next.GetEpoch())
	}
	return nil
}

package broker

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/server/internal/auth"
)

// A KafkaProducer is how one of Kafka's clients names its current transaction.
type KafkaProducer struct {
	Name  string
	ID    int64
	Epoch int16
	// EpochPerTransaction means that the request follows KIP-890. A batch or a commit of offsets then adds its own partition or group
	// to the transaction, and the end of the transaction is the end of the epoch.
	EpochPerTransaction bool
}

func (p KafkaProducer) claimed() *stored.KafkaProducerID {
	return &stored.KafkaProducerID{Id: p.ID, Epoch: int32(p.Epoch)}
}

// writingTo returns what to ask the coordinator before a batch is appended to a log.
func (p KafkaProducer) writingTo(log string) *peerpb.AddKafkaRequest {
	return &peerpb.AddKafkaRequest{Name: p.Name, Producer: p.claimed(), Logs: []string{log}, VerifyOnly: !p.EpochPerTransaction}
}

// mayUseKafkaProducer is mayUseProducer with Kafka's errors, which differ from those about topics and groups.
func (b *Broker) mayUseKafkaProducer(ctx context.Context, actions auth.Actions, name string) error {
	switch err := b.mayUseProducer(ctx, actions, name); {
	case errors.Is(err, errs.Forbidden), errors.Is(err, errs.Unauthenticated):
		return errors.Join(err, kerr.TransactionalIDAuthorizationFailed)
	case errors.Is(err, errs.InvalidName):
		return errors.Join(err, kerr.InvalidRequest)
	default:
		return err
	}
}

// OpenKafkaProducer gives a name to the caller. The ID is -1 unless the caller claims to hold the name already.
func (b *Broker) OpenKafkaProducer(ctx context.Context, p KafkaProducer, timeoutMs int32) (*stored.KafkaProducerID, error) {
	if err := b.mayUseKafkaProducer(ctx, auth.Produce, p.Name); err != nil {
		return nil, err
	}
	if timeoutMs <= 0 {
		return nil, errs.InvalidRequest.New("a transaction's timeout must be positive, not %d ms", timeoutMs)
	}
	req := &peerpb.OpenKafkaRequest{Name: p.Name, TimeoutMs: timeoutMs}
	if p.ID != -1 {
		req.Producer = p.claimed()
	}
	return b.transactions.OpenKafka(ctx, req)
}

// AddKafkaPartitions adds all of the partitions to a producer's transaction, or none. If some cannot be written to, it adds none and
// returns an error or nil for each partition, in the order of the request.
func (b *Broker) AddKafkaPartitions(
	ctx context.Context, p KafkaProducer, sender *stored.KafkaSender, topics []kmsg.AddPartitionsToTxnRequestTopic,
) (refusals []error, err error) {
	if err := b.mayUseKafkaProducer(ctx, auth.Produce, p.Name); err != nil {
		return nil, err
	}
	var logs []string
	for _, t := range topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic, err := b.topicToAdd(ctx, t)
		if errs.Retryable(err) { // The next topic would wait as long.
			return nil, err
		}
		for _, index := range t.Partitions {
			refusal := err
			if refusal == nil {
				refusal = cluster.CheckPartition(topic, index)
			}
			if refusal == nil {
				logs = append(logs, stored.Log(topic.GetId(), index))
			}
			refusals = append(refusals, refusal)
		}
	}
	if len(logs) < len(refusals) {
		return refusals, nil
	}
	_, err = b.transactions.AddKafka(ctx, &peerpb.AddKafkaRequest{Name: p.Name, Producer: p.claimed(), Logs: logs, Sender: sender})
	return nil, err
}

func (b *Broker) topicToAdd(ctx context.Context, t kmsg.AddPartitionsToTxnRequestTopic) (*arusv1.Topic, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Produce, t.Topic); err != nil {
		return nil, err
	}
	return b.topicOf(ctx, Send{Topic: t.Topic, Partition: new(slices.Max(t.Partitions))})
}

// mayCommitInTransaction checks the caller's grants on a producer and a group.
func (b *Broker) mayCommitInTransaction(ctx context.Context, p KafkaProducer, group string) error {
	if err := b.mayUseKafkaProducer(ctx, auth.Produce, p.Name); err != nil {
		return err
	}
	if err := auth.CallerOf(ctx).OnGroup(auth.Consume, group); err != nil {
		return err
	}
	return names.CheckGroup(group)
}

// AddKafkaGroup adds a group to a producer's transaction.
func (b *Broker) AddKafkaGroup(ctx context.Context, p KafkaProducer, sender *stored.KafkaSender, group string) error {
	if err := b.mayCommitInTransaction(ctx, p, group); err != nil {
		return err
	}
	_, err := b.transactions.AddKafka(ctx, &peerpb.AddKafkaRequest{Name: p.Name, Producer: p.claimed(), Groups: []string{group}, Sender: sender})
	return err
}

// PrepareKafkaOffsets is CommitKafkaOffsets for offsets that take effect only if a producer's transaction commits.
func (b *Broker) PrepareKafkaOffsets(ctx context.Context, p KafkaProducer, req kmsg.OffsetCommitRequest) (*kmsg.OffsetCommitResponse, error) {
	if err := b.mayCommitInTransaction(ctx, p, req.Group); err != nil {
		return nil, err
	}
	// This only learns the transaction. The group adds itself together with its offsets, so the two share an fsync.
	find := &peerpb.AddKafkaRequest{Name: p.Name, Producer: p.claimed()}
	if !p.EpochPerTransaction {
		find.Groups, find.VerifyOnly = []string{req.Group}, true
	}
	t, err := b.transactions.AddKafka(ctx, find)
	if err != nil {
		return nil, err
	}
	res, err := b.commitKafkaOffsets(ctx, req, t)
	// If the transaction has ended in between, the client's next attempt is told why.
	if errors.Is(err, errs.TransactionEnded) || errors.Is(err, errs.ProducerFenced) {
		return nil, errs.Unavailable.New("%v; try again", err)
	}
	return res, err
}

// EndKafkaTransaction commits or aborts a producer's transaction, and returns the id and epoch of its next. It fails with
// StaleEpoch if the request may be a delayed one, for an earlier transaction.
func (b *Broker) EndKafkaTransaction(ctx context.Context, p KafkaProducer, sender *stored.KafkaSender, commit bool) (*stored.KafkaProducerID, error) {
	if err := b.mayUseKafkaProducer(ctx, auth.Produce, p.Name); err != nil {
		return nil, err
	}
	return b.transactions.EndKafka(ctx, &peerpb.EndKafkaRequest{
		Name: p.Name, Producer: p.claimed(), Commit: commit, NewEpoch: p.EpochPerTransaction, Sender: sender,
	})
}

// ListKafkaTransactions calls visit for each producer that the caller has a grant on. It leaves out their topics and groups.
func (b *Broker) ListKafkaTransactions(ctx context.Context, visit func(*peerpb.KafkaStatus)) error {
	caller := auth.CallerOf(ctx)
	if err := caller.OnAnything(); err != nil {
		return err
	}
	if err := b.node.Require(feature.Release2, "a transaction"); err != nil {
		return err
	}
	for req := (&arusv1.ListTransactionsRequest{WithIdle: true}); ; {
		page, err := b.transactions.ListKafka(ctx, req)
		if err != nil {
			return err
		}
		for _, s := range page.GetStatuses() {
			if caller.OnProducer(auth.Any, s.GetStatus().GetTransaction().GetProducer()) == nil {
				s.Status.Topics, s.Status.Groups = nil, nil
				visit(s)
			}
		}
		req.PageToken = page.GetNextPageToken()
		if req.PageToken == "" {
			return nil
		}
	}
}

// DescribeKafkaTransaction describes a producer that the caller has any grant on.
func (b *Broker) DescribeKafkaTransaction(ctx context.Context, name string) (*peerpb.KafkaStatus, error) {
	if err := b.mayUseKafkaProducer(ctx, auth.Any, name); err != nil {
		return nil, err
	}
	page, err := b.transactions.ListKafka(ctx, &arusv1.ListTransactionsRequest{Producer: name, WithIdle: true})
	if err != nil {
		return nil, err
	}
	if len(page.GetStatuses()) == 0 {
		return nil, errors.Join(errs.UnknownProducer.New("there is no producer %q", name), kerr.TransactionalIDNotFound)
	}
	hideOthers(auth.CallerOf(ctx), page.Statuses[0].GetStatus())
	return page.Statuses[0], nil
}

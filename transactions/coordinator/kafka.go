package coordinator

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/transactions"
)

// OpenKafka gives a name to one of Kafka's clients. The name must be valid.
func (c *Coordinator) OpenKafka(ctx context.Context, req *peerpb.OpenKafkaRequest) (*stored.KafkaProducerID, error) {
	return cluster.Mutate(ctx, c.leader, api.OpenKafka, req)
}

// AddKafka adds participants to the current transaction of one of Kafka's clients, and returns that transaction.
func (c *Coordinator) AddKafka(ctx context.Context, req *peerpb.AddKafkaRequest) (*arusv1.Transaction, error) {
	return cluster.Query(ctx, c.leader, api.AddKafka, req)
}

// EndKafka commits or aborts that transaction, and returns the id and epoch of the next.
func (c *Coordinator) EndKafka(ctx context.Context, req *peerpb.EndKafkaRequest) (*stored.KafkaProducerID, error) {
	return cluster.Mutate(ctx, c.leader, api.EndKafka, req)
}

// ListKafka is List with what Kafka's tools show.
func (c *Coordinator) ListKafka(ctx context.Context, req *arusv1.ListTransactionsRequest) (*peerpb.KafkaStatuses, error) {
	return cluster.Query(ctx, c.leader, api.ListKafka, req)
}

// runKafka is run for a command that does not name its transaction. If that changes nothing, runKafka confirms that this broker
// still leads. A coordinator that was deposed unawares would otherwise answer for an earlier transaction, and could confirm
// a commit that has not happened.
func (lead *leadership) runKafka(ctx context.Context, command transactions.Command) error {
	if err := lead.admit(command); err != nil {
		return err
	}
	changed := false
	err := lead.await(func(m *transactions.Machine) (transactions.Result, error) {
		result, err := m.Step(lead.now(), command)
		changed = len(result.Changes) > 0
		return result, err
	})
	if !changed && !errs.Retryable(err) && lead.term.Confirm(ctx) != nil {
		return errNoCoordinator
	}
	return err
}

// OpenKafka succeeds only once the name's last transaction has all of its markers. Kafka's clients rely on that when they go on to
// read what the earlier holder wrote.
func (s service) OpenKafka(ctx context.Context, req *peerpb.OpenKafkaRequest) (*stored.KafkaProducerID, error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	opened := new(stored.KafkaProducerID)
	timeout := time.Duration(req.GetTimeoutMs()) * time.Millisecond
	newID := rand.Int64() | transactions.KafkaIDBit
	err = lead.runKafka(ctx, transactions.OpenKafka{Name: req.GetName(), Claimed: req.GetProducer(), Timeout: timeout, NewID: newID, Opened: opened})
	if err == nil && !lead.awaitMarkers(ctx, req.GetName()) {
		return nil, transactions.StillEnding(req.GetName())
	}
	return opened, err
}

func (s service) AddKafka(ctx context.Context, req *peerpb.AddKafkaRequest) (t *arusv1.Transaction, err error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	command := transactions.AddKafka{
		Name: req.GetName(), Claimed: req.GetProducer(), Logs: req.GetLogs(), Groups: req.GetGroups(),
		VerifyOnly: req.GetVerifyOnly(), Sender: req.GetSender(), Transaction: &t,
	}
	// Each batch of a client from before KIP-890 is verified, so that takes no confirmation. If the answer is an earlier
	// transaction, the partition or the group refuses it.
	if req.GetVerifyOnly() && lead.await(lead.stepping(command)) == nil {
		return t, nil
	}
	err = lead.runKafka(ctx, command)
	if errors.Is(err, transactions.ErrEnding) && lead.awaitMarkers(ctx, req.GetName()) {
		err = lead.runKafka(ctx, command)
	}
	if errors.Is(err, errs.OutcomeUnknown) { // Adding them again is harmless.
		return nil, errNoCoordinator
	}
	return t, err
}

func (s service) EndKafka(ctx context.Context, req *peerpb.EndKafkaRequest) (*stored.KafkaProducerID, error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	next := new(stored.KafkaProducerID)
	err = lead.runKafka(ctx, transactions.EndKafka{
		Name: req.GetName(), Claimed: req.GetProducer(), Commit: req.GetCommit(), NewEpoch: req.GetNewEpoch(), Sender: req.GetSender(), Next: next,
	})
	if err != nil {
		return nil, err
	}
	lead.awaitMarkers(ctx, req.GetName())
	return next, nil
}

func (s service) ListKafka(_ context.Context, req *arusv1.ListTransactionsRequest) (*peerpb.KafkaStatuses, error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	res := new(peerpb.KafkaStatuses)
	var page []transactions.Status
	if err := lead.read(func(m *transactions.Machine) { page, res.NextPageToken = m.List(req) }); err != nil {
		return nil, err
	}
	for _, status := range page {
		res.Statuses = append(res.Statuses, &peerpb.KafkaStatus{Status: s.withTopics(status), Producer: status.KafkaProducer, State: status.KafkaState})
	}
	return res, nil
}

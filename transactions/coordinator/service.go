package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/transactions"
)

// service implements TransactionService on this broker. A call that ends a transaction waits briefly for its markers, so
// that its caller can read the result.
type service struct{ coordinator *Coordinator }

// runAndAwaitMarkers carries out a command that may end the transaction of a name.
func (s service) runAndAwaitMarkers(ctx context.Context, name string, command transactions.Command) error {
	lead, err := s.coordinator.current()
	if err != nil {
		return err
	}
	if err := lead.run(command); err != nil {
		return err
	}
	lead.awaitMarkers(ctx, name)
	return nil
}

func (s service) Open(ctx context.Context, req *arusv1.OpenProducerRequest) (*arusv1.OpenProducerResponse, error) {
	opened := new(arusv1.OpenProducerResponse)
	return opened, s.runAndAwaitMarkers(ctx, req.GetName(), transactions.Open{Name: req.GetName(), Timeout: req.GetTimeout().AsDuration(), Opened: opened})
}

func (s service) AddPartition(ctx context.Context, req *peerpb.AddPartitionRequest) (*arusv1.Transaction, error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	t := req.GetTransaction()
	err = lead.runAfterMarkers(ctx, t.GetProducer(), transactions.AddPartition{Transaction: t, Log: req.GetLog()})
	if errors.Is(err, errs.OutcomeUnknown) { // Adding it again is harmless.
		return nil, errNoCoordinator
	}
	return t, err
}

func (s service) End(ctx context.Context, req *peerpb.EndRequest) (*peerpb.EndResponse, error) {
	var outcome transactions.Outcome
	err := s.runAndAwaitMarkers(ctx, req.GetTransaction().GetProducer(), transactions.End{
		Transaction: req.GetTransaction(), Commit: req.GetCommit(), Checkpoint: req.Checkpoint, Delete: req.GetDelete(), Outcome: &outcome,
	})
	return &peerpb.EndResponse{Committed: outcome.Committed, AbortCause: outcome.AbortCause}, err
}

func (s service) Delete(ctx context.Context, req *arusv1.DeleteProducerRequest) (*arusv1.DeleteProducerResponse, error) {
	res := new(arusv1.DeleteProducerResponse)
	return res, s.runAndAwaitMarkers(ctx, req.GetName(), transactions.Delete{Name: req.GetName(), Found: &res.Found})
}

func (s service) ForceAbort(ctx context.Context, req *arusv1.ForceAbortTransactionRequest) (*arusv1.ForceAbortTransactionResponse, error) {
	var aborted transactions.Status
	err := s.runAndAwaitMarkers(ctx, req.GetProducer(), transactions.ForceAbort{Name: req.GetProducer(), Aborted: &aborted})
	if err != nil || aborted.TransactionStatus == nil {
		return new(arusv1.ForceAbortTransactionResponse), err
	}
	return &arusv1.ForceAbortTransactionResponse{Aborted: s.withTopics(aborted)}, nil
}

func (s service) List(_ context.Context, req *arusv1.ListTransactionsRequest) (*arusv1.ListTransactionsResponse, error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	res := new(arusv1.ListTransactionsResponse)
	var page []transactions.Status
	if err := lead.read(func(m *transactions.Machine) { page, res.NextPageToken = m.List(req) }); err != nil {
		return nil, err
	}
	for _, status := range page {
		res.Transactions = append(res.Transactions, s.withTopics(status))
	}
	return res, nil
}

// withTopics returns a status with its partitions by topic name. It leaves out the topics that have been deleted.
func (s service) withTopics(status transactions.Status) *arusv1.TransactionStatus {
	byID := map[string]*arusv1.TopicPartitions{}
	for _, log := range status.Logs {
		topicID, partition := stored.SplitLog(log)
		topic := s.coordinator.node.Catalog.ByID(topicID)
		if topic == nil {
			continue
		}
		if byID[topicID] == nil {
			byID[topicID] = &arusv1.TopicPartitions{Topic: topic.GetName()}
			status.Topics = append(status.Topics, byID[topicID])
		}
		byID[topicID].Partitions = append(byID[topicID].Partitions, partition)
	}
	for _, topic := range status.Topics {
		slices.Sort(topic.Partitions)
	}
	slices.SortFunc(status.Topics, func(a, b *arusv1.TopicPartitions) int { return cmp.Compare(a.GetTopic(), b.GetTopic()) })
	return status.TransactionStatus
}

func (s service) Resolve(_ context.Context, req *peerpb.Transactions) (*peerpb.Markers, error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	res := new(peerpb.Markers)
	return res, lead.read(func(m *transactions.Machine) {
		for _, t := range req.GetTransactions() {
			if marker := m.Resolve(t); marker != nil {
				res.Markers = append(res.Markers, marker)
			}
		}
	})
}

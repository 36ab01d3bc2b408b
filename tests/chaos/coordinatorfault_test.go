package chaos

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/tests/chaos/history"
)

// killCoordinator kills the coordinator between its decision to commit and its markers. It first cuts the coordinator's
// calls to the leader of one of the transaction's partitions, so that this marker cannot arrive. Other faults can make it
// miss, so it counts its hits.
func killCoordinator(inj *injection) {
	w := inj.transactional
	w.witnessing.Lock()
	defer w.witnessing.Unlock()
	coordinator, leader, err := w.findCoordinatorAndLeader()
	if err != nil {
		inj.note("misses: %v", err)
		return
	}
	_, release := inj.take(coordinator)
	defer release()
	t, err := w.beginEverywhere()
	if err != nil {
		inj.note("misses: %v", err)
		return
	}
	link := coordinator.links[leader]
	var cuts healing
	for _, c := range both(link) {
		cuts.add(link.Cut(c.way))
	}
	var commit sync.WaitGroup
	defer commit.Wait()
	ctx, cancel := context.WithTimeout(inj.ctx, 2*time.Second)
	defer cancel()
	t.note(history.Committing, "")
	commit.Go(func() { t.noteOutcome(t.commitThrough(ctx, coordinator)) })
	hit := t.awaitCommitting(ctx, coordinator)
	defer inj.down(coordinator)()
	link.Reset()
	cuts.heal()
	if hit {
		t.note(history.DidCommit, "it is listed as committing")
		inj.inflicted.add(inj.name+", between a decision and its markers", 1)
	}
	inj.last()
}

// findCoordinatorAndLeader returns the coordinator, and another broker that leads a partition of the producers' topics.
func (w *transactional) findCoordinatorAndLeader() (coordinator, leader *broker, _ error) {
	admin := w.anyBroker().admin
	status, err := call(w.run, admin.DescribeCluster, new(arusv1.DescribeClusterRequest))
	if status.GetCoordinator() == 0 {
		return nil, nil, errors.Join(err, errors.New("there is no coordinator"))
	}
	for _, topic := range []string{history.Inputs, history.Ledger} {
		described, err := call(w.run, admin.DescribeTopic, &arusv1.DescribeTopicRequest{Name: topic})
		if err != nil {
			return nil, nil, err
		}
		for _, p := range described.GetPartitions() {
			if p.GetLeader() != 0 && p.GetLeader() != status.GetCoordinator() {
				return w.brokers[status.GetCoordinator()-1], w.brokers[p.GetLeader()-1], nil
			}
		}
	}
	return nil, nil, fmt.Errorf("no broker but the coordinator, %d, leads a partition", status.GetCoordinator())
}

// beginEverywhere returns a transaction of the witness that has a record in each partition of the producers' topics.
func (w *transactional) beginEverywhere() (stubTransaction, error) {
	h, err := w.witness.open()
	if err != nil {
		return stubTransaction{}, err
	}
	defer h.close()
	t := h.begin()
	err = t.send(t.inEveryPartition(history.Inputs, history.Ledger))
	return h.transactionalClient.(*stubClient).current, err
}

// awaitCommitting reports whether a broker lists the transaction as committing before ctx ends.
func (t stubTransaction) awaitCommitting(ctx context.Context, b *broker) bool {
	for ; ctx.Err() == nil; sleep(ctx, 10*time.Millisecond) {
		listed, _ := b.admin.ListTransactions(ctx, &arusv1.ListTransactionsRequest{Producer: t.wire.GetProducer()})
		for _, status := range listed.GetTransactions() {
			if status.GetState() == arusv1.TransactionState_TRANSACTION_STATE_COMMITTING && status.GetTransaction().GetEpoch() == t.wire.GetEpoch() {
				return true
			}
		}
	}
	return false
}

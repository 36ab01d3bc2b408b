package coordinator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/kvstore"
	"github.com/arusmq/arus/transactions"
)

const (
	tickInterval   = 50 * time.Millisecond
	expiryInterval = time.Minute
)

// A leadership is one term as coordinator. It owns that term's state machine: it steps the machine, and replicates the changes.
type leadership struct {
	coordinator *Coordinator
	term        kvstore.Term
	now         func() time.Time
	ctx         context.Context // ends with the leadership
	end         context.CancelFunc

	// Guarded by the Coordinator's lock.
	machine *transactions.Machine
	// finished has a channel for each name whose markers some call waits for. It is closed once they are written.
	finished map[string]chan struct{}
}

// resign ends the leadership. The lock is held.
func (lead *leadership) resign() {
	lead.coordinator.leadership = nil
	lead.end()
}

// A decision runs under the lock, and steps the machine or only reads it.
type decision func(*transactions.Machine) (transactions.Result, error)

func (lead *leadership) stepping(command transactions.Command) decision {
	return func(m *transactions.Machine) (transactions.Result, error) { return m.Step(lead.now(), command) }
}

// decide replicates what a decision changes, and returns the decision's refusal. Unless it also returns a failure, it calls
// durable once those changes and all earlier ones are durable, or are not known to be. durable must not block.
func (lead *leadership) decide(d decision, durable func(error)) (refusal, failure error) {
	c := lead.coordinator
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leadership != lead {
		return nil, errNoCoordinator
	}
	result, refusal := d(lead.machine)
	failure = lead.term.Commit(result.Changes, func(err error) {
		if err == nil {
			lead.beginEndings(result.Endings)
		}
		durable(err)
	})
	if failure != nil {
		lead.resign() // The machine may now be ahead of the store.
	}
	return refusal, failure
}

// await is decide for callers that can wait. So nobody learns of a state that a crash could take back.
func (lead *leadership) await(d decision) error {
	durable := make(chan error, 1)
	refusal, failure := lead.decide(d, func(err error) { durable <- err })
	if failure != nil {
		return failure
	}
	return cmp.Or(<-durable, refusal)
}

// begin steps the machine, and does not wait for its changes.
func (lead *leadership) begin(command transactions.Command) error {
	refusal, failure := lead.decide(lead.stepping(command), func(error) {})
	return cmp.Or(failure, refusal)
}

// admit refuses a command if the disk is too full for its changes, or too many earlier changes have yet to be applied.
func (lead *leadership) admit(command transactions.Command) error {
	return cmp.Or(lead.term.CheckRoom(), lead.coordinator.node.CheckSpace(urgencyOf(command)))
}

// run carries out a client's command, if it is admitted.
func (lead *leadership) run(command transactions.Command) error {
	if err := lead.admit(command); err != nil {
		return err
	}
	err := lead.await(lead.stepping(command))
	// A refusal writes nothing, so a coordinator that was deposed unawares could give it. Clients treat these as final.
	if errors.Is(err, errs.UnknownProducer) || errors.Is(err, errs.ProducerFenced) || errors.Is(err, errs.InvalidRequest) {
		if lead.term.Confirm(lead.ctx) != nil {
			return errNoCoordinator
		}
	}
	return err
}

// urgencyOf returns how much of the disk's reserve a command may use. Ending a transaction may use the most, because nothing
// after an open one can be consumed or trimmed.
func urgencyOf(command transactions.Command) partitions.Urgency {
	switch command.(type) {
	case transactions.End, transactions.EndKafka, transactions.ForceAbort, transactions.Delete:
		return partitions.Reclaiming
	}
	return partitions.Essential
}

// read calls look with the machine, and returns once the state that look saw is durable. It first confirms that this broker
// still leads, so that look cannot miss the changes of a newer coordinator.
func (lead *leadership) read(look func(*transactions.Machine)) error {
	if lead.term.Confirm(lead.ctx) != nil {
		return errNoCoordinator
	}
	err := lead.await(func(m *transactions.Machine) (transactions.Result, error) {
		look(m)
		return transactions.Result{}, nil
	})
	if err != nil {
		return errNoCoordinator
	}
	return nil
}

// tickLoop has the machine act on its deadlines. It ignores errors, because those end the leadership.
func (lead *leadership) tickLoop() {
	tick, expiry := time.NewTicker(tickInterval), time.NewTicker(expiryInterval)
	defer tick.Stop()
	defer expiry.Stop()
	node := lead.coordinator.node
	for {
		var command transactions.Command
		select {
		case <-tick.C:
			command = transactions.Tick{}
		case <-expiry.C:
			command = transactions.Expire{ClusterTime: node.ExpiryTime}
		case <-lead.ctx.Done():
			return
		}
		if lead.term.CheckRoom() == nil && node.CheckSpace(partitions.Reclaiming) == nil {
			_ = lead.await(lead.stepping(command))
		}
	}
}

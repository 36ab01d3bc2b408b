package coordinator

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/kvstore"
)

// A leadership is one term as coordinator. It owns that term's state machine: it steps the machine, replicates the
// changes and carries out the effects.
type leadership struct {
	coordinator *Coordinator
	mu          *sync.Mutex // the Coordinator's; it guards machine and sessions
	term        kvstore.Term
	machine     *consumergroup.Machine
	now         func() time.Time
	ctx         context.Context // ends with the leadership
	end         context.CancelFunc
	sessions    map[consumergroup.Session]func(consumergroup.Event)
	scans       *scanner
	trims       *trimmer
	intents     *intentRunner
	kafka       *kafkaServer
}

// A decision runs under the lock, and steps the machine or only reads it.
type decision func(*consumergroup.Machine) (consumergroup.Result, error)

func (lead *leadership) stepping(command consumergroup.Command) decision {
	return func(m *consumergroup.Machine) (consumergroup.Result, error) { return m.Step(lead.now(), command) }
}

// decide replicates what a decision changes. Once those changes and all earlier changes are durable, it carries out the
// effects and then calls done, which must not block. So nobody learns of a state that a crash could take back.
func (lead *leadership) decide(d decision, done func(error)) {
	c := lead.coordinator
	lead.mu.Lock()
	err := errNoCoordinator
	if c.leadership == lead {
		result, refusal := d(lead.machine)
		err = lead.term.Commit(result.Changes, func(err error) {
			if err == nil {
				lead.carryOut(result.Effects)
				err = refusal
			}
			done(err)
		})
	}
	lead.mu.Unlock()
	if err != nil {
		c.endLeadership(lead) // The machine may now be ahead of the store.
		done(err)
	}
}

// await is decide for callers that can wait.
func (lead *leadership) await(d decision) error {
	result := make(chan error, 1)
	lead.decide(d, func(err error) { result <- err })
	return <-result
}

// admit refuses a command if the disk is too full for its changes, or too many earlier changes have yet to be applied.
func (lead *leadership) admit(command consumergroup.Command) error {
	return cmp.Or(lead.term.CheckRoom(), lead.coordinator.node.CheckSpace(urgencyOf(command)))
}

// submit runs a command through decide, if it is admitted.
func (lead *leadership) submit(command consumergroup.Command, done func(error)) {
	if err := lead.admit(command); err != nil {
		done(err)
		return
	}
	lead.decide(lead.stepping(command), done)
}

// run is submit for callers that can wait.
func (lead *leadership) run(command consumergroup.Command) error {
	result := make(chan error, 1)
	lead.submit(command, func(err error) { result <- err })
	return <-result
}

// read calls look with the machine, and returns once the state that look saw is durable. It first confirms that this
// broker still leads, so that look cannot miss the changes of a newer coordinator.
func (lead *leadership) read(look func(*consumergroup.Machine) error) error {
	if lead.term.Confirm(lead.ctx) != nil {
		return errNoCoordinator
	}
	err := lead.await(func(m *consumergroup.Machine) (consumergroup.Result, error) {
		return consumergroup.Result{}, look(m)
	})
	if errors.Is(err, errs.OutcomeUnknown) {
		// A read changes nothing, so OutcomeUnknown can only be about earlier decisions, and the read is safe to retry.
		return errNoCoordinator
	}
	return err
}

func (lead *leadership) carryOut(effects []consumergroup.Effect) {
	if len(effects) == 0 {
		return
	}
	lead.mu.Lock()
	defer lead.mu.Unlock()
	for _, effect := range effects {
		switch e := effect.(type) {
		case consumergroup.Notice:
			if onEvent := lead.sessions[e.Session]; onEvent != nil {
				onEvent(e.Event)
			}
		case consumergroup.Perform:
			lead.intents.begin(e)
		case consumergroup.Trim:
			lead.trims.add(e)
		case consumergroup.Scan:
			lead.scans.begin(e)
		case consumergroup.CancelScan:
			lead.scans.cancel(e.ID)
		case consumergroup.KafkaAnswer:
			lead.kafka.answer(e)
		}
	}
}

// tickLoop periodically has the machine act on deadlines and on changes of topics, since no client's call triggers
// those. It ignores errors, because the next tick tries again.
func (lead *leadership) tickLoop() {
	tick, maintenance := time.NewTicker(tickInterval), time.NewTicker(maintenanceInterval)
	defer tick.Stop()
	defer maintenance.Stop()
	for {
		select {
		case <-tick.C:
			_ = lead.run(consumergroup.Tick{})
		case <-maintenance.C:
			_ = lead.followTopics()
		case <-lead.ctx.Done():
			return
		}
	}
}

// trimLoop sweeps and trims. It is separate from tickLoop, because a trim may wait for a partition's leader.
func (lead *leadership) trimLoop() {
	maintenance := time.NewTicker(maintenanceInterval)
	defer maintenance.Stop()
	for {
		select {
		case <-maintenance.C:
			_ = lead.sweep()
			lead.trims.trim(lead.ctx, lead.trims.dueTrims())
		case <-lead.ctx.Done():
			return
		}
	}
}

func (lead *leadership) sweep() error {
	c := lead.coordinator
	// Skip the sweep while the broker is starting, because it has more urgent work. Skip it too while the catalog is
	// behind, because a topic that it shows as until-acked might now have another retention.
	if !c.node.Network.State(c.node.ID()).Ready || !c.node.CatalogCurrent() {
		return nil
	}
	turn := int32(time.Now().Unix() % remoteSweeps)
	return lead.run(consumergroup.Sweep{
		UntilAcked: c.isUntilAcked,
		Beyond: func(id string, partition int32, offset int64) bool {
			if end, here := c.node.EndHere(id, partition); here {
				return end > offset
			}
			return partition%remoteSweeps == turn
		},
	})
}

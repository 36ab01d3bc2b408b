// Package coordinator runs the consumer groups' state machine on the broker that leads the groups' replicated
// key-value store. It gives the machine a clock, replicates its changes, and carries out its effects: events for
// members, scans, trims, dead letters and redrives. It also implements the calls about groups and dead letters, and
// connects the members on any broker to the coordinator.
//
// It calls consumergroup for every decision, cluster to reach partitions and other brokers, and kvstore to replicate.
// It does not call delivery or the server.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/batchcache"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/kvstore"
)

const (
	tickInterval        = 50 * time.Millisecond
	maintenanceInterval = time.Second
	// A partition with no replica on this broker is scanned for idle groups only once in remoteSweeps sweeps, because
	// a scan unquiesces it.
	remoteSweeps = 15
)

var errNoCoordinator = errs.Unavailable.New("the groups have no coordinator just now; try again")

// A Coordinator decides for all groups while this broker leads their key-value store.
type Coordinator struct {
	node    *cluster.Node
	logger  *slog.Logger
	cache   *batchcache.Cache
	readers *semaphore.Weighted // scans that are reading
	logs    logReader
	lag     lagMeter
	seeks   seekPlanner
	routes  routes
	overdue overdueRecords
	tasks   sync.WaitGroup

	mu          sync.Mutex  // orders the steps, and so the entries in the groups' log
	leadership  *leadership // nil unless this broker coordinates
	lastSession consumergroup.Session
}

// A leadership is one term as coordinator. Its fields are guarded by the Coordinator's lock.
type leadership struct {
	term     kvstore.Term
	machine  *consumergroup.Machine
	now      func() time.Time
	ctx      context.Context // ends with the leadership
	end      context.CancelFunc
	sessions map[consumergroup.Session]func(consumergroup.Event)
	scans    map[consumergroup.ScanID]context.CancelFunc
	trims    map[string]consumergroup.Trim // the trims that are due, by log
	writers  map[writerKey]*writer
	finished chan struct{} // closed when the next intent is finished
}

// New returns a coordinator for a node that has yet to be started.
func New(node *cluster.Node, cache *batchcache.Cache, logger *slog.Logger) *Coordinator {
	c := &Coordinator{node: node, logger: logger, cache: cache, readers: semaphore.NewWeighted(maxReaders)}
	c.logs = logReader{node}
	c.lag = lagMeter{c.logs}
	c.seeks = seekPlanner{node, c.logs}
	node.AddLedger(kvstore.Spec{Log: stored.GroupsLog, Prefix: consumergroup.Prefix, Owner: (*owner)(c)})
	node.ApproveExpiryWith(c.approveExpiry)
	return c
}

// Wait returns once the coordinator of a closed node has stopped. Open intents are finished by the next one.
func (c *Coordinator) Wait() { c.tasks.Wait() }

func (c *Coordinator) current() (*leadership, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leadership == nil {
		return nil, errNoCoordinator
	}
	return c.leadership, nil
}

// A decision runs under the lock, and steps the machine or only reads it.
type decision func(*consumergroup.Machine) (consumergroup.Result, error)

func (r *leadership) stepping(command consumergroup.Command) decision {
	return func(m *consumergroup.Machine) (consumergroup.Result, error) { return m.Step(r.now(), command) }
}

// decide replicates what a decision changes. Once that and all before it are
// durable, it carries out the effects and then calls done, which must not block.
// So nobody learns of a state that a crash could take back.
func (c *Coordinator) decide(r *leadership, d decision, done func(error)) {
	c.mu.Lock()
	err := errNoCoordinator
	if c.leadership == r {
		result, refusal := d(r.machine)
		err = r.term.Commit(result.Changes, func(err error) {
			if err == nil {
				c.carryOut(r, result.Effects)
				err = refusal
			}
			done(err)
		})
	}
	c.mu.Unlock()
	if err != nil {
		c.endLeadership(r) // The machine may now be ahead of the store.
		done(err)
	}
}

// await is decide for callers that can wait.
func (c *Coordinator) await(r *leadership, d decision) error {
	result := make(chan error, 1)
	c.decide(r, d, func(err error) { result <- err })
	return <-result
}

// submit steps the machine, unless the disk has no room for what that may change.
func (c *Coordinator) submit(r *leadership, command consumergroup.Command, done func(error)) {
	if err := cmp.Or(r.term.CheckRoom(), c.node.CheckSpace(urgencyOf(command))); err != nil {
		done(err)
		return
	}
	c.decide(r, r.stepping(command), done)
}

// run is submit for callers that can wait.
func (c *Coordinator) run(r *leadership, command consumergroup.Command) error {
	result := make(chan error, 1)
	c.submit(r, command, func(err error) { result <- err })
	return <-result
}

// read calls look with the machine, and returns once the state that look saw is durable. It first confirms that this
// broker still leads, so no later coordinator had newer state.
func (c *Coordinator) read(r *leadership, look func(*consumergroup.Machine) error) error {
	if r.term.Confirm(r.ctx) != nil {
		return errNoCoordinator
	}
	err := c.await(r, func(m *consumergroup.Machine) (consumergroup.Result, error) {
		return consumergroup.Result{}, look(m)
	})
	if errors.Is(err, errs.OutcomeUnknown) { // That error is about earlier decisions: a read has no outcome.
		return errNoCoordinator
	}
	return err
}

func (c *Coordinator) carryOut(r *leadership, effects []consumergroup.Effect) {
	if len(effects) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, effect := range effects {
		switch e := effect.(type) {
		case consumergroup.Notice:
			if onEvent := r.sessions[e.Session]; onEvent != nil {
				onEvent(e.Event)
			}
		case consumergroup.Perform:
			c.beginPerform(r, e)
		case consumergroup.Trim:
			r.trims[stored.Log(e.TopicID, e.Partition)] = e
		case consumergroup.Scan:
			c.beginScan(r, e)
		case consumergroup.CancelScan:
			if cancel := r.scans[e.ID]; cancel != nil {
				cancel()
			}
		}
	}
}

// tickLoop acts on deadlines and on changes of topics, which no call triggers. Each is tried again on the next tick,
// so a failure needs no other handling.
func (c *Coordinator) tickLoop(r *leadership) {
	tick, maintenance := time.NewTicker(tickInterval), time.NewTicker(maintenanceInterval)
	defer tick.Stop()
	defer maintenance.Stop()
	for {
		select {
		case <-tick.C:
			_ = c.run(r, consumergroup.Tick{})
		case <-maintenance.C:
			_ = c.followTopics(r)
		case <-r.ctx.Done():
			return
		}
	}
}

// trimLoop sweeps and trims. It is separate from tickLoop, because a trim may wait for a partition's leader.
func (c *Coordinator) trimLoop(r *leadership) {
	maintenance := time.NewTicker(maintenanceInterval)
	defer maintenance.Stop()
	for {
		select {
		case <-maintenance.C:
			_ = c.sweep(r)
			c.trim(r.ctx, r, c.dueTrims(r))
		case <-r.ctx.Done():
			return
		}
	}
}

func (c *Coordinator) sweep(r *leadership) error {
	// A broker that is starting has more urgent work, and with an old catalog a topic may no longer be until-acked.
	if !c.node.Network.State(c.node.ID()).Ready || !c.node.CatalogCurrent() {
		return nil
	}
	turn := int32(time.Now().Unix() % remoteSweeps)
	return c.run(r, consumergroup.Sweep{
		UntilAcked: func(id string) bool { return c.node.Catalog.ByID(id).GetConfig().GetRetention().GetUntilAcked() },
		Beyond: func(id string, partition int32, offset int64) bool {
			if end, here := c.node.EndHere(id, partition); here {
				return end > offset
			}
			return partition%remoteSweeps == turn
		},
	})
}

// endLeadership ends a leadership and its members' sessions, unless it has ended already.
func (c *Coordinator) endLeadership(r *leadership) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLeadershipLocked(r)
}

func (c *Coordinator) endLeadershipLocked(r *leadership) {
	if r == nil || c.leadership != r {
		return
	}
	c.leadership = nil
	r.end()
	for _, onEvent := range r.sessions {
		onEvent(consumergroup.Dismissed{Cause: errNoCoordinator})
	}
}

// owner is a Coordinator as the groups' key-value store calls it.
type owner Coordinator

func (o *owner) Lead(term kvstore.Term) error {
	c := (*Coordinator)(o)
	now := c.node.Clock().Steady() // A jump of the clock must neither end a lease nor prolong a backoff.
	machine, effects, err := consumergroup.Load(c.node.State(), term.Number, now())
	if err != nil {
		return err
	}
	r := &leadership{
		term:     term,
		machine:  machine,
		now:      now,
		sessions: map[consumergroup.Session]func(consumergroup.Event){},
		scans:    map[consumergroup.ScanID]context.CancelFunc{},
		trims:    map[string]consumergroup.Trim{},
		writers:  map[writerKey]*writer{},
		finished: make(chan struct{}),
	}
	r.ctx, r.end = context.WithCancel(context.Background())
	c.mu.Lock()
	c.leadership = r
	c.mu.Unlock()
	c.carryOut(r, effects)
	c.tasks.Go(func() { c.tickLoop(r) })
	c.tasks.Go(func() { c.trimLoop(r) })
	return nil
}

func (o *owner) Follow() {
	c := (*Coordinator)(o)
	r, _ := c.current()
	c.endLeadership(r)
}

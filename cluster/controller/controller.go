// Package controller makes every change to the catalog, on the broker that leads the catalog's log. It decides which
// topics and brokers exist, and where replicas and leaders belong.
//
// It reads the catalog and the brokers' states, and commits to the catalog's key-value store. It calls no other broker
// and moves no data: each log's leader changes its own Raft group to match its placement.
package controller

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

const balanceInterval = 100 * time.Millisecond

var errNoController = errs.Unavailable.New("the cluster has no controller just now; try again")

// A Controller runs on every broker, and acts only while its broker leads the catalog's Raft group.
type Controller struct {
	Catalog *catalog.Catalog
	// State returns a broker's state, as its heartbeats report it.
	State func(node uint64) peer.State
	// CheckSpace fails if this broker's disk is too full for a change of that urgency.
	CheckSpace func(partitions.Urgency) error
	Logger     *slog.Logger

	deciding sync.Mutex // held from reading the catalog until the changes are applied
}

// Decide carries out a Decision, which is a request to change the catalog. An Unavailable error means that nothing was
// changed.
func (c *Controller) Decide(ctx context.Context, d *peerpb.Decision) (*peerpb.Decided, error) {
	term, ok := c.Catalog.Term()
	if !ok {
		return nil, errNoController
	}
	// Confirm leadership first, so that no request is refused because of a catalog that a newer controller has
	// changed.
	if err := term.Confirm(ctx); err != nil {
		return nil, errNoController
	}
	decided := new(peerpb.Decided)
	var err error
	if d.GetKind() != nil {
		err = c.change(func(p *plan) error { return c.decide(p, d, decided) })
	}
	decided.Index = term.Applied()
	return decided, err
}

func (c *Controller) decide(p *plan, d *peerpb.Decision, result *peerpb.Decided) (err error) {
	switch kind := d.GetKind().(type) {
	case *peerpb.Decision_CreateTopic:
		result.Topic, err = p.createTopic(kind.CreateTopic, c.Catalog.Folded(kind.CreateTopic.GetName()), kafkaChange(d))
	case *peerpb.Decision_UpdateTopic:
		result.Topic, err = c.Catalog.Topic(kind.UpdateTopic.GetName(), d.GetTopicId())
		if err == nil {
			result.Topic, err = p.updateTopic(result.Topic, kind.UpdateTopic.GetConfig(), kafkaChange(d), d.GetStarts())
		}
	case *peerpb.Decision_DeleteTopic:
		topic, err := c.Catalog.Topic(kind.DeleteTopic, d.GetTopicId())
		if err != nil {
			return err
		}
		p.deleteTopic(topic)
	case *peerpb.Decision_Erased:
		p.noteErased(kind.Erased)
	case *peerpb.Decision_MayHaveHoles:
		p.allowHoles(kind.MayHaveHoles)
	case *peerpb.Decision_CutMade:
		p.recordCut(kind.CutMade)
	case *peerpb.Decision_Add:
		err = p.add(kind.Add)
	case *peerpb.Decision_Remove:
		err = p.remove(kind.Remove, result)
	case *peerpb.Decision_Replace:
		err = p.replace(kind.Replace, result)
	case *peerpb.Decision_Admit:
		result.RaftId, err = p.admit(kind.Admit)
	case *peerpb.Decision_Report:
		p.applyReport(kind.Report)
	case *peerpb.Decision_WriteOff:
		p.writeOff(kind.WriteOff)
	}
	if d.GetDryRun() {
		clear(p.changes)
	}
	return err
}

// change calls decide with a new plan, and commits the plan's changes unless decide fails.
func (c *Controller) change(decide func(*plan) error) error {
	c.deciding.Lock()
	defer c.deciding.Unlock()
	// Read the term before the view, so that the view is at least as new as the term.
	term, ok := c.Catalog.Term()
	if !ok {
		return errNoController
	}
	p := newPlan(c.Catalog.View(), c.State)
	if err := decide(p); err != nil || len(p.changes) == 0 {
		return err
	}
	if err := c.CheckSpace(p.urgency); err != nil {
		return err
	}
	p.placeStores()
	changes := slices.Collect(maps.Values(p.changes))
	// Wait without a deadline. If the wait ended early, the next decision could be planned without this one's changes.
	err := multiraft.Wait(context.Background(), func(done func(error)) error { return term.Commit(changes, done) })
	if err == nil {
		for _, line := range p.logLines {
			c.Logger.Info(line.message, line.attrs...)
		}
	}
	return err
}

// Run keeps the cluster balanced until ctx ends. It plans only when the catalog
// or a broker has changed, so an idle cluster costs nothing.
func (c *Controller) Run(ctx context.Context) {
	ticker := time.NewTicker(balanceInterval)
	defer ticker.Stop()
	var plannedAt <-chan struct{}
	var plannedFor []peer.State
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if _, leads := c.Catalog.Term(); !leads {
			plannedAt = nil
			continue
		}
		at, states := c.Catalog.Changed(), c.states()
		if at == plannedAt && slices.Equal(states, plannedFor) {
			continue
		}
		err := c.change(func(p *plan) error {
			p.balance()
			return nil
		})
		if err == nil {
			plannedAt, plannedFor = at, states
		}
	}
}

func (c *Controller) states() (states []peer.State) {
	for _, b := range c.Catalog.Brokers() {
		state := c.State(b.GetNodeId())
		state.Heard = time.Time{}
		states = append(states, state)
	}
	return states
}

// Settled reports whether no replica is moving or waiting to move, and no broker is waiting to join or leave. Any
// broker may call it. It modifies view.
func Settled(view catalog.View, state func(node uint64) peer.State) bool {
	for node, b := range view.Brokers {
		if s := state(node); !b.GetRemoved() && (!b.Joined() || b.GetLeaving() || s.Live && !s.Ready) {
			return false
		}
	}
	p := newPlan(view, state)
	for log, placement := range view.Placements {
		if placement.GetMoving() || !stored.IsKVStore(log) && len(placement.GetReplicas()) != p.wanted(log) {
			return false
		}
	}
	p.balance()
	return len(p.changes) == 0
}

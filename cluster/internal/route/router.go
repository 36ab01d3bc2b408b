// Package route lets any broker serve any partition. It does what it can with the
// broker's own replica, and takes the rest to the leader, waiting out elections.
package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/replicamanager"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/replica"
)

const (
	// leaderWait is how long a call waits for a leader. It covers finding a silent
	// broker and an election, and ends before a client takes this one for silent.
	leaderWait = 4 * time.Second
	maxPause   = 100 * time.Millisecond
)

// Options are what a Router works with.
type Options struct {
	Catalog  *catalog.Catalog
	Network  *peer.Network
	Host     *multiraft.Host
	Replicas *replicamanager.Manager
}

// A Router is safe for concurrent use.
type Router struct {
	Options
	started time.Time
	ctx     context.Context // ends when the router closes
	stop    context.CancelCauseFunc
	tasks   sync.WaitGroup

	mu         sync.RWMutex
	partitions map[string]*Partition // by log, those that have been used
}

// New returns a router.
func New(o Options) *Router {
	r := &Router{Options: o, started: time.Now(), partitions: map[string]*Partition{}}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	return r
}

// Close fails what is waiting, and all later calls, with cause.
func (r *Router) Close(cause error) {
	r.mu.Lock()
	r.stop(cause)
	r.mu.Unlock()
	r.tasks.Wait()
}

// spawn runs a task that ends soon after the router's context does.
func (r *Router) spawn(task func()) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.ctx.Err() == nil {
		r.tasks.Go(task)
	} else {
		go task()
	}
}

// Partition returns the way to a partition's log, or nil if the catalog has none.
func (r *Router) Partition(log string) *Partition {
	r.mu.RLock()
	p := r.partitions[log]
	r.mu.RUnlock()
	if p != nil {
		return p
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.partitions[log] == nil && r.Catalog.Placement(log) != nil {
		r.partitions[log] = &Partition{router: r, log: log, known: Bounds{End: -1}}
	}
	return r.partitions[log]
}

// Changed says that the broker's replica of a log has come, gone or changed, or that its topic was deleted.
func (r *Router) Changed(log string) {
	r.mu.RLock()
	p := r.partitions[log]
	r.mu.RUnlock()
	if p == nil {
		return
	}
	if r.Catalog.Placement(log) == nil {
		r.mu.Lock()
		delete(r.partitions, log)
		r.mu.Unlock()
	}
	p.changed()
}

func (r *Router) replicaState(log string) multiraft.ReplicaState {
	if g := r.Host.Group(log); g != nil {
		return g.ReplicaState()
	}
	return multiraft.ReplicaState{}
}

// canTryElsewhere reports whether a broker did nothing with a call, which another might serve.
func canTryElsewhere(err error) bool {
	return errors.Is(err, errs.Unavailable) || errors.Is(err, errs.Draining)
}

// AtLeader has a log's leader serve a call. It tries call on each broker that might
// lead, this one too, until one does anything but say that it is unavailable.
func (r *Router) AtLeader(ctx context.Context, log string, hint uint64, call func(node uint64) error) error {
	var deadline time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, maxPause) {
		if err := cmp.Or(context.Cause(r.ctx), context.Cause(ctx)); err != nil {
			return err
		}
		// A voter hears of a leader as soon as there is one, so at first it need not ask around.
		knownLeaderOnly := pause < maxPause
		done, err := r.tryCandidates(log, hint, knownLeaderOnly, call)
		if done {
			return err
		}
		if deadline.IsZero() { // Not sooner, since the first call may have been a long poll.
			deadline = time.Now().Add(leaderWait)
		}
		// Peers take a moment to be heard from after a start.
		peersKnown := r.Network.State(r.Host.Node).Ready || time.Since(r.started) > leaderWait
		noQuorum := r.quorumError(log)
		if noQuorum != nil && peersKnown || time.Now().After(deadline) {
			return cmp.Or(noQuorum, err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// tryCandidates tries a call once on each candidate, and reports whether that settles it.
func (r *Router) tryCandidates(log string, hint uint64, knownLeaderOnly bool, call func(node uint64) error) (done bool, err error) {
	placement, state := r.Catalog.Placement(log), r.replicaState(log)
	switch {
	case placement == nil && stored.IsLedger(log):
		return false, errs.Unavailable.New("broker %d has yet to join its cluster; its log says what it waits for", r.Host.Node)
	case placement == nil:
		return true, errs.TopicNotFound.New("topic %q was deleted", r.Catalog.Folder(log).Topic)
	}
	holders := stored.NodesOf(placement.All())
	var tried, failed []uint64
	for _, node := range slices.Concat([]uint64{cmp.Or(state.Leader, hint)}, holders) {
		if knownLeaderOnly && state.Votes && failed == nil && node != state.Leader {
			break
		}
		if slices.Contains(tried, node) || !r.Network.Live(node) {
			continue
		}
		tried = append(tried, node)
		switch refusal := call(node); {
		case errors.Is(refusal, errs.StorageFailed):
			if failed = append(failed, node); len(failed) > len(holders)/2 {
				return true, refusal
			}
		case !canTryElsewhere(refusal):
			return true, refusal
		case node == state.Leader:
			err = refusal
		}
	}
	if g := r.Host.Group(log); g != nil {
		g.Unquiesce()
	}
	return false, cmp.Or(err, errs.Unavailable.New("%s has no leader just now; try again", r.name(log)))
}

func (r *Router) name(log string) string {
	switch log {
	case stored.CatalogLog:
		return "the controller's log"
	case stored.GroupsLog:
		return "the coordinator's log"
	}
	return replica.Name(r.Catalog.Folder(log))
}

// quorumError returns an error if too few of a log's brokers are up for it to have a leader.
func (r *Router) quorumError(log string) error {
	holders := stored.NodesOf(r.Catalog.Placement(log).All())
	if g := r.Host.Group(log); g != nil && g.Members().Votes(g.ID()) {
		holders = stored.NodesOf(g.Members().GetVoters())
	}
	if len(holders) == 0 || stored.Majority(holders, r.Network.Live) {
		return nil
	}
	var down []string
	for _, node := range slices.Sorted(slices.Values(holders)) {
		if !r.Network.Live(node) {
			down = append(down, fmt.Sprintf("broker %d", node))
		}
	}
	return errs.Unavailable.New("%s has no leader: it needs %d of its %d replicas, and broker %d cannot reach %s; it resumes when enough are back",
		r.name(log), len(holders)/2+1, len(holders), r.Host.Node, strings.Join(down, " or "))
}

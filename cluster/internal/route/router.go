// Package route lets any broker serve any partition. It uses the broker's own replica where that is enough, and
// otherwise calls the leader, waiting through an election if there is one. It owns each partition's queue of batches
// to forward, and its watchers.
//
// It reads the catalog, calls replicas through the replica manager, and calls other brokers through the peer network.
// It never opens a replica or changes the catalog.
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
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
	"github.com/arusmq/arus/replication/replica"
	"github.com/arusmq/arus/replication/timeindex"
)

const (
	// leaderWait is how long a call waits for a leader. It is long enough to detect a dead broker and elect another,
	// and shorter than the time after which a client gives up on this broker.
	leaderWait = 4 * time.Second
	maxPause   = 100 * time.Millisecond
)

// Options are a Router's dependencies.
type Options struct {
	Catalog  *catalog.Catalog
	Network  *peer.Network
	Host     *multiraft.Host
	Replicas *replicamanager.Manager
}

// A Router finds the leaders of logs. It is safe for concurrent use.
type Router struct {
	Options
	started time.Time
	ctx     context.Context // ends when the router closes
	stop    context.CancelCauseFunc
	tasks   sync.WaitGroup
	scans   *timeindex.Limiter // shared by all searches by time that this broker serves

	mu         sync.RWMutex
	partitions map[string]*Partition // by log; each is created on first use
}

// New returns a router.
func New(o Options) *Router {
	r := &Router{Options: o, started: time.Now(), scans: timeindex.NewLimiter(), partitions: map[string]*Partition{}}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	return r
}

// Close makes waiting calls, and all later ones, fail with cause.
func (r *Router) Close(cause error) {
	r.mu.Lock()
	r.stop(cause)
	r.mu.Unlock()
	r.tasks.Wait()
}

// spawn runs a task in a goroutine. The task must end soon after the router's context does. Close waits for the tasks
// that began before Close was called.
func (r *Router) spawn(task func()) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.ctx.Err() == nil {
		r.tasks.Go(task)
	} else {
		go task()
	}
}

// Partition returns the Partition of a log, or nil if the catalog has no such log.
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
		replicas := NewPeerService[replicaAPI](r, service{r}, peerpbconnect.NewReplicaServiceClient)
		r.partitions[log] = &Partition{router: r, log: log, leader: replicas.OnLeader(log), known: Bounds{End: -1}}
	}
	return r.partitions[log]
}

// Changed tells the router that the local replica of a log was opened, removed or changed, or that its topic was
// deleted.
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

// canTryElsewhere reports whether err means that a broker refused a call without acting on it, so that it is safe to
// try another broker.
func canTryElsewhere(err error) bool {
	return errors.Is(err, errs.Unavailable) || errors.Is(err, errs.Draining)
}

// atLeader runs call on a log's leader. It tries each broker that might lead, including this one, until one returns
// something other than Unavailable or Draining. hint is the broker to try first if the leader is not known, or 0.
func (r *Router) atLeader(ctx context.Context, log string, hint uint64, call func(node uint64) error) error {
	var deadline time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, maxPause) {
		if err := cmp.Or(context.Cause(r.ctx), context.Cause(ctx)); err != nil {
			return err
		}
		// A local voter learns of a new leader at once, so the first attempts try only the leader that it knows.
		knownLeaderOnly := pause < maxPause
		done, err := r.tryCandidates(log, hint, knownLeaderOnly, call)
		if done {
			return err
		}
		// Start the deadline after the first attempt, which may have been a long poll.
		if deadline.IsZero() {
			deadline = time.Now().Add(leaderWait)
		}
		// Just after a start, live peers have not been heard from yet, so a missing quorum is not yet a reason to
		// fail.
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

// tryCandidates tries a call once on each broker that might lead. done means that err is the call's final result.
func (r *Router) tryCandidates(log string, hint uint64, knownLeaderOnly bool, call func(node uint64) error) (done bool, err error) {
	placement, state := r.Catalog.Placement(log), r.replicaState(log)
	switch {
	case placement == nil && stored.IsKVStore(log):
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
			failed = append(failed, node)
			if len(failed) > len(holders)/2 {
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

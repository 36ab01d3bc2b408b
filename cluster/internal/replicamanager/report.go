package replicamanager

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peerpb"
)

// damage returns why a replica, which may be nil, should be rebuilt, or nil.
func (h *held) damage() error {
	switch {
	case h == nil:
	case h.damaged:
		return h.err
	case h.Replica != nil:
		return h.Damage()
	}
	return nil
}

func (h *held) out() bool { return h.err != nil || h.Err() != nil }

func (k *Keeper) watch(log string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.watched[log] = true
}

// Watched returns the logs that are moving, and the damaged replicas by log.
func (k *Keeper) Watched() (moving []string, damaged map[string]*peerpb.Damage) {
	damaged = map[string]*peerpb.Damage{}
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.watched, func(log string, _ bool) bool {
		placement, h := k.Catalog.Placement(log), k.held[log]
		if placement.GetMoving() {
			moving = append(moving, log)
		}
		if h.damage() != nil {
			damaged[log] = &peerpb.Damage{Id: h.id, Out: h.out()}
		}
		return !placement.GetMoving() && damaged[log] == nil
	})
	return moving, damaged
}

// Survey returns the state of the replicas of one topic, or of all.
func (k *Keeper) Survey(topicID string) (replicas []*peerpb.ReplicaStatus) {
	for _, h := range k.ofTopic(topicID) {
		if h.Replica != nil {
			replicas = append(replicas, h.Status())
		} else {
			replicas = append(replicas, &peerpb.ReplicaStatus{Log: h.log, Id: h.id, Error: errs.ToProto(h.err)})
		}
	}
	return replicas
}

func (k *Keeper) ofTopic(topicID string) (replicas []*held) {
	if topicID == "" {
		return k.list()
	}
	for i := range k.Catalog.ByID(topicID).GetConfig().GetPartitions() {
		if h := k.lookup(stored.Log(topicID, i)); h != nil {
			replicas = append(replicas, h)
		}
	}
	return replicas
}

// AwaitLeaders returns once the voters of a topic that are here have leaders.
func (k *Keeper) AwaitLeaders(ctx context.Context, topicID string) {
	k.await(ctx, topicID, 3*time.Second, func(log string) (multiraft.ReplicaState, bool) {
		s := k.standing(log)
		return s, s.Current || !s.Votes
	})
}

// AwaitCaughtUp returns once the replicas that are placed here vote and are close behind their leaders.
// One that is level with its peers need not wait for its turn to elect one: a call would bring that forward.
func (k *Keeper) AwaitCaughtUp(ctx context.Context) {
	k.await(ctx, "", 10*time.Second, func(log string) (multiraft.ReplicaState, bool) {
		replicas, h, s := k.Catalog.Placement(log).GetReplicas(), k.lookup(log), k.standing(log)
		wanted := stored.LatestOn(k.Host.Node, replicas)
		hopeless := h != nil && h.out() && (h.damage() == nil || len(replicas) == 1)
		return s, wanted == 0 || hopeless || h != nil && h.id == wanted && s.Votes && (s.Current || s.HasLongestLog && len(replicas) > 1)
	})
}

func (k *Keeper) standing(log string) multiraft.ReplicaState {
	if h := k.lookup(log); h != nil && h.Replica != nil {
		return h.ReplicaState()
	}
	return multiraft.ReplicaState{}
}

// await returns once each replica of a topic, or of all, has passed a test. When
// none has for some time, it gives up on those that have no leader to follow.
func (k *Keeper) await(ctx context.Context, topicID string, patience time.Duration, test func(log string) (multiraft.ReplicaState, bool)) {
	pending := k.ofTopic(topicID)
	for progress := time.Now(); ; {
		before, stalled := len(pending), time.Since(progress) > patience
		pending = slices.DeleteFunc(pending, func(h *held) bool {
			s, passed := test(h.log) // It may have been replaced since.
			return passed || stalled && s.Leader == 0
		})
		if len(pending) < before {
			progress = time.Now()
		}
		// The rest keeps testing thousands to a few hundredths of a core.
		if len(pending) == 0 || !rest(ctx, 2*time.Millisecond+time.Duration(len(pending))*40*time.Microsecond) {
			return
		}
	}
}

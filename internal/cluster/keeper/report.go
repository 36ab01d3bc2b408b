package keeper

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/arusmq/arus/internal/cluster/multiraft"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/peerpb"
	"github.com/arusmq/arus/internal/stored"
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
	k.await(ctx, topicID, 2*time.Second, func(log string) (multiraft.Standing, bool) {
		s := k.standing(log)
		return s, s.Current || !s.Votes
	})
}

// AwaitCaughtUp returns once the replicas that are placed here vote and are close behind their leaders.
func (k *Keeper) AwaitCaughtUp(ctx context.Context) {
	k.await(ctx, "", 5*time.Second, func(log string) (multiraft.Standing, bool) {
		replicas, h, s := k.Catalog.Placement(log).GetReplicas(), k.lookup(log), k.standing(log)
		wanted := stored.LatestOn(k.Host.Node, replicas)
		hopeless := h != nil && h.out() && (h.damage() == nil || len(replicas) == 1)
		return s, wanted == 0 || hopeless || h != nil && h.id == wanted && s.Current && s.Votes
	})
}

func (k *Keeper) standing(log string) multiraft.Standing {
	if h := k.lookup(log); h != nil && h.Replica != nil {
		return h.Standing()
	}
	return multiraft.Standing{}
}

// await returns once each replica of a topic, or of all, has passed a test. When
// none has for some time, it gives up on those that have no leader to follow.
func (k *Keeper) await(ctx context.Context, topicID string, patience time.Duration, test func(log string) (multiraft.Standing, bool)) {
	// A replica may have been replaced since it was listed, so the test takes only its log.
	passed := func(h *held) bool { _, ok := test(h.log); return ok }
	leaderless := func(h *held) bool { s, _ := test(h.log); return s.Leader == 0 }
	pending := k.ofTopic(topicID)
	for swept, left := time.Now(), len(pending); ; {
		for len(pending) > 0 && passed(pending[0]) { // Thousands are not worth testing every time.
			pending = pending[1:]
		}
		if time.Since(swept) > patience {
			if pending = slices.DeleteFunc(pending, passed); len(pending) == left {
				pending = slices.DeleteFunc(pending, leaderless)
			}
			swept, left = time.Now(), len(pending)
		}
		if len(pending) == 0 || !rest(ctx, 2*time.Millisecond) {
			return
		}
	}
}

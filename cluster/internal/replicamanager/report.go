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
func (local *localReplica) damage() error {
	switch {
	case local == nil:
	case local.damaged:
		return local.err
	case local.Replica != nil:
		return local.Damage()
	}
	return nil
}

func (local *localReplica) outOfService() bool { return local.err != nil || local.Err() != nil }

func (m *Manager) watch(log string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watched[log] = true
}

// Watched returns the logs that are moving, and the damaged replicas by log.
func (m *Manager) Watched() (moving []string, damaged map[string]*peerpb.Damage) {
	damaged = map[string]*peerpb.Damage{}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.watched, func(log string, _ bool) bool {
		placement, local := m.Catalog.Placement(log), m.replicas[log]
		if placement.GetMoving() {
			moving = append(moving, log)
		}
		if local.damage() != nil {
			damaged[log] = &peerpb.Damage{Id: local.id, Out: local.outOfService()}
		}
		return !placement.GetMoving() && damaged[log] == nil
	})
	return moving, damaged
}

// Survey returns the state of the replicas of one topic, or of all.
func (m *Manager) Survey(topicID string) (replicas []*peerpb.ReplicaStatus) {
	for _, local := range m.ofTopic(topicID) {
		if local.Replica != nil {
			replicas = append(replicas, local.Status())
		} else {
			replicas = append(replicas, &peerpb.ReplicaStatus{Log: local.log, Id: local.id, Error: errs.ToProto(local.err)})
		}
	}
	return replicas
}

func (m *Manager) ofTopic(topicID string) (replicas []*localReplica) {
	if topicID == "" {
		return m.list()
	}
	for i := range m.Catalog.ByID(topicID).GetConfig().GetPartitions() {
		if local := m.lookup(stored.Log(topicID, i)); local != nil {
			replicas = append(replicas, local)
		}
	}
	return replicas
}

// AwaitLeaders returns once the voters of a topic that are here have leaders.
func (m *Manager) AwaitLeaders(ctx context.Context, topicID string) {
	m.await(ctx, topicID, 3*time.Second, func(log string) (multiraft.ReplicaState, bool) {
		s := m.replicaState(log)
		return s, s.Current || !s.Votes
	})
}

// AwaitCaughtUp returns once the replicas that are placed here vote and are close behind their leaders.
// One that is level with its peers need not wait for its turn to elect one: a call would bring that forward.
func (m *Manager) AwaitCaughtUp(ctx context.Context) {
	m.await(ctx, "", 10*time.Second, func(log string) (multiraft.ReplicaState, bool) {
		replicas, local, s := m.Catalog.Placement(log).GetReplicas(), m.lookup(log), m.replicaState(log)
		wanted := stored.LatestOn(m.Host.Node, replicas)
		unrecoverable := local != nil && local.outOfService() && (local.damage() == nil || len(replicas) == 1)
		return s, wanted == 0 || unrecoverable || local != nil && local.id == wanted && s.Votes && (s.Current || s.HasLongestLog && len(replicas) > 1)
	})
}

func (m *Manager) replicaState(log string) multiraft.ReplicaState {
	if local := m.lookup(log); local != nil && local.Replica != nil {
		return local.ReplicaState()
	}
	return multiraft.ReplicaState{}
}

// await returns once each replica of a topic, or of all, has passed a test. When
// none has for some time, it gives up on those that have no leader to follow.
func (m *Manager) await(ctx context.Context, topicID string, stallTimeout time.Duration, test func(log string) (multiraft.ReplicaState, bool)) {
	pending := m.ofTopic(topicID)
	for progress := time.Now(); ; {
		before, stalled := len(pending), time.Since(progress) > stallTimeout
		pending = slices.DeleteFunc(pending, func(local *localReplica) bool {
			s, passed := test(local.log) // It may have been replaced since.
			return passed || stalled && s.Leader == 0
		})
		if len(pending) < before {
			progress = time.Now()
		}
		// The rest keeps testing thousands to a few hundredths of a core.
		if len(pending) == 0 || !sleep(ctx, 2*time.Millisecond+time.Duration(len(pending))*40*time.Microsecond) {
			return
		}
	}
}

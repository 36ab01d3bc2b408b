package replicamanager

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peerpb"
)

// damage returns the damage for which a replica should be rebuilt, or nil. The receiver may be nil.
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
			damaged[log] = &peerpb.Damage{Id: local.id, OutOfService: local.outOfService()}
		}
		return !placement.GetMoving() && damaged[log] == nil
	})
	return moving, damaged
}

// Survey returns the state of the replicas of one topic, or of all topics if topicID is empty.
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

// AwaitLeaders returns once each of this broker's voting replicas of a topic has a leader.
func (m *Manager) AwaitLeaders(ctx context.Context, topicID string) {
	m.await(ctx, topicID, 3*time.Second, func(log string) (multiraft.ReplicaState, bool) {
		s := m.replicaState(log)
		return s, s.Current || !s.Votes
	})
}

// AwaitCaughtUp returns once the replicas placed on this broker are voters and are close behind their leaders. A
// replica whose log matches its peers' need not have a leader yet, because the first call to it starts the election at
// once.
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

// await returns once test has returned true for each replica of a topic, or of all topics if topicID is empty. If no
// further replica passes for stallTimeout, await stops waiting for the replicas that have no leader.
func (m *Manager) await(ctx context.Context, topicID string, stallTimeout time.Duration, test func(log string) (multiraft.ReplicaState, bool)) {
	pending := m.ofTopic(topicID)
	for progress := time.Now(); ; {
		before, stalled := len(pending), time.Since(progress) > stallTimeout
		pending = slices.DeleteFunc(pending, func(local *localReplica) bool {
			// Test by log, because the replica may have been replaced since the list was made.
			s, passed := test(local.log)
			return passed || stalled && s.Leader == 0
		})
		if len(pending) < before {
			progress = time.Now()
		}
		// The pause grows with the list, so that polling thousands of replicas takes only a few percent of a core.
		if len(pending) == 0 || !ctxtime.Sleep(ctx, 2*time.Millisecond+time.Duration(len(pending))*40*time.Microsecond) {
			return
		}
	}
}

package multiraft

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

// nextMembers returns the membership that is one step closer to target. It returns nil if there is
// no step to take, or if the step must wait. leave is true if the next step is to remove the
// leader, which must transfer its leadership first. reliable reports whether a member is caught up
// and has answered recently.
//
// A new replica is a learner until it is reliable, and is then promoted to voter. An old voter is
// removed once all the new ones vote. It is removed earlier if its replacement is on the same
// broker, because the replacement needs the old voter's folder.
func nextMembers(m *stored.Membership, target *stored.Placement, leader uint64, reliable func(uint64) bool) (next *stored.Membership, leave bool) {
	if target.GetVersion() < m.GetVersion() { // This broker's catalog is behind.
		return nil, false
	}
	wanted := func(id uint64) bool { return slices.Contains(target.GetReplicas(), id) }
	with := func(voters, learners []uint64) *stored.Membership {
		return &stored.Membership{Voters: voters, Learners: learners, Version: target.GetVersion()}
	}
	for _, id := range m.Learners {
		if !wanted(id) {
			return with(m.Voters, without(m.Learners, id)), false
		} else if reliable(id) {
			return with(append(slices.Clip(m.Voters), id), without(m.Learners, id)), false
		}
	}
	for _, id := range target.GetReplicas() {
		if stored.LatestOn(stored.NodeOf(id), m.All()) == 0 {
			return with(m.Voters, append(slices.Clip(m.Learners), id)), false
		}
	}
	arrived := !slices.ContainsFunc(target.GetReplicas(), func(id uint64) bool { return !m.Votes(id) })
	for _, id := range m.Voters {
		superseded := stored.LatestOn(stored.NodeOf(id), target.GetReplicas()) != 0
		// Removing a voter deletes its files, so a majority of the remaining voters must be
		// reliable and have the records. While a learner is still copying, an old voter that is
		// reliable is kept, because it might still be needed.
		rest := without(m.Voters, id)
		if !wanted(id) && (arrived || superseded) && stored.Majority(rest, reliable) && (len(m.Learners) == 0 || !reliable(id)) {
			if id != leader {
				return with(rest, m.Learners), false
			}
			leave = true
		}
	}
	if m.GetVersion() < target.GetVersion() && !leave { // Record the version, so that no later leader goes back to an older target.
		return with(m.Voters, m.Learners), false
	}
	return nil, leave
}

func without(ids []uint64, id uint64) []uint64 {
	return slices.DeleteFunc(slices.Clone(ids), func(other uint64) bool { return other == id })
}

// applyMembers applies a committed membership change, unless the membership that came from a
// restart or a snapshot already includes it.
func (g *Group) applyMembers(e *raftpb.Entry) error {
	old, next := g.Members(), new(stored.Membership)
	if e.GetIndex() <= old.GetIndex() {
		return nil
	}
	var change raftpb.ConfChange
	if err := proto.Unmarshal(e.GetData(), &change); err != nil {
		return fmt.Errorf("entry %d: %w", e.GetIndex(), err)
	}
	if err := proto.Unmarshal(change.GetContext(), next); err != nil {
		return fmt.Errorf("entry %d: %w", e.GetIndex(), err)
	}
	next.Index = e.GetIndex()
	if err := g.storage.SaveMembers(next); err != nil {
		return err
	}
	return g.withNode(func() error {
		for _, step := range confChanges(old, next) {
			g.node.ApplyConfChange(step)
		}
		g.quiescer.unquiesceForWork()
		g.repeatReads()
		return nil
	})
}

// confChanges returns Raft's changes that lead from one membership to the next. Additions come
// first, so no step leaves the group without voters. There is at most one change, except after
// ForceConfiguration.
func confChanges(old, next *stored.Membership) (steps []*raftpb.ConfChange) {
	add := func(kind raftpb.ConfChangeType, ids []uint64, had func(uint64) bool) {
		for _, id := range ids {
			if !had(id) {
				steps = append(steps, &raftpb.ConfChange{Type: kind.Enum(), NodeId: new(id)})
			}
		}
	}
	add(raftpb.ConfChangeAddNode, next.GetVoters(), old.Votes)
	add(raftpb.ConfChangeAddLearnerNode, next.GetLearners(), func(id uint64) bool { return slices.Contains(old.GetLearners(), id) })
	add(raftpb.ConfChangeRemoveNode, old.All(), next.Has)
	return steps
}

// forcedTermGap is how many terms ForceConfiguration skips. The lost majority may have gone on to terms that this replica
// never saw. Readers notice lost records by their terms, so none of those may be used again.
const forcedTermGap = 1000

// ForceConfiguration makes this replica the only voter, and commits its whole log. That breaks
// Raft's guarantees. It is for an operator who has lost a majority for good.
func (g *Group) ForceConfiguration() error { return g.WhileIdle(g.becomeOnlyVoter) }

func (g *Group) becomeOnlyVoter() error {
	g.endLeadership()
	if err := g.storage.Flush(); err != nil {
		return err
	}
	if err := g.storage.SkipTerms(forcedTermGap); err != nil {
		return err
	}
	if err := g.storage.SaveMembers(&stored.Membership{Voters: []uint64{g.id}, Index: g.storage.Log().End().Index}); err != nil {
		return err
	}
	g.logger().Warn("the replica goes on alone, by command")
	return g.withNode(func() error {
		_, bytes := g.inbox.take() // Drop the inbox: it has responses for the Raft node that is being replaced.
		g.host.inboxBytes.Add(-bytes)
		if err := g.newNode(); err != nil {
			return err
		}
		g.election.seekLeader()
		return nil
	})
}

// Package multiraft runs all of a broker's Raft groups on a fixed pool of workers and one ticker.
//
// It owns the Raft nodes and all that surrounds them: the order of syncs and sends, proposals and
// linearizable reads, elections, leadership transfers, membership changes and snapshots. It calls
// raftlog to store entries, a Network to reach other brokers, and each group's StateMachine to
// apply entries. It knows nothing of topics or of the catalog: its caller gives each group a target
// placement.
//
// An idle group quiesces. It then gets no ticks and sends nothing, and the heartbeats between
// brokers stand in for its own. No group has a goroutine.
//
// Start reading at Group.advance, which is one turn of a worker on one group. A Group holds the
// Raft node and the locks. Its other state belongs to these parts:
//
//   - inbox: the events that wait for a worker.
//   - roster: the members, their liveness, and the order in which they are preferred as leader.
//   - sender: the encoding of outgoing messages.
//   - quiescer: whether the replica gets ticks.
//   - election: when it campaigns.
//   - commitCatchUp: how far a follower is behind its leader.
//   - leadership: what a leader keeps for one term, which is its proposalQueue, pendingReads,
//     followerTracker and reconciler.
//
// A Host has the parts that all groups share: the scheduler and the campaignSlots.
package multiraft

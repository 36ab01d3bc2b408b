package stored

import (
	"slices"
	"strconv"
	"strings"
)

// A Raft id names one life of one replica: the serial number of the decision that
// placed it, above its broker's node id. A replica that has lost anything gets a
// new one, so no vote or acknowledgement is ever made by one that has forgotten it.
const nodeBits = 16

// MaxNodeID is the highest node id.
const MaxNodeID = 1<<nodeBits - 1

// RaftID returns the id of the replica that a decision places on a node.
func RaftID(serial, node uint64) uint64 { return serial<<nodeBits | node }

// NodeOf returns the node id in a Raft id.
func NodeOf(raftID uint64) uint64 { return raftID & MaxNodeID }

// SerialOf returns the serial number in a Raft id.
func SerialOf(raftID uint64) uint64 { return raftID >> nodeBits }

// NodesOf returns the node ids in some Raft ids, in their order and each once.
func NodesOf(raftIDs []uint64) []uint64 {
	nodes := make([]uint64, 0, len(raftIDs))
	for _, id := range raftIDs {
		if !slices.Contains(nodes, NodeOf(id)) {
			nodes = append(nodes, NodeOf(id))
		}
	}
	return nodes
}

// LatestOn returns the latest of some Raft ids that is on a node, or 0.
func LatestOn(node uint64, raftIDs []uint64) (latest uint64) {
	for _, id := range raftIDs {
		if NodeOf(id) == node {
			latest = max(latest, id)
		}
	}
	return latest
}

// Majority reports whether more than half of ids pass a test.
func Majority(ids []uint64, pass func(uint64) bool) bool {
	n := 0
	for _, id := range ids {
		if pass(id) {
			n++
		}
	}
	return 2*n > len(ids)
}

// Log returns the name of a partition's log.
func Log(topicID string, partition int32) string {
	return topicID + "/" + strconv.Itoa(int(partition))
}

// SplitLog is the inverse of Log.
func SplitLog(log string) (topicID string, partition int32) {
	topicID, number, _ := strings.Cut(log, "/")
	n, _ := strconv.ParseInt(number, 10, 32)
	return topicID, int32(n)
}

// The ledgers' logs. No topic's name or id starts with "@".
const (
	CatalogLog = "@catalog/0"
	GroupsLog  = "@groups/0"
)

// IsLedger reports whether a log is a ledger's, and not a partition's.
func IsLedger(log string) bool { return strings.HasPrefix(log, "@") }

// All returns the Raft ids that may be members of the log.
func (p *Placement) All() []uint64 { return slices.Concat(p.GetReplicas(), p.GetLeaving()) }

// After returns the placement once its log is known to have these members: p
// itself if that is no news.
func (p *Placement) After(m *Membership) *Placement {
	if !p.GetMoving() || m.GetVersion() != p.GetVersion() {
		return p
	}
	leaving := slices.DeleteFunc(slices.Clone(p.Leaving), func(id uint64) bool { return !m.Has(id) })
	moving := len(leaving) > 0 || slices.ContainsFunc(p.Replicas, func(id uint64) bool { return !m.Votes(id) })
	if moving && len(leaving) == len(p.Leaving) {
		return p
	}
	return &Placement{Replicas: p.Replicas, Leaving: leaving, Founders: p.Founders, Version: p.Version, Moving: moving}
}

// Votes reports whether a replica is a voter.
func (m *Membership) Votes(id uint64) bool { return slices.Contains(m.GetVoters(), id) }

// Has reports whether a replica is a voter or a learner.
func (m *Membership) Has(id uint64) bool { return m.Votes(id) || slices.Contains(m.GetLearners(), id) }

// All returns the voters and the learners.
func (m *Membership) All() []uint64 { return slices.Concat(m.GetVoters(), m.GetLearners()) }

// Joined reports whether the broker is in the cluster with a data folder.
func (b *Broker) Joined() bool { return b.GetToken() != "" && !b.GetRemoved() }

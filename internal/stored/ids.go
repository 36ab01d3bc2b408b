package stored

import (
	"slices"
	"strconv"
	"strings"
)

// A Raft id names one incarnation of one replica. Its low nodeBits bits are the broker's node id, and the rest are the
// serial number of the controller's decision that placed the replica. A replica that has lost any data gets a new id,
// so that Raft never counts a vote or an acknowledgement from a replica that has forgotten making it.
const nodeBits = 16

// MaxNodeID is the highest node id.
const MaxNodeID = 1<<nodeBits - 1

// RaftID returns the id of the replica that the controller's decision with this serial number places on a node.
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

// LatestOn returns the newest of raftIDs that is on node, or 0 if none is.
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

// The names of the logs of the two replicated key-value stores. No topic's name or id starts with "@".
const (
	CatalogLog = "@catalog/0"
	GroupsLog  = "@groups/0"
)

const (
	// GroupsPrefix is the first part of every key in the store whose log is GroupsLog.
	GroupsPrefix = "group"
	// ProducersName takes the place of a group's name in the keys that the transaction coordinator has in that store.
	ProducersName = "@producer"
)

// IsKVStore reports whether a log belongs to a replicated key-value store, and not to a partition.
func IsKVStore(log string) bool { return strings.HasPrefix(log, "@") }

// All returns the Raft ids of the wanted replicas and of those that are leaving. Any of them might be a member of the
// log's Raft group.
func (p *Placement) All() []uint64 { return slices.Concat(p.GetReplicas(), p.GetLeaving()) }

// After returns the placement as it should be now that its log's Raft group has the members m. Leaving replicas that
// are no longer members are dropped, and Moving is cleared once the move is complete. It returns p itself if nothing
// changes.
func (p *Placement) After(m *Membership) *Placement {
	if !p.GetMoving() || m.GetVersion() != p.GetVersion() {
		return p
	}
	leaving := slices.DeleteFunc(slices.Clone(p.Leaving), func(id uint64) bool { return !m.Has(id) })
	moving := len(leaving) > 0 || slices.ContainsFunc(p.Replicas, func(id uint64) bool { return !m.Votes(id) })
	if moving && len(leaving) == len(p.Leaving) {
		return p
	}
	return &Placement{Replicas: p.Replicas, Leaving: leaving, Founders: p.Founders, FoundingTerm: p.FoundingTerm, Version: p.Version, Moving: moving}
}

// Votes reports whether a replica is a voter.
func (m *Membership) Votes(id uint64) bool { return slices.Contains(m.GetVoters(), id) }

// Has reports whether a replica is a voter or a learner.
func (m *Membership) Has(id uint64) bool { return m.Votes(id) || slices.Contains(m.GetLearners(), id) }

// All returns the voters and the learners.
func (m *Membership) All() []uint64 { return slices.Concat(m.GetVoters(), m.GetLearners()) }

// Joined reports whether a broker has joined under this id with a data folder, and has not been removed.
func (b *Broker) Joined() bool { return b.GetToken() != "" && !b.GetRemoved() }

package multiraft

import (
	"slices"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peer"
)

// A roster answers questions about a group's members: which are live, which have disk space, and
// which is preferred as leader. It joins the applied membership with the state of the members'
// brokers. Only the methods that read target need Group.mu: rank and byPreference.
type roster struct {
	self    uint64 // this replica's Raft id
	storage interface{ Members() *stored.Membership }
	network interface{ State(node uint64) peer.State }
	target  *stored.Placement // guarded by Group.mu
}

func (r *roster) members() *stored.Membership { return r.storage.Members() }

// brokerOf returns the state of a member's broker.
func (r *roster) brokerOf(id uint64) peer.State { return r.network.State(stored.NodeOf(id)) }

func (r *roster) live(id uint64) bool { return r.brokerOf(id).Live }

// quorumLive reports whether most voters' brokers are up.
func (r *roster) quorumLive() bool { return stored.Majority(r.members().GetVoters(), r.live) }

// quorumHasRoom implements Group.QuorumHasRoom.
func (r *roster) quorumHasRoom(u partitions.Urgency) bool {
	return stored.Majority(r.members().GetVoters(), func(id uint64) bool {
		state := r.brokerOf(id)
		full := state.Full
		if u == partitions.DeadLetter {
			full = state.FullForDeadLetters
		}
		return id == r.self || state.Live && !full
	}) || !r.quorumLive() // Without a live quorum, the disks are not the reason to refuse.
}

// quorumStaysUp reports whether most voters' brokers are live and not draining.
func (r *roster) quorumStaysUp() bool { return stored.Majority(r.members().GetVoters(), r.staysUp) }

func (r *roster) staysUp(id uint64) bool {
	state := r.brokerOf(id)
	return state.Live && !state.Draining
}

// rank returns how many voters are preferred to this one as leader, among those whose brokers are
// live and not draining.
func (r *roster) rank() (rank int) {
	for _, id := range r.byPreference() {
		if id == r.self {
			break
		}
		if r.staysUp(id) {
			rank++
		}
	}
	return rank
}

// byPreference returns the voters: first those in the target placement, in its order, and then the
// rest.
func (r *roster) byPreference() []uint64 {
	members := r.members()
	staying := slices.DeleteFunc(slices.Clone(r.target.GetReplicas()), func(id uint64) bool { return !members.Votes(id) })
	for _, id := range members.GetVoters() {
		if !slices.Contains(staying, id) {
			staying = append(staying, id)
		}
	}
	return staying
}

package controller

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
)

// maxMoves bounds the partitions that copy data at once, since they share disks and links with clients.
const maxMoves = 64

// placeNew places a new or emptied log on the least loaded brokers.
func (p *plan) placeNew(log string) {
	nodes := p.nodes(func(b *stored.Broker) bool { return stays(b) && b.Joined() })
	if len(nodes) == 0 { // Every broker that has joined is leaving, so use those.
		nodes = p.nodes((*stored.Broker).Joined)
	}
	unhealthy := func(node uint64) int {
		if s := p.states[node]; !s.Live || s.Draining || s.Full {
			return 1
		}
		return 0
	}
	byLoad := p.load.order(log)
	slices.SortStableFunc(nodes, func(a, b uint64) int { return cmp.Or(unhealthy(a)-unhealthy(b), byLoad(a, b)) })
	nodes = nodes[:min(len(nodes), max(p.wanted(log), 1))]
	slices.SortStableFunc(nodes, p.leads.order(log))
	for i, node := range nodes {
		nodes[i] = stored.RaftID(p.serial, node)
	}
	p.putPlacement(log, &stored.Placement{Replicas: nodes, Founders: nodes, FoundingTerm: p.foundingTerm(log), Version: p.serial})
}

// refoundingTermGap is more Raft terms than a log goes through.
const refoundingTermGap = 1_000_000

// foundingTerm returns the Raft term that a new log begins in, or 0 for the usual one. A log that replaces a lost one
// begins past that one's terms. Kafka's clients notice the loss by the term, and ignore a leader whose term went back.
func (p *plan) foundingTerm(log string) uint64 {
	lost := p.Placements[log]
	if lost == nil || p.Level < feature.Release2 {
		return 0
	}
	return lost.GetFoundingTerm() + refoundingTermGap
}

// balance plans the next moves toward a balanced cluster. In a balanced cluster, every partition has all its replicas
// on brokers that are not leaving, and the brokers' counts of replicas and of leaders differ by at most one.
func (p *plan) balance() {
	p.raiseLevel()
	p.updateDefaultReplicas()
	budget, eligible := maxMoves, p.nodes(p.canTakeReplicas)
	for _, placement := range p.Placements {
		// A move that waits for a broker to come back does not count toward maxMoves, so that it cannot hold up other
		// moves.
		if placement.GetMoving() && p.allLive(placement) {
			budget--
		}
	}
	for _, choose := range []func(string, []uint64) []uint64{p.requiredMove, p.balancingMove} {
		for log, placement := range p.Placements {
			if budget <= 0 || stored.IsKVStore(log) {
				continue
			}
			if nodes := choose(log, eligible); nodes != nil {
				p.move(log, p.idsOn(nodes, placement))
				budget--
			}
		}
	}
	for log, placement := range p.Placements {
		if !placement.GetMoving() && !stored.IsKVStore(log) {
			p.balanceLeaders(log)
		}
	}
	p.placeStores()
	p.removeEmptiedBrokers()
}

func (p *plan) allLive(placement *stored.Placement) bool {
	return !slices.ContainsFunc(placement.GetReplicas(), func(id uint64) bool { return !p.live(id) })
}

// requiredMove returns the brokers that a partition must move to because one of its brokers is leaving or it has the
// wrong number of replicas. It returns nil if no move is needed, or none is possible yet.
func (p *plan) requiredMove(log string, eligible []uint64) []uint64 {
	replicas, wanted := p.Placements[log].GetReplicas(), p.wanted(log)
	nodes := slices.DeleteFunc(stored.NodesOf(replicas), func(node uint64) bool { return !stays(p.Brokers[node]) })
	if len(nodes) == len(replicas) && len(nodes) == wanted || wanted == 0 {
		return nil
	}
	kept := len(nodes)
	for len(nodes) > wanted {
		nodes = slices.DeleteFunc(nodes, is(p.firstToGiveUp(log, nodes)))
	}
	for node := p.leastLoaded(log, eligible, nodes); node != 0 && len(nodes) < wanted; node = p.leastLoaded(log, eligible, nodes) {
		nodes = append(nodes, node)
	}
	// With too few eligible brokers, move only if that adds a replica and does not lower the replica count.
	if len(nodes) < wanted && (len(nodes) == kept || len(nodes) < len(replicas)) {
		return nil
	}
	return nodes
}

// balancingMove returns brokers for a partition that would even out the load, or nil.
func (p *plan) balancingMove(log string, eligible []uint64) []uint64 {
	placement := p.Placements[log]
	if placement.GetMoving() || !p.allLive(placement) {
		return nil
	}
	nodes := stored.NodesOf(placement.GetReplicas())
	for _, from := range slices.Backward(slices.SortedFunc(slices.Values(nodes), p.load.order(log))) {
		for _, to := range slices.SortedFunc(slices.Values(eligible), p.load.order(log)) {
			if !slices.Contains(nodes, to) && p.load.improvedByMove(log, from, to) {
				nodes[slices.Index(nodes, from)] = to
				return nodes
			}
		}
	}
	return nil
}

func is(node uint64) func(uint64) bool { return func(other uint64) bool { return other == node } }

// firstToGiveUp chooses which of nodes should lose its replica of a log: a broker that is down, or else the most loaded
// broker.
func (p *plan) firstToGiveUp(log string, nodes []uint64) uint64 {
	if i := slices.IndexFunc(nodes, func(node uint64) bool { return !p.live(node) }); i >= 0 {
		return nodes[i]
	}
	return slices.MaxFunc(nodes, p.load.order(log))
}

// leastLoaded returns the least loaded broker that is in eligible and not in except, or 0 if there is none.
func (p *plan) leastLoaded(log string, eligible, except []uint64) (best uint64) {
	for _, node := range eligible {
		if !slices.Contains(except, node) && (best == 0 || p.load.order(log)(node, best) < 0) {
			best = node
		}
	}
	return best
}

// idsOn returns a Raft id for a replica on each of nodes. If the placement already lists a replica on a broker, that
// replica's id is reused. The exception is a leaving replica from an earlier data folder of the broker, which is given
// a new id.
func (p *plan) idsOn(nodes []uint64, placement *stored.Placement) []uint64 {
	ids := make([]uint64, len(nodes))
	for i, node := range nodes {
		ids[i] = stored.LatestOn(node, placement.All())
		if ids[i] == 0 || !slices.Contains(placement.GetReplicas(), ids[i]) && ids[i] < p.Brokers[node].GetRaftId() {
			ids[i] = stored.RaftID(p.serial, node)
		}
	}
	return ids
}

// balanceLeaders makes another replica the partition's preferred leader, if that evens out the brokers' leader counts.
func (p *plan) balanceLeaders(log string) {
	replicas := p.Placements[log].GetReplicas()
	nodes := stored.NodesOf(replicas)
	best := slices.Index(nodes, slices.MinFunc(nodes, p.leads.order(log)))
	if p.leads.improvedByMove(log, nodes[0], nodes[best]) {
		placement := proto.CloneOf(p.Placements[log])
		placement.Replicas[0], placement.Replicas[best] = replicas[best], replicas[0]
		p.putPlacement(log, placement)
	}
}

// updateDefaultReplicas sets the current default replica count on the topics whose count was never set.
func (p *plan) updateDefaultReplicas() {
	replicas := p.defaultReplicas()
	for _, t := range p.Topics {
		if t.GetDefaultReplicas() && t.GetTopic().GetConfig().GetReplicas() != replicas {
			t = proto.CloneOf(t)
			t.Topic.Config.Replicas = &replicas
			p.putTopic(t)
		}
	}
}

func (p *plan) defaultReplicas() int32 { return defaultReplicas(p.staying()) }

// removeEmptiedBrokers marks leaving brokers as removed once they hold no replica.
func (p *plan) removeEmptiedBrokers() {
	for _, node := range p.nodes((*stored.Broker).GetLeaving) {
		if !p.holds(node, true) && !p.holds(node, false) {
			p.editBroker(node, func(b *stored.Broker) { b.Leaving, b.Removed = false, true })
			p.logOnCommit("a broker has been removed", "node", node)
		}
	}
}

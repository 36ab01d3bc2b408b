package controller

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peer"
)

// A plan is a copy of the catalog that one decision changes. It does no I/O.
type plan struct {
	catalog.View
	states   map[uint64]peer.State // of every broker, as the plan began
	serial   uint64                // this decision's sequence number, used in new Raft ids and placements
	urgency  partitions.Urgency
	changes  map[string]*stored.Change // by key
	logLines []logLine

	// How many partitions are placed on each broker, and how many prefer it as leader.
	load, leads loadCounts
}

// A logLine is logged once its plan is committed.
type logLine struct {
	message string
	attrs   []any
}

func newPlan(view catalog.View, state func(node uint64) peer.State) *plan {
	p := &plan{
		View: view, states: map[uint64]peer.State{}, serial: view.Serial + 1, urgency: partitions.Reclaiming,
		changes: map[string]*stored.Change{}, load: loadCounts{}, leads: loadCounts{},
	}
	for node := range view.Brokers {
		p.states[node] = state(node)
	}
	for log, placement := range view.Placements {
		p.count(log, placement, 1)
	}
	return p
}

func (p *plan) count(log string, placement *stored.Placement, sign int) {
	if stored.IsKVStore(log) {
		return
	}
	for i, id := range placement.GetReplicas() {
		p.load.add(log, stored.NodeOf(id), sign)
		if i == 0 {
			p.leads.add(log, stored.NodeOf(id), sign)
		}
	}
}

func (p *plan) put(c *stored.Change) { p.changes[string(c.GetKey())] = c }

func (p *plan) logOnCommit(message string, attrs ...any) {
	p.logLines = append(p.logLines, logLine{message, attrs})
}

func (p *plan) putTopic(t *stored.Topic) {
	kafkaconfig.DropStale(t.GetTopic())
	p.Topics[t.GetTopic().GetId()] = t
	p.put(catalog.PutTopic(t))
}

// editBroker changes a copy of a broker's entry, or of a new one.
func (p *plan) editBroker(node uint64, edit func(*stored.Broker)) {
	old := p.Brokers[node]
	b := proto.CloneOf(cmp.Or(old, &stored.Broker{NodeId: node}))
	edit(b)
	if old != nil && b.GetPeerAddress() != old.GetPeerAddress() {
		b.FormerAddress = old.GetPeerAddress()
	}
	if !proto.Equal(b, old) {
		p.Brokers[node] = b
		p.put(catalog.PutBroker(b))
	}
}

// putPlacement sets a log's placement; nil removes it.
func (p *plan) putPlacement(log string, placement *stored.Placement) {
	p.count(log, p.Placements[log], -1)
	p.count(log, placement, 1)
	p.put(catalog.PutPlacement(log, placement))
	p.Placements[log] = placement
	if placement == nil {
		delete(p.Placements, log)
	}
}

// move sets a log's replicas. Its former replicas are listed as leaving until they are known to have left its Raft
// group.
func (p *plan) move(log string, replicas []uint64) {
	old := p.Placements[log]
	leaving := slices.DeleteFunc(old.All(), func(id uint64) bool { return slices.Contains(replicas, id) })
	p.putPlacement(log, &stored.Placement{
		Replicas: replicas, Leaving: leaving, Founders: old.GetFounders(), FoundingTerm: old.GetFoundingTerm(), Version: p.serial, Moving: true,
	})
}

// rebuildReplica has a log's replica on a broker built again, under a new Raft id.
func (p *plan) rebuildReplica(log string, node uint64) {
	replicas := slices.Clone(p.Placements[log].GetReplicas())
	if i := slices.Index(replicas, stored.LatestOn(node, replicas)); i >= 0 {
		replicas[i] = stored.RaftID(p.serial, node)
		p.move(log, replicas)
	}
}

// nodes returns the sorted node ids of the brokers for which pass returns true.
func (p *plan) nodes(pass func(*stored.Broker) bool) []uint64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.Brokers)), func(node uint64) bool { return !pass(p.Brokers[node]) })
}

// stays reports whether a broker has joined at some time, and is neither leaving nor removed. Such a broker keeps its
// replicas, even while it is down or waiting for a new disk.
func stays(b *stored.Broker) bool { return b.GetRaftId() != 0 && !b.GetLeaving() && !b.GetRemoved() }

// canTakeReplicas reports whether a broker can be given replicas just now.
func (p *plan) canTakeReplicas(b *stored.Broker) bool {
	s := p.states[b.GetNodeId()]
	return stays(b) && b.Joined() && s.Live && s.Ready && !s.Draining && !s.Full
}

func (p *plan) live(id uint64) bool { return p.states[stored.NodeOf(id)].Live }

func (p *plan) staying() (n int) {
	for _, b := range p.Brokers {
		if stays(b) {
			n++
		}
	}
	return n
}

// wanted returns how many replicas a partition's log should have.
func (p *plan) wanted(log string) int {
	topicID, _ := stored.SplitLog(log)
	return min(int(p.Topics[topicID].GetTopic().GetConfig().GetReplicas()), p.staying())
}

// holds reports whether any placement lists the broker, even as leaving. If kvStore is set it looks at the placements
// of the key-value stores, and otherwise at those of the partitions.
func (p *plan) holds(node uint64, kvStore bool) bool {
	for log, placement := range p.Placements {
		if stored.IsKVStore(log) == kvStore && stored.LatestOn(node, placement.GetReplicas())+stored.LatestOn(node, placement.GetLeaving()) != 0 {
			return true
		}
	}
	return false
}

// placeStores places both key-value stores on every broker. A leaving broker keeps the stores until its last partition
// has moved away, because it needs the catalog to run its replicas.
func (p *plan) placeStores() {
	var replicas []uint64
	for _, node := range p.nodes((*stored.Broker).Joined) {
		if !p.Brokers[node].GetLeaving() || p.holds(node, false) {
			replicas = append(replicas, p.Brokers[node].GetRaftId())
		}
	}
	for _, log := range []string{stored.CatalogLog, stored.GroupsLog} {
		if len(replicas) > 0 && !slices.Equal(replicas, p.Placements[log].GetReplicas()) {
			p.move(log, replicas)
		}
	}
}

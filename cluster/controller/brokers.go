package controller

import (
	"cmp"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

// MaxBrokers bounds a cluster, since every broker votes in both key-value stores.
const MaxBrokers = 15

func present(b *stored.Broker) bool { return b != nil && !b.GetRemoved() }

// NoBroker returns the error for a node id that is not in the cluster.
func NoBroker(node uint64) error {
	return errs.InvalidRequest.New("the cluster has no broker %d; `arus cluster status` lists those that it has", node)
}

// add records that a broker is expected to join, or cancels its removal.
func (p *plan) add(req *arusv1.AddBrokerRequest) error {
	node, address := req.GetNodeId(), req.GetPeerAddress()
	if err := cmp.Or(peer.CheckNodeID(node), p.checkAddress(node, address)); err != nil {
		return err
	}
	if alone := p.nodes(func(b *stored.Broker) bool { return present(b) && b.GetPeerAddress() == "" }); len(alone) > 0 {
		return errs.InvalidRequest.New("broker %d runs alone, and does not listen for peers; restart it with --node-id %[1]d and --peers first", alone[0])
	}
	switch b := p.Brokers[node]; {
	case b.Joined() && b.GetPeerAddress() != address:
		return errs.InvalidRequest.New("broker %d is in the cluster already, at %s; choose another id, or use `arus cluster replace`", node, b.GetPeerAddress())
	case !present(b) && len(p.nodes(present)) >= MaxBrokers:
		return errs.LimitExceeded.New("the cluster has %d brokers, which is the limit", MaxBrokers)
	}
	p.editBroker(node, func(b *stored.Broker) {
		if b.Removed {
			b.Token = ""
		}
		b.PeerAddress, b.Leaving, b.Removed = address, false, false
	})
	return nil
}

func (p *plan) checkAddress(node uint64, address string) error {
	for other, b := range p.Brokers {
		if other != node && present(b) && b.GetPeerAddress() == address && address != "" {
			return errs.InvalidRequest.New("%s is the peer address of broker %d", address, other)
		}
	}
	return peer.CheckAddress(address)
}

func (p *plan) remove(req *arusv1.RemoveBrokerRequest, result *peerpb.Decided) error {
	node := req.GetNodeId()
	others := p.nodes(func(b *stored.Broker) bool { return stays(b) && b.GetNodeId() != node })
	switch {
	case !present(p.Brokers[node]):
		return NoBroker(node)
	case !slices.ContainsFunc(others, func(other uint64) bool { return p.Brokers[other].Joined() }):
		return errs.InvalidRequest.New("broker %d is the only one that could keep the data; add another first", node)
	}
	p.countImpact(node, result, func(placement *stored.Placement) bool { return len(placement.GetReplicas()) > len(others) })
	if !req.GetDryRun() {
		p.editBroker(node, func(b *stored.Broker) { b.Leaving = true })
		p.logOnCommit("a broker is leaving", "node", node)
	}
	return nil
}

// countImpact adds the number of partitions that have a replica on a broker to result.Replicas. It adds to
// result.Harmed the number of those partitions for which harmed returns true.
func (p *plan) countImpact(node uint64, result *peerpb.Decided, harmed func(*stored.Placement) bool) {
	for log, placement := range p.Placements {
		if !stored.IsKVStore(log) && stored.LatestOn(node, placement.All()) != 0 {
			result.Replicas++
			if harmed(placement) {
				result.Harmed++
			}
		}
	}
}

// losesQuorumWithout returns a function that reports whether a log might lack a live majority without this broker.
func (p *plan) losesQuorumWithout(node uint64) func(*stored.Placement) bool {
	return func(placement *stored.Placement) bool {
		voters := placement.All()
		if placement.GetMoving() { // The replicas that the move added might not be voters yet.
			voters = slices.DeleteFunc(voters, func(id uint64) bool { return stored.SerialOf(id) == placement.GetVersion() })
		}
		return !stored.Majority(voters, func(id uint64) bool {
			b := p.Brokers[stored.NodeOf(id)]
			return b.GetNodeId() != node && b.Joined() && id >= b.GetRaftId() && p.live(id)
		})
	}
}

func (p *plan) replace(req *arusv1.ReplaceBrokerRequest, result *peerpb.Decided) error {
	node, b := req.GetNodeId(), p.Brokers[req.GetNodeId()]
	switch {
	case !present(b):
		return NoBroker(node)
	case p.live(node):
		return errs.InvalidRequest.New("broker %d is running; stop it first, or add another and remove this one", node)
	}
	address := cmp.Or(req.GetPeerAddress(), b.GetPeerAddress())
	if err := p.checkAddress(node, address); err != nil {
		return err
	}
	p.countImpact(node, result, p.losesQuorumWithout(node))
	if !req.GetDryRun() {
		p.editBroker(node, func(b *stored.Broker) { b.Token, b.PeerAddress = "", address })
		p.logOnCommit("a broker's data folder is given up", "node", node)
	}
	return nil
}

// admit lets in a broker with an empty data folder, and returns its Raft id. If the broker had replicas in an earlier
// data folder, they are rebuilt under new Raft ids.
func (p *plan) admit(req *peerpb.Admit) (uint64, error) {
	joiner := req.GetBroker()
	node, known := joiner.GetNodeId(), p.Brokers[joiner.GetNodeId()]
	// This folder was admitted already, and is asking again because the answer was lost.
	if known.Joined() && known.GetToken() == joiner.GetToken() {
		return known.GetRaftId(), nil
	}
	if err := p.checkJoiner(req); err != nil {
		return 0, err
	}
	id := stored.RaftID(p.serial, node)
	p.editBroker(node, func(b *stored.Broker) {
		b.Token, b.RaftId, b.PeerAddress, b.Address = joiner.GetToken(), id, joiner.GetPeerAddress(), joiner.GetAddress()
	})
	for log := range p.Placements {
		if !stored.IsKVStore(log) {
			p.rebuildReplica(log, node)
		}
	}
	p.logOnCommit("a broker joins with an empty data folder", "node", node)
	return id, nil
}

func (p *plan) checkJoiner(req *peerpb.Admit) error {
	node, address := req.GetBroker().GetNodeId(), req.GetBroker().GetPeerAddress()
	refuse, known := errs.InvalidRequest.New, p.Brokers[node]
	switch {
	case known == nil && req.GetListed():
		return p.add(&arusv1.AddBrokerRequest{NodeId: node, PeerAddress: address})
	case !present(known):
		return refuse("the cluster does not expect broker %d; run `arus cluster add %[1]d=%s`", node, address)
	case !known.Joined():
		return nil
	case p.live(node):
		return refuse("another broker %d is running at %s; give this one another --node-id", node, known.GetPeerAddress())
	case known.GetPeerAddress() != address:
		return refuse("broker %d was at %s; if its data is gone for good, run `arus cluster replace %[1]d=%[3]s`", node, known.GetPeerAddress(), address)
	}
	// The broker's old data might still exist, on a disk that is not mounted. Admitting the empty folder shuts the old
	// folder out for good, so refuse if a partition needs the old folder for its majority.
	var loss peerpb.Decided
	p.countImpact(node, &loss, p.losesQuorumWithout(node))
	if loss.GetHarmed() > 0 {
		return refuse("broker %d had data, and some partitions (%d) have no majority without it; "+
			"start any brokers that are down, and this one with its data folder, or if that is gone for good, run `arus cluster replace %[1]d`", node, loss.GetHarmed())
	}
	return nil
}

// applyReport applies a broker's report to the plan. It updates the broker's addresses, records the progress of moves,
// and has damaged replicas rebuilt.
func (p *plan) applyReport(report *peerpb.Report) {
	if self := report.GetBroker(); self != nil && p.Brokers[self.GetNodeId()].GetRaftId() == self.GetRaftId() {
		p.editBroker(self.GetNodeId(), func(b *stored.Broker) { b.PeerAddress, b.Address = self.GetPeerAddress(), self.GetAddress() })
	}
	for log, members := range report.GetMembers() {
		if after := p.Placements[log].After(members); after != p.Placements[log] {
			p.putPlacement(log, after)
		}
	}
	for log, damage := range report.GetDamaged() {
		id := damage.GetId()
		if Rebuildable(p.Placements[log], damage) {
			p.rebuildReplica(log, stored.NodeOf(id))
			topicID, partition := stored.SplitLog(log)
			p.logOnCommit("a damaged replica is rebuilt from its peers", "topic", p.Topics[topicID].GetTopic().GetName(), "partition", partition, "node", stored.NodeOf(id))
		}
	}
}

// Rebuildable reports whether a damaged replica can be discarded and rebuilt now. Damaged replicas that are still in
// service are rebuilt one at a time for each log, because one damaged replica might hold the only good copy of records
// that another has lost.
func Rebuildable(placement *stored.Placement, damage *peerpb.Damage) bool {
	id := damage.GetId()
	return len(placement.GetReplicas()) > 1 && slices.Contains(placement.GetReplicas(), id) &&
		(!placement.GetMoving() || damage.GetOutOfService() || stored.SerialOf(id) == placement.GetVersion())
}

// writeOff is the controller's part of a recovery. It marks the lost brokers' data folders as gone for good, and gives
// a new placement to each log that has no replica left.
func (p *plan) writeOff(w *peerpb.WriteOff) {
	p.dropCuts()
	for _, node := range w.GetLost() {
		if p.Brokers[node].Joined() {
			p.editBroker(node, func(b *stored.Broker) { b.Token = "" })
			p.logOnCommit("a broker's data folder is given up", "node", node)
		}
	}
	for log, version := range w.GetEmpty() {
		if p.Placements[log].GetVersion() == version {
			p.placeNew(log)
		}
	}
}

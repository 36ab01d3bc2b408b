package multiraft

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/cluster/raftlog"
)

// maxSnapshots bounds those that a broker has in memory to send.
const maxSnapshots = 8

// sendSnapshot sends a real snapshot in place of the one that Raft named. Raft
// asks for no other for that follower until it hears how this went.
func (g *Group) sendSnapshot(m *raftpb.Message, commit uint64) {
	select {
	case g.host.snapshots <- struct{}{}:
	case <-g.host.ctx.Done():
		return
	}
	defer func() { <-g.host.snapshots }()

	captured, err := g.capture()
	if err == nil {
		m.Snapshot, err = captured.Encode()
	}
	if err == nil {
		err = g.host.Network.SendSnapshot(g.host.ctx, g.envelope(m, commit))
	}
	status := raft.SnapshotFinish
	if err != nil {
		g.logger().Debug("a snapshot was not sent", "error", err)
		status = raft.SnapshotFailure
	}
	g.post(0, func() { g.node.ReportSnapshot(m.GetTo(), status) })
}

func (g *Group) capture() (*raftlog.Capture, error) {
	g.working.Lock()
	defer g.working.Unlock()
	if err := g.Err(); err != nil {
		return nil, err
	}
	return g.config.Machine.Snapshot()
}

func (g *Group) install(snapshot *raftpb.Snapshot) error {
	if err := g.storage.Install(snapshot); err != nil {
		return err
	}
	if err := g.config.Machine.Restore(); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.applied = snapshot.GetMetadata().GetIndex()
	return nil
}

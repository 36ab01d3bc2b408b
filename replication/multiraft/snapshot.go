package multiraft

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/raftlog"
)

// maxSnapshots limits the snapshots that a broker holds in memory for sending.
const maxSnapshots = 8

// sendSnapshot sends a real snapshot in place of the placeholder in m. Raft asks for no other
// snapshot for that follower until it is told the result.
func (g *Group) sendSnapshot(m *raftpb.Message, commit uint64) {
	select {
	case g.host.snapshots <- struct{}{}:
	case <-g.host.ctx.Done():
		return
	}
	defer func() { <-g.host.snapshots }()

	status := raft.SnapshotFinish
	if err := g.transferSnapshot(m, commit); err != nil {
		g.logger().Debug("a snapshot was not sent", "error", err)
		status = raft.SnapshotFailure
	}
	g.post(0, func() { g.node.ReportSnapshot(m.GetTo(), status) })
}

func (g *Group) transferSnapshot(m *raftpb.Message, commit uint64) error {
	var captured *raftlog.Capture
	err := g.WhileIdle(func() (err error) {
		captured, err = g.config.Machine.Snapshot()
		return err
	})
	if err != nil {
		return err
	}
	var lastPage *stored.StatePage
	if g.config.PagedState && g.host.Level() >= feature.Release2 {
		lastPage, err = captured.SendPages(func(page *stored.StatePage) error {
			return g.host.Network.SendSnapshot(g.host.ctx, &peerpb.Envelope{Log: g.log, From: g.id, To: m.GetTo(), Page: page})
		})
		if err != nil {
			captured.Discard()
			return err
		}
	}
	m.Snapshot, err = captured.Encode()
	if err != nil {
		return err
	}
	e := g.sender.envelope(m, commit)
	e.Page = lastPage
	return g.host.Network.SendSnapshot(g.host.ctx, e)
}

// stage stores one page of the keys that a leader sends ahead of a large snapshot. It waits until
// no worker runs the group, which slows the sender down. If it fails, the snapshot is dropped when
// it arrives, and the leader sends it again.
func (g *Group) stage(page *stored.StatePage) {
	if err := g.WhileIdle(func() error { return g.storage.Stage(page) }); err != nil {
		g.logger().Debug("a page of a snapshot was not kept", "error", err)
	}
}

// lacksPages reports whether a message is a snapshot whose pages are not all staged here. The
// worker that calls lacksPages installs the snapshot in the same turn, so no other page can be
// staged in between.
func (g *Group) lacksPages(e *peerpb.Envelope) bool {
	return e.GetPage() != nil && !g.storage.HasStagedUpTo(e.GetPage())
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

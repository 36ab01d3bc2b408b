package multiraft

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/raftlog"
)

const (
	// maxSnapshots limits the snapshots that a broker holds in memory for sending.
	maxSnapshots = 8
	// maxHistories is a separate limit for those that come with a log's history, which may take hours to send.
	maxHistories = 4
)

// fullDiskPause is the wait before a snapshot is offered again to a follower that had no room for it.
const fullDiskPause = 2 * time.Second

// sendSnapshot sends a real snapshot in place of the placeholder in m. Raft asks for no other
// snapshot for that follower until it is told the result.
func (g *Group) sendSnapshot(m *raftpb.Message, commit uint64) {
	status := raft.SnapshotFinish
	err := g.transferInTurn(m, commit)
	if err != nil {
		g.logger().Debug("a snapshot was not sent", "error", err)
		status = raft.SnapshotFailure
	}
	full := errors.Is(err, errs.DiskFull)
	if wasFull := g.followerFull.Swap(full); full && !wasFull {
		g.logger().Warn("a follower cannot catch up until its disk has room", "broker", stored.NodeOf(m.GetTo()), "error", err)
	}
	if full {
		ctxtime.Sleep(g.host.ctx, fullDiskPause)
	}
	g.post(0, func() { g.node.ReportSnapshot(m.GetTo(), status) })
}

func (g *Group) transferInTurn(m *raftpb.Message, commit uint64) error {
	slots := g.host.snapshots
	if !g.storage.Log().History().Empty() {
		slots = g.host.histories
	}
	select {
	case slots <- struct{}{}:
	case <-g.host.ctx.Done():
		return context.Cause(g.host.ctx)
	}
	defer func() { <-slots }()
	g.sendingSnapshots.Add(1)
	defer g.sendingSnapshots.Add(-1)
	return g.transferSnapshot(m, commit)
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
	if g.config.PagedState && g.host.Level() >= feature.Release2 || captured.HasHistory() {
		lastPage, err = captured.SendPages(func(page *stored.StatePage) error {
			page.Term = m.GetTerm()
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

// stage stores one of the pages that a leader sends ahead of a large snapshot. It waits until
// no worker runs the group, which slows the sender down. If it fails, the leader begins again.
func (g *Group) stage(page *stored.StatePage) error {
	err := g.WhileIdle(func() error { return g.storage.Stage(page) })
	switch {
	case err == nil:
		return nil
	case errors.Is(err, partitions.ErrDiskFull):
		return errs.DiskFull.New("%v", err)
	}
	return errs.Unavailable.New("a page of a snapshot of %s was not kept: %v", g.config.Name, err)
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

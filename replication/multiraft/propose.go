package multiraft

import (
	"context"
	"encoding/binary"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/partitions"
)

// Propose appends frame to the log, if this broker still leads in term and can reach a majority. If
// it returns an error, nothing was appended and done is not called. Otherwise done gets nil once
// the frame is applied, or an OutcomeUnknown error. With a nil frame, done only waits for the
// earlier proposals.
//
// The done functions run on a worker, in the order proposed, and must not block. Raft copies the
// frame, so the caller may reuse it.
func (g *Group) Propose(term uint64, frame batch.Frame, done func(error)) error {
	return g.withNode(func() error {
		if !g.leads() || g.lead.term != term || g.lead.reconciler.transferring() || !g.roster.quorumLive() {
			return g.NotLeader()
		}
		if frame != nil {
			g.quiescer.unquiesceForWork()
			if err := g.node.Propose(frame); err != nil {
				return errs.Unavailable.New("%s takes no more writes just now; try again", g.config.Name)
			}
			g.lead.lastIndex++
		}
		g.lead.proposals.add(g.lead.lastIndex, done)
		return nil
	})
}

// WhenConfirmed begins a linearizable read (Raft's ReadIndex). done gets nil once a majority has
// confirmed that this broker leads, and it has applied all that was committed before the call. If
// that fails, done gets the error. done must not block, and is not called if WhenConfirmed returns
// an error.
func (g *Group) WhenConfirmed(done func(error)) error {
	return g.withNode(func() error {
		if !g.leads() || !g.roster.quorumLive() {
			return g.NotLeader()
		}
		g.quiescer.unquiesceForWork()
		g.lastRead++
		g.lead.reads.add(g.lastRead, done)
		g.node.ReadIndex(binary.BigEndian.AppendUint64(nil, g.lastRead))
		return nil
	})
}

// repeatReads resubmits the reads that Raft has not answered. Raft checks a read's quorum only when
// a follower responds, and after a membership change there may be no follower left to respond.
func (g *Group) repeatReads() {
	if !g.leads() {
		return
	}
	for request, read := range g.lead.reads {
		if read.index == 0 {
			g.node.ReadIndex(binary.BigEndian.AppendUint64(nil, request))
		}
	}
}

// Confirm is WhenConfirmed for callers that can wait.
func (g *Group) Confirm(ctx context.Context) error { return Wait(ctx, g.WhenConfirmed) }

// Wait makes a callback API blocking. It calls begin, which must either return an error or later
// call done, and waits for done or for ctx to end.
func Wait(ctx context.Context, begin func(done func(error)) error) error {
	result := make(chan error, 1)
	if err := begin(func(err error) { result <- err }); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Applied returns the index of the last entry that this replica has applied.
func (g *Group) Applied() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.applied
}

// Await returns once this replica has applied a committed index.
func (g *Group) Await(ctx context.Context, index uint64) error {
	return Wait(ctx, func(done func(error)) error {
		return g.withNode(func() error {
			g.awaiting.add(index, done)
			return nil
		})
	})
}

// takeDue removes and returns the waiters whose index has been applied. mu must be held.
func (g *Group) takeDue() []waiter {
	due := g.awaiting.takeDue(nil, g.applied)
	if g.lead == nil {
		return due
	}
	due = g.lead.proposals.takeDue(due, g.applied)
	return g.lead.reads.takeDue(due, g.applied)
}

// QuorumHasRoom reports whether most voters have disk space for records of this urgency. If they do
// not, the leader must refuse the records: an entry that cannot commit would block the log,
// including the trims that would free space.
func (g *Group) QuorumHasRoom(u partitions.Urgency) bool { return g.roster.quorumHasRoom(u) }

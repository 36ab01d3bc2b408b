package multiraft

import (
	"sync"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/cluster/raftlog"
	"github.com/arusmq/arus/internal/peerpb"
)

const (
	// Past maxMailBytes, entries from leaders are dropped until the workers catch up. Raft sends them again.
	maxMailBytes = 256 << 20
	// maxLetters bounds a mailbox while its group is held up, as by the disk.
	maxLetters = 1 << 16
)

// A mailbox holds what a group's next worker must do under its lock. Posting
// never waits for the group, so one that is slow holds up no link and no syncer.
type mailbox struct {
	mu      sync.Mutex
	letters []func()
	bytes   int64
}

func (g *Group) post(bytes int, letter func()) {
	g.host.mailBytes.Add(int64(bytes))
	g.mailbox.mu.Lock()
	g.mailbox.letters, g.mailbox.bytes = append(g.mailbox.letters, letter), g.mailbox.bytes+int64(bytes)
	g.mailbox.mu.Unlock()
	g.host.schedule(g)
}

func (b *mailbox) take() (letters []func(), bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	letters, bytes, b.letters, b.bytes = b.letters, b.bytes, nil, 0
	return letters, bytes
}

func (b *mailbox) full() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.letters) >= maxLetters
}

// Receive takes a message from another broker. One for a replica that is not here is dropped.
func (h *Host) Receive(e *peerpb.Envelope) {
	g, from := h.Group(e.GetLog()), e.GetFrom()
	if g == nil || g.id != e.GetTo() || g.mailbox.full() {
		return
	}
	if len(e.GetMessage()) == 0 {
		g.post(0, func() { g.nudged(from) })
		return
	}
	m, size := new(raftpb.Message), len(e.GetMessage())
	if err := proto.Unmarshal(e.GetMessage(), m); err != nil {
		g.logger().Warn("a peer's message cannot be read", "error", err)
		return
	}
	if len(m.GetEntries()) > 0 && (h.mailBytes.Load() > maxMailBytes || g.config.Room != nil && !g.config.Room(size)) {
		return
	}
	commit, quiet := e.GetCommit(), e.GetQuiet()
	g.post(size, func() { g.step(m, commit, quiet) })
}

// step gives Raft a message from another replica, whose commit index that is.
func (g *Group) step(m *raftpb.Message, commit uint64, quiet bool) {
	g.checkMemory(m)
	_ = g.node.Step(m) // Raft refuses answers from those who are no longer members.
	status := g.node.BasicStatus()
	fromLeader := m.GetFrom() == status.Lead && m.GetTerm() == status.GetTerm()
	if fromLeader {
		g.chase.hear(m.GetTerm(), commit)
	}
	switch {
	case m.GetType() == raftpb.MsgHeartbeatResp:
	case fromLeader && quiet:
		g.sleep()
	case fromLeader:
		g.stir()
	default:
		g.alert()
		g.stir()
	}
	if m.GetType() == raftpb.MsgVote {
		g.clock.campaignIn = 0 // Let that election run.
	}
}

// checkMemory ends a replica that has less than it once told its leader, as when
// its folder is put back from a backup. Raft itself would end the process.
func (g *Group) checkMemory(m *raftpb.Message) {
	if m.GetType() != raftpb.MsgHeartbeat || m.GetTerm() < g.node.BasicStatus().GetTerm() {
		return
	}
	// A heartbeat commits no more than was acknowledged, and only what is stored is acknowledged.
	if last := g.storage.Log().End().Index; m.GetCommit() > last {
		panic(raftlog.Lossf("it ends at entry %d, but once had entry %d; was its folder put back from an old copy?", last, m.GetCommit()))
	}
}

// send passes on a message of Raft's.
func (g *Group) send(m *raftpb.Message, commit uint64) {
	to := m.GetTo()
	if m.GetType() == raftpb.MsgSnap {
		g.host.tasks.Go(func() { g.sendSnapshot(m, commit) })
		return
	}
	bulk := len(m.GetEntries()) > 0
	// An append with no entries must not overtake those before it, or it would be rejected.
	if !g.host.Network.Send(g.envelope(m, commit), m.GetType() == raftpb.MsgApp) && bulk {
		g.post(0, func() { g.node.ReportUnreachable(to) })
	}
}

func (g *Group) envelope(m *raftpb.Message, commit uint64) *peerpb.Envelope {
	data, _ := proto.Marshal(m) // It has no string and no required field.
	return &peerpb.Envelope{Log: g.log, From: g.id, To: m.GetTo(), Message: data, Commit: commit}
}

// nudge tells another replica that this one is awake, and does not lead.
func (g *Group) nudge(to uint64) {
	g.host.Network.Send(&peerpb.Envelope{Log: g.log, From: g.id, To: to}, false)
}

func (g *Group) nudgeVoters() {
	for _, id := range g.Members().GetVoters() {
		if id != g.id {
			g.nudge(id)
		}
	}
}

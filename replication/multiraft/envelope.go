package multiraft

import (
	"cmp"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/replication/peerpb"
)

// envelope encodes a message for sending. The entries' data goes in separate payloads, which share
// the bytes of Raft's entries. That is safe because entries never change.
func (g *Group) envelope(m *raftpb.Message, commit uint64) *peerpb.Envelope {
	e := &peerpb.Envelope{Log: g.log, From: g.id, To: m.GetTo(), Commit: commit, Damaged: g.storage.Damage() != nil}
	bare := make([]*raftpb.Entry, len(m.GetEntries()))
	for i, entry := range m.GetEntries() {
		bare[i] = &raftpb.Entry{Term: entry.Term, Index: entry.Index, Type: entry.Type}
		e.Payloads = append(e.Payloads, entry.GetData())
	}
	m.Entries = bare
	e.Message, _ = proto.Marshal(m) // It has no string and no required field, so it always encodes.
	return e
}

// readMessage decodes an envelope's message and verifies its entries' checksums. A replica that
// stored an entry damaged in transit would count towards a quorum with a copy that it cannot read.
func readMessage(e *peerpb.Envelope) (*raftpb.Message, error) {
	m := new(raftpb.Message)
	if err := proto.Unmarshal(e.GetMessage(), m); err != nil {
		return nil, err
	}
	if len(m.GetEntries()) != len(e.GetPayloads()) {
		return nil, fmt.Errorf("it has %d entries, and data for %d", len(m.GetEntries()), len(e.GetPayloads()))
	}
	for i, entry := range m.GetEntries() {
		entry.Data = e.GetPayloads()[i]
		if m.GetType() != raftpb.MsgApp || entry.GetType() == raftpb.EntryConfChange || len(entry.GetData()) == 0 {
			continue
		}
		if _, rest, err := batch.Next(entry.GetData()); len(rest) > 0 {
			return nil, fmt.Errorf("entry %d: %w", entry.GetIndex(), cmp.Or(err, batch.ErrCorrupt))
		}
	}
	return m, nil
}

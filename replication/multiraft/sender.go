package multiraft

import (
	"cmp"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/raftlog"
)

// A sender addresses and encodes a replica's messages to the group's other replicas. Its fields
// never change, so it needs no lock.
type sender struct {
	log     string
	id      uint64
	storage *raftlog.Storage
	network Network
}

// sendUnquiesce tells another replica that this one is awake and is not the leader. The message
// also says where this replica's log ends.
func (s *sender) sendUnquiesce(to uint64) {
	end := s.storage.Log().End()
	s.network.Send(&peerpb.Envelope{Log: s.log, From: s.id, To: to, End: &stored.Point{Index: end.Index, Term: end.Term}}, false)
}

func (s *sender) sendUnquiesceToVoters() {
	for _, id := range s.storage.Members().GetVoters() {
		if id != s.id {
			s.sendUnquiesce(id)
		}
	}
}

// envelope encodes a message for sending. The entries' data goes in separate payloads, which share
// the bytes of Raft's entries. That is safe because entries never change.
func (s *sender) envelope(m *raftpb.Message, commit uint64) *peerpb.Envelope {
	e := &peerpb.Envelope{Log: s.log, From: s.id, To: m.GetTo(), Commit: commit, Damaged: s.storage.Damage() != nil}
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

package raftlog

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// Storage is one replica's Raft storage. Raft reads it under its group's lock. One goroutine at a
// time, called the writer, may change it.
type Storage struct {
	disk   Disk
	folder partitions.ID
	id     uint64
	state  []byte

	log      atomic.Pointer[partitions.Log]
	members  atomic.Pointer[stored.Membership]
	released atomic.Uint64 // the entries up to here have been applied
	damage   atomic.Pointer[error]
	tail     tail

	// Used only by the writer.
	hard        *raftpb.HardState // its commit index is only a lower bound
	checkpoint  *stored.Checkpoint
	staged      transfer
	stagedBytes int              // of the keys of the staged transfer
	copy        *partitions.Copy // has the frames of the staged transfer, or nil
	commitSaved time.Time        // by NoteApplied
}

var _ raft.Storage = (*Storage)(nil)

// ID returns the replica's Raft id.
func (s *Storage) ID() uint64 { return s.id }

// Name returns the name of the log.
func (s *Storage) Name() string { return stored.Log(s.folder.TopicID, s.folder.Partition) }

// Log returns the log that holds the entries, one batch for each. Installing a snapshot replaces
// that log.
func (s *Storage) Log() *partitions.Log { return s.log.Load() }

// Members returns the latest membership that was applied. The value that it returns is immutable.
func (s *Storage) Members() *stored.Membership { return s.members.Load() }

// Checkpoint returns how far the state machine had got when it last saved its state.
func (s *Storage) Checkpoint() *stored.Checkpoint { return s.checkpoint }

func (s *Storage) key(name string) []byte { return Key(s.folder, name) }

func (s *Storage) folderName() string {
	return fmt.Sprintf("%s-%d", s.folder.Topic, s.folder.Partition)
}

// Note remembers err if it shows damage, and returns it.
func (s *Storage) Note(err error) error {
	if err != nil && Damaged(err) {
		s.damage.CompareAndSwap(nil, new(err))
	}
	return err
}

// Damage returns the first damage that was noted, or nil.
func (s *Storage) Damage() error {
	if err := s.damage.Load(); err != nil {
		return *err
	}
	return nil
}

// SaveCheckpoint atomically stores the state machine's changes and its applied index. Only synced
// entries are applied, so that index is never past the durable log.
func (s *Storage) SaveCheckpoint(o *pebble.WriteOptions, c *stored.Checkpoint, changes ...*stored.Change) error {
	s.checkpoint = c
	return stored.Write(s.disk.DB, o, append(changes, stored.Put(s.key("applied"), c))...)
}

// SaveVote makes the term and vote durable if they changed. It must be called before any entry of
// that term is written.
func (s *Storage) SaveVote(term, vote uint64) error {
	if term == s.hard.GetTerm() && vote == s.hard.GetVote() {
		return nil
	}
	return s.saveHardState(pebble.Sync, &raftpb.HardState{Term: new(term), Vote: new(vote), Commit: s.hard.Commit})
}

// SkipTerms durably raises the term. It takes effect when a Raft node is next made from the storage.
func (s *Storage) SkipTerms(count uint64) error { return s.SaveVote(s.hard.GetTerm()+count, raft.None) }

// SaveCommit syncs the log, and then durably records that the entries up to index are committed. It
// is used before a membership change is written, to record that the previous change is committed.
// It does nothing if the entries have been applied, because applying a membership change has
// already made that change durable.
func (s *Storage) SaveCommit(index uint64) error {
	if index <= s.released.Load() {
		return nil
	}
	if err := s.Flush(); err != nil {
		return err
	}
	return s.saveHardState(pebble.Sync, &raftpb.HardState{Term: s.hard.Term, Vote: s.hard.Vote, Commit: new(index)})
}

func (s *Storage) saveHardState(o *pebble.WriteOptions, hard *raftpb.HardState) error {
	s.hard = hard
	return stored.Write(s.disk.DB, o, stored.Put(s.key("hard"), hard))
}

// CheckSpace calls partitions.Store.CheckSpace.
func (s *Storage) CheckSpace(u partitions.Urgency, bytes int) error {
	return s.disk.Store.CheckSpace(u, bytes)
}

// SaveMembers makes a membership durable, which also records that its entry is committed. It must
// be called before Raft acts on the membership. Otherwise a replica that was the only voter could
// restart believing that it still is.
func (s *Storage) SaveMembers(m *stored.Membership) error {
	if err := stored.Write(s.disk.DB, pebble.Sync, stored.Put(s.key("members"), m)); err != nil {
		return err
	}
	s.members.Store(m)
	return nil
}

// Append writes entries, replacing any that have their indexes. They are
// durable once the log has been synced.
func (s *Storage) Append(entries []*raftpb.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if err := s.DiscardCopy(); err != nil { // A leader has entries that follow on, so no snapshot is needed.
		return err
	}
	log := s.Log()
	if first := entries[0].GetIndex(); first <= log.End().Index {
		if err := log.Truncate(first); err != nil {
			return err
		}
	}
	end := log.End()
	last := batch.Header{BaseOffset: end.Offset, AppendTime: end.Time}
	writes := make([]partitions.Entry, len(entries))
	for i, e := range entries {
		frame := frameOf(e, last)
		last = frame.Header()
		writes[i] = partitions.Entry{Term: e.GetTerm(), Index: e.GetIndex(), Frame: frame}
	}
	s.tail.add(entries)
	return log.Append(writes)
}

// frameOf returns the frame to store for e, where last is the header of the previous entry. Raft's
// own entries become batches with no records, identical on every replica.
func frameOf(e *raftpb.Entry, last batch.Header) batch.Frame {
	var control []byte
	if e.GetType() == raftpb.EntryConfChange {
		control, _ = proto.Marshal(&stored.Control{ConfChange: e.GetData()}) // Bytes always encode.
	} else if len(e.GetData()) > 0 {
		return e.GetData()
	}
	return batch.NewControl(batch.Header{BaseOffset: last.NextOffset(), AppendTime: last.AppendTime}, control)
}

// entryOf is the inverse of frameOf, except that an empty entry keeps its frame.
func entryOf(frame batch.Frame) (*raftpb.Entry, error) {
	h := frame.Header()
	e := &raftpb.Entry{Term: new(h.Term), Index: new(h.Index), Data: frame}
	var control stored.Control
	err := proto.Unmarshal(frame.Control(), &control)
	if change := control.GetConfChange(); change != nil {
		e.Type, e.Data = raftpb.EntryConfChange.Enum(), change
	}
	return e, err
}

// Flush returns once all that was appended is durable, and every earlier Sync has been answered.
func (s *Storage) Flush() error {
	result := make(chan error, 1)
	s.Log().Sync(func(err error) { result <- err })
	return <-result
}

// Release frees the memory of the entries up to index, which have been applied.
func (s *Storage) Release(index uint64) {
	s.released.Store(index)
	s.tail.release(index)
}

// InitialState implements raft.Storage. A membership from a snapshot may be ahead of the log.
func (s *Storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	commit := min(max(s.released.Load(), s.Members().GetIndex(), s.hard.GetCommit()), s.Log().End().Index)
	return &raftpb.HardState{Term: s.hard.Term, Vote: s.hard.Vote, Commit: new(commit)}, confState(s.Members()), nil
}

func confState(m *stored.Membership) *raftpb.ConfState {
	// Clone it, because Raft sorts the slices in place.
	m = proto.CloneOf(m)
	return &raftpb.ConfState{Voters: m.GetVoters(), Learners: m.GetLearners()}
}

// A ReadError is what Raft panics with when an entry cannot be read back.
type ReadError struct{ error }

func (e ReadError) Unwrap() error { return e.error }

func toRaftError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, partitions.ErrTrimmed):
		return raft.ErrCompacted
	}
	return ReadError{err}
}

// Entries implements raft.Storage.
func (s *Storage) Entries(lo, hi, maxSize uint64) ([]*raftpb.Entry, error) {
	maxBytes := int(min(maxSize, batch.MaxFrameSize))
	if entries := s.tail.slice(lo, hi, maxBytes); len(entries) > 0 {
		return entries, nil
	}
	frames, err := s.Log().Entries(lo, hi, maxBytes)
	if s.Note(err) != nil && lo <= s.released.Load() {
		// The entry has been applied here, so Raft is reading it only to send to a follower.
		// ErrCompacted keeps Raft from panicking. The follower has to wait, and this replica keeps
		// voting until it is rebuilt.
		return nil, raft.ErrCompacted
	}
	entries := make([]*raftpb.Entry, len(frames))
	for i := 0; i < len(frames) && err == nil; i++ {
		entries[i], err = entryOf(frames[i])
	}
	return entries, toRaftError(err)
}

// Term implements raft.Storage.
func (s *Storage) Term(index uint64) (uint64, error) {
	term, err := s.Log().Term(index)
	return term, toRaftError(err)
}

// FirstIndex implements raft.Storage.
func (s *Storage) FirstIndex() (uint64, error) { return s.Log().TailStart().Index + 1, nil }

// LastIndex implements raft.Storage.
func (s *Storage) LastIndex() (uint64, error) { return s.Log().End().Index, nil }

// Package raftlog makes a partition's segments Raft's storage, so that there is
// no second copy of the log. Term, vote and membership are kept in Pebble.
package raftlog

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// origin is where every log starts. It is past index 1, so that a replica that
// joins with nothing is always sent a snapshot, and with it the membership.
var origin = partitions.Point{Index: 10, Term: 1}

// Disk is where a broker's logs and their state live.
type Disk struct {
	Store *partitions.Store
	DB    *pebble.DB
}

// Storage is one replica's Raft storage. Raft reads it under its group's lock,
// while one goroutine at a time writes.
type Storage struct {
	// Log holds the entries, one batch each.
	Log *partitions.Log
	// Checkpoint is how far the state machine had got when the storage was opened.
	Checkpoint *stored.Checkpoint

	db   *pebble.DB
	id   partitions.ID
	hard *raftpb.HardState // without a commit index
	conf *raftpb.ConfState
	tail tail
}

var _ raft.Storage = (*Storage)(nil)

// Open opens a replica's storage. If the broker never had the replica, it is
// created with these voters.
func (d Disk) Open(id partitions.ID, voters []uint64) (*Storage, error) {
	s := &Storage{
		db:         d.DB,
		id:         id,
		Checkpoint: &stored.Checkpoint{Index: origin.Index},
		hard:       &raftpb.HardState{Term: new(origin.Term)},
		conf:       &raftpb.ConfState{Voters: voters},
	}
	known, err := stored.Get(d.DB, s.Key("hard"), s.hard)
	if err != nil {
		return nil, err
	}
	s.Log, err = d.Store.Load(id)
	if errors.Is(err, partitions.ErrNotFound) {
		if known {
			return nil, fmt.Errorf("the folder %s-%d is missing; put it back, or delete the topic", id.Topic, id.Partition)
		}
		s.Log, err = d.Store.Create(id, origin)
	}
	if err != nil {
		return nil, err
	}
	if known {
		return s, s.load()
	}
	if s.Log.End() != origin {
		return nil, fmt.Errorf("the folder %s-%d has entries that the broker's state knows nothing of; "+
			"restore the whole data folder from one backup", id.Topic, id.Partition)
	}
	// Nothing is appended before the first election, whose vote syncs this too.
	return s, stored.Write(d.DB, pebble.NoSync, stored.Put(s.Key("hard"), s.hard), stored.Put(s.Key("conf"), s.conf))
}

func (s *Storage) load() error {
	_, confErr := stored.Get(s.db, s.Key("conf"), s.conf)
	_, appliedErr := stored.Get(s.db, s.Key("applied"), s.Checkpoint)
	if err := errors.Join(confErr, appliedErr); err != nil {
		return err
	}
	applied, start, end := s.Checkpoint.GetIndex(), s.Log.Start(), s.Log.End()
	if applied < start.Index || applied > end.Index || end.Term > s.hard.GetTerm() {
		return fmt.Errorf("the folder %s-%d (entries %d to %d) does not match the broker's state (entry %d); "+
			"restore the whole data folder from one backup", s.id.Topic, s.id.Partition, start.Index, end.Index, applied)
	}
	return nil
}

// Remove deletes a replica's state and then its files. A crash in between
// leaves a folder for the next start to find.
func (d Disk) Remove(id partitions.ID) error {
	lower, upper := stored.Under(key(id))
	if err := d.DB.DeleteRange(lower, upper, pebble.Sync); err != nil {
		return err
	}
	return d.Store.Remove(id)
}

// Key returns one of the replica's own keys in Pebble.
func (s *Storage) Key(parts ...string) []byte { return key(s.id, parts...) }

func key(id partitions.ID, parts ...string) []byte {
	return stored.Key(append([]string{"raft", id.TopicID, strconv.Itoa(int(id.Partition))}, parts...)...)
}

// SaveCheckpoint stores the state machine's changes together with how far it
// has got. Only synced entries are applied, so that is never past the log.
func (s *Storage) SaveCheckpoint(o *pebble.WriteOptions, c *stored.Checkpoint, changes ...*stored.Change) error {
	return stored.Write(s.db, o, append(changes, stored.Put(s.Key("applied"), c))...)
}

// SaveVote makes the term and vote durable if they changed. It must come
// before any entry of that term is written.
func (s *Storage) SaveVote(term, vote uint64) error {
	if term == s.hard.GetTerm() && vote == s.hard.GetVote() {
		return nil
	}
	s.hard = &raftpb.HardState{Term: new(term), Vote: new(vote)}
	return stored.Write(s.db, pebble.Sync, stored.Put(s.Key("hard"), s.hard))
}

// Append writes entries, replacing any that have their indexes. They are
// durable once the log has been synced.
func (s *Storage) Append(entries []*raftpb.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if first := entries[0].GetIndex(); first <= s.Log.End().Index {
		if err := s.Log.Truncate(first); err != nil {
			return err
		}
	}
	end := s.Log.End()
	last := batch.Header{BaseOffset: end.Offset, AppendTime: end.Time}
	writes := make([]partitions.Entry, len(entries))
	for i, e := range entries {
		frame := batch.Frame(e.GetData())
		if len(frame) == 0 { // A new leader's first entry.
			frame = batch.NewControl(batch.Header{BaseOffset: last.NextOffset(), AppendTime: last.AppendTime}, nil)
		}
		last = frame.Header()
		writes[i] = partitions.Entry{Term: e.GetTerm(), Index: e.GetIndex(), Frame: frame}
	}
	s.tail.add(entries)
	return s.Log.Append(writes)
}

// Release frees the memory of the entries up to index, which have been applied.
func (s *Storage) Release(index uint64) { s.tail.release(index) }

// InitialState implements raft.Storage. What was applied is all that is known to be committed.
func (s *Storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	return &raftpb.HardState{Term: s.hard.Term, Vote: s.hard.Vote, Commit: new(s.Checkpoint.GetIndex())}, s.conf, nil
}

// A ReadError is what Raft panics with when an entry cannot be read back.
type ReadError struct{ error }

func (e ReadError) Unwrap() error { return e.error }

func forRaft(err error) error {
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
	frames, err := s.Log.Entries(lo, hi, maxBytes)
	if err != nil {
		return nil, forRaft(err)
	}
	entries := make([]*raftpb.Entry, len(frames))
	for i, frame := range frames {
		h := frame.Header()
		entries[i] = &raftpb.Entry{Term: new(h.Term), Index: new(h.Index), Data: frame}
	}
	return entries, nil
}

// Term implements raft.Storage.
func (s *Storage) Term(index uint64) (uint64, error) {
	term, err := s.Log.Term(index)
	return term, forRaft(err)
}

// FirstIndex implements raft.Storage.
func (s *Storage) FirstIndex() (uint64, error) { return s.Log.Start().Index + 1, nil }

// LastIndex implements raft.Storage.
func (s *Storage) LastIndex() (uint64, error) { return s.Log.End().Index, nil }

// Snapshot implements raft.Storage. Raft asks for one only on behalf of a
// follower, and a lone voter has none.
func (s *Storage) Snapshot() (*raftpb.Snapshot, error) {
	return nil, raft.ErrSnapshotTemporarilyUnavailable
}

package raftlog

import (
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3/raftpb"
)

// Raft never replaces a committed entry, unless a voter has lost entries that it acknowledged and
// no peer could detect that. This file detects the resulting conflict, and preserves the entries.

// commitSaveInterval is how often NoteApplied saves the commit index.
const commitSaveInterval = time.Second

// NoteApplied saves index as the commit index, so that CheckAppend knows it after a restart. It
// saves at most once per commitSaveInterval, without a sync, and not at all for a sole voter. Only
// the writer may call it.
func (s *Storage) NoteApplied(index uint64) error {
	if len(s.Members().GetVoters()) < 2 || time.Since(s.commitSaved) < commitSaveInterval {
		return nil
	}
	s.commitSaved = time.Now()
	return s.saveHardState(pebble.NoSync, &raftpb.HardState{Term: s.hard.Term, Vote: s.hard.Vote, Commit: new(max(index, s.hard.GetCommit()))})
}

// A ConflictError means that a leader's log differs from entries that this replica knows were committed.
type ConflictError struct{ index uint64 }

func (e ConflictError) Error() string {
	return fmt.Sprintf("its leader lacks entry %d, which was committed", e.index)
}

// CheckAppend returns a ConflictError if a leader's request to append contradicts a committed
// entry. Only the writer may call it.
func (s *Storage) CheckAppend(m *raftpb.Message) error {
	committed := max(s.released.Load(), s.hard.GetCommit())
	if m.GetIndex() >= committed {
		return nil
	}
	conflicts := func(index, leadersTerm uint64) bool {
		term, err := s.Log().Term(index) // It fails for an entry that was trimmed, which cannot be compared.
		return index <= committed && err == nil && term != leadersTerm
	}
	if conflicts(m.GetIndex(), m.GetLogTerm()) {
		return ConflictError{m.GetIndex()}
	}
	for _, e := range m.GetEntries() {
		if conflicts(e.GetIndex(), e.GetTerm()) {
			return ConflictError{e.GetIndex()}
		}
	}
	return nil
}

// SetAside moves the log out of use after a conflict, so that rebuilding the replica
// does not delete it. It returns the error that the replica ends with.
func (s *Storage) SetAside(conflict ConflictError) error {
	const loss = "ACKNOWLEDGED DATA IS MISSING FROM THE CLUSTER, as when a broker has run on an old copy of its data folder"
	kept, err := s.disk.Store.SetAside(s.folder)
	if err != nil { // This is not a LossError, so the replica is not rebuilt and its files stay.
		return fmt.Errorf("%w: %s; copy the folder %s, which could not be moved: %w", conflict, loss, s.folderName(), err)
	}
	return Lossf("%w: %s; this replica's entries are kept in %s", conflict, loss, kept)
}

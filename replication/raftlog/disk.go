// Package raftlog implements Raft's storage on a partition's segments, so that there is no second
// copy of the log.
//
// It owns a replica's keys in Pebble (term, vote, membership and checkpoint), the making and
// installing of snapshots, and the check that these agree with the segments. It calls partitions
// and Pebble. It has no Raft node, no goroutine and no network.
package raftlog

import (
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/wall"
	"github.com/arusmq/arus/partitions"
)

// origin is where a founding replica's log starts. It is past index 1, so that a replica that joins
// with an empty log is always sent a snapshot, which carries the membership.
var origin = partitions.Point{Index: 10, Term: 1}

// Disk is where a broker's logs and their state live.
type Disk struct {
	Store *partitions.Store
	DB    *pebble.DB
	Clock wall.Clock // gives the append times of new batches
	// DelayStart gives the time that a scheduled record's delay counts from, unless the brokers' clocks disagree. If it is
	// nil, Clock does.
	DelayStart func() (_ time.Time, known bool)
}

// A Spec says which replica to open.
type Spec struct {
	Folder partitions.ID
	// ID is the replica's Raft id.
	ID uint64
	// Placement names the log's founders, who are its first voters. If the replica is new, a
	// founder starts with that membership, and any other replica starts empty.
	Placement *stored.Placement
	// State is the prefix of the state machine's keys, which snapshots carry.
	State []byte
}

// Key returns one of a replica's own keys in Pebble.
func Key(folder partitions.ID, parts ...string) []byte {
	return stored.Key(append([]string{"raft", stored.Log(folder.TopicID, folder.Partition)}, parts...)...)
}

// A LossError means that a replica has lost entries or state that it had acknowledged.
type LossError struct{ error }

// Damaged reports whether err shows that a replica should be rebuilt from its peers.
func Damaged(err error) bool {
	return errors.As(err, new(*partitions.DamageError)) || errors.As(err, new(LossError))
}

// Lossf returns a LossError.
func Lossf(format string, args ...any) error { return LossError{fmt.Errorf(format, args...)} }

// Holder returns the Raft id of this broker's replica of a log, or 0 if it has none.
func (d Disk) Holder(folder partitions.ID) (uint64, error) {
	var replica stored.Replica
	_, err := stored.Get(d.DB, Key(folder, "replica"), &replica)
	return replica.GetId(), err
}

// Open opens a replica's storage, or creates it.
func (d Disk) Open(spec Spec) (*Storage, error) {
	s := &Storage{
		disk: d, folder: spec.Folder, id: spec.ID, state: spec.State,
		checkpoint: new(stored.Checkpoint), hard: new(raftpb.HardState),
	}
	var replica stored.Replica
	known, err := stored.Get(d.DB, s.key("replica"), &replica)
	switch {
	case err != nil:
	case !known:
		err = s.create(spec.Placement)
	case replica.GetRestarting() != nil:
		if err = s.finishInstall(&replica); err == nil {
			err = s.load()
		}
	default:
		err = errors.Join(d.Store.DiscardCopy(spec.Folder), s.load())
	}
	s.released.Store(s.checkpoint.GetIndex())
	return s, err
}

func (s *Storage) create(placement *stored.Placement) error {
	var start partitions.Point
	var term uint64
	members := new(stored.Membership)
	if founders := (&stored.Membership{Voters: placement.GetFounders()}); founders.Votes(s.id) {
		start, members = origin, founders
		term = max(origin.Term, placement.GetFoundingTerm())
		members.Version = stored.SerialOf(s.id)
	}
	log, err := s.disk.Store.Create(s.folder, start)
	if errors.Is(err, partitions.ErrExists) {
		log, err = s.disk.Store.Load(s.folder)
	}
	if err != nil {
		return err
	}
	if log.End() != start {
		return Lossf("the folder %s has entries that the broker's state knows nothing of; "+
			"restore the whole data folder from one backup", s.folderName())
	}
	s.log.Store(log)
	s.members.Store(members)
	s.hard.Term, s.checkpoint.Index = new(term), start.Index
	// No sync is needed yet. The replica acknowledges nothing before its first vote, and saving
	// that vote syncs these keys too.
	return stored.Write(s.disk.DB, pebble.NoSync,
		stored.Put(s.key("replica"), &stored.Replica{Id: s.id}), stored.Put(s.key("hard"), s.hard),
		stored.Put(s.key("members"), members), stored.Put(s.key("applied"), s.checkpoint))
}

func (s *Storage) load() error {
	log, err := s.disk.Store.Load(s.folder)
	if errors.Is(err, partitions.ErrNotFound) {
		return Lossf("the folder %s is missing; put it back, or delete the topic", s.folderName())
	} else if err != nil {
		return err
	}
	members := new(stored.Membership)
	_, hardErr := stored.Get(s.disk.DB, s.key("hard"), s.hard)
	_, membersErr := stored.Get(s.disk.DB, s.key("members"), members)
	_, appliedErr := stored.Get(s.disk.DB, s.key("applied"), s.checkpoint)
	if err := errors.Join(hardErr, membersErr, appliedErr); err != nil {
		return err
	}
	s.log.Store(log)
	s.members.Store(members)
	applied, start, end := s.checkpoint.GetIndex(), log.TailStart(), log.End()
	if applied < start.Index || applied > end.Index || end.Term > s.hard.GetTerm() {
		return Lossf("the folder %s (entries %d to %d) does not match the broker's state (entry %d); "+
			"restore the whole data folder from one backup", s.folderName(), start.Index, end.Index, applied)
	}
	return nil
}

// Remove deletes a replica's files and then its state. A crash in between leaves a replica that
// fails to open, so it is never mistaken for a new one.
func (d Disk) Remove(folder partitions.ID) error {
	if err := errors.Join(d.Store.DiscardCopy(folder), d.Store.Remove(folder)); err != nil {
		return err
	}
	return stored.Replace(d.DB, pebble.Sync, Key(folder))
}

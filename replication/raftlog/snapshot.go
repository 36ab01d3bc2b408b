package raftlog

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// Snapshot implements raft.Storage. Raft asks under its lock, so it gets only a
// placeholder; Capture makes what is sent.
func (s *Storage) Snapshot() (*raftpb.Snapshot, error) { return s.describe(s.Log().Start()), nil }

// describe gives the members as they are now, and not as they were at start: a
// replica refuses a snapshot that it is not in.
func (s *Storage) describe(start partitions.Point) *raftpb.Snapshot {
	return &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{
		Index: new(start.Index), Term: new(start.Term), ConfState: confState(s.Members()),
	}}
}

// A Capture is a snapshot whose keys have yet to be read. Making one is quick,
// and the slow part, Encode, does not hold up the replica.
type Capture struct {
	snapshot *raftpb.Snapshot
	content  *stored.Snapshot
	state    *pebble.Snapshot
	prefix   []byte
}

// Capture fixes a snapshot that stands for the entries up to start, with the state
// machine's keys as they are in Pebble. It is the writer's to call.
func (s *Storage) Capture(start partitions.Point, c *stored.Checkpoint) *Capture {
	return &Capture{
		snapshot: s.describe(start),
		content: &stored.Snapshot{
			Start:      &stored.Point{Index: start.Index, Term: start.Term, Offset: start.Offset, TimeMs: start.Time},
			Members:    s.Members(),
			Checkpoint: c,
		},
		state:  s.disk.DB.NewSnapshot(),
		prefix: s.state,
	}
}

// Encode reads the keys and returns the snapshot. Call either it or Discard, once, before Pebble is closed.
func (c *Capture) Encode() (snapshot *raftpb.Snapshot, err error) {
	defer c.Discard()
	if !c.content.GetStaged() {
		c.content.State, err = stored.Dump(c.state, c.prefix)
		if err != nil {
			return nil, err
		}
	}
	c.snapshot.Data, err = proto.Marshal(c.content)
	return c.snapshot, err
}

// Discard gives up a capture.
func (c *Capture) Discard() { _ = c.state.Close() }

// Install replaces the log and the state machine's keys with a snapshot. Pebble
// goes first, with a note that has Open finish the job after a crash.
func (s *Storage) Install(snapshot *raftpb.Snapshot) error {
	content, err := s.contentOf(snapshot)
	if err != nil {
		return fmt.Errorf("the leader's snapshot cannot be used: %w", err)
	}
	if err := s.Flush(); err != nil { // No sync may be left waiting on the old log.
		return err
	}
	restarting := &stored.Replica{Id: s.id, Restarting: content.GetStart(), Staged: content.GetStaged()}
	changes := slices.Concat(content.GetState(), []*stored.Change{
		stored.Put(s.key("applied"), content.GetCheckpoint()),
		stored.Put(s.key("members"), content.GetMembers()),
		stored.Put(s.key("replica"), restarting),
	})
	if err := stored.Replace(s.disk.DB, pebble.Sync, s.state, changes...); err != nil {
		return err
	}
	s.checkpoint = content.GetCheckpoint()
	s.members.Store(content.GetMembers())
	s.tail.clear()
	s.released.Store(content.GetStart().GetIndex())
	return s.finishInstall(restarting)
}

// contentOf decodes a snapshot, which must agree with what Raft was told and hold only this replica's keys.
func (s *Storage) contentOf(snapshot *raftpb.Snapshot) (*stored.Snapshot, error) {
	content, told := new(stored.Snapshot), snapshot.GetMetadata()
	if err := proto.Unmarshal(snapshot.GetData(), content); err != nil {
		return nil, err
	}
	if start := content.GetStart(); start.GetIndex() != told.GetIndex() || start.GetTerm() != told.GetTerm() ||
		start.GetOffset() < 0 || content.GetCheckpoint().GetIndex() != told.GetIndex() {
		return nil, fmt.Errorf("its content is not that of entry %d", told.GetIndex())
	}
	own := stored.Key(string(s.state), "")
	for _, change := range content.GetState() {
		if !bytes.HasPrefix(change.GetKey(), own) {
			return nil, fmt.Errorf("its key %.64q is not this log's", change.GetKey())
		}
	}
	return content, nil
}

// finishInstall does the part of Install that is done again after a crash.
func (s *Storage) finishInstall(replica *stored.Replica) error {
	if replica.GetStaged() {
		if err := s.copyStaged(); err != nil {
			return err
		}
	}
	start := replica.GetRestarting()
	if err := s.disk.Store.Remove(s.folder); err != nil {
		return err
	}
	log, err := s.disk.Store.Create(s.folder, partitions.Point{
		Index: start.GetIndex(), Term: start.GetTerm(), Offset: start.GetOffset(), Time: start.GetTimeMs(),
	})
	if err != nil {
		return err
	}
	s.log.Store(log)
	s.damage.Store(nil)
	s.staged = transfer{}
	return stored.Replace(s.disk.DB, pebble.Sync, s.key("staged"), stored.Put(s.key("replica"), &stored.Replica{Id: s.id}))
}

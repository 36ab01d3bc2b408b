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

// Snapshot implements raft.Storage. Raft calls it under the group's lock, so it returns only a
// placeholder. Capture makes the snapshot that is sent.
func (s *Storage) Snapshot() (*raftpb.Snapshot, error) { return s.describe(s.Log().TailStart()), nil }

// describe returns a snapshot's metadata. The metadata has the current membership, and not the one
// as of start, because a replica refuses a snapshot in which it is not a member.
func (s *Storage) describe(start partitions.Point) *raftpb.Snapshot {
	return &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{
		Index: new(start.Index), Term: new(start.Term), ConfState: confState(s.Members()),
	}}
}

// A Capture is a snapshot whose keys have yet to be read. Making one is quick. Encode is the slow
// part, and does not block the replica.
type Capture struct {
	snapshot *raftpb.Snapshot
	content  *stored.Snapshot
	state    *pebble.Snapshot
	prefix   []byte
	history  *partitions.History // nil unless the state machine has added one
	note     func(error) error   // Storage.Note
}

// Capture begins a snapshot that replaces the entries up to start. It has the state machine's keys
// as they are in Pebble now. Only the writer may call it.
func (s *Storage) Capture(start partitions.Point, c *stored.Checkpoint) *Capture {
	return &Capture{
		snapshot: s.describe(start),
		content: &stored.Snapshot{
			Start:      toStored(start),
			Members:    s.Members(),
			Checkpoint: c,
		},
		state:  s.disk.DB.NewSnapshot(),
		prefix: s.state,
		note:   s.Note,
	}
}

// Encode reads the keys and returns the snapshot. Call either Encode or Discard, once, before
// Pebble is closed.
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

// Discard releases a capture that will not be encoded.
func (c *Capture) Discard() { _ = c.state.Close() }

// Install replaces the log and the state machine's keys with a snapshot. It writes to Pebble first,
// with a marker that makes Open finish the installation after a crash.
func (s *Storage) Install(snapshot *raftpb.Snapshot) error {
	content, err := s.contentOf(snapshot)
	if err != nil {
		return fmt.Errorf("the leader's snapshot cannot be used: %w", err)
	}
	if err := s.Flush(); err != nil { // No sync may be left waiting on the old log.
		return err
	}
	// The snapshot counts its erasures as done here too, and the journal may have copies of their records.
	if content.GetCheckpoint().GetLastErasure() != nil {
		if err := s.disk.Store.WipeJournal(); err != nil {
			return err
		}
	}
	if content.GetCopied() {
		err = s.finishCopy(content.GetStart())
	} else {
		err = s.DiscardCopy()
	}
	if err != nil {
		return err
	}
	restarting := &stored.Replica{Id: s.id, Restarting: content.GetStart(), Staged: content.GetStaged(), Copied: content.GetCopied()}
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

// contentOf decodes a snapshot. It checks that the content agrees with the metadata that Raft saw,
// and has only this replica's keys.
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

// finishInstall is the second half of Install. Open repeats it after a crash.
func (s *Storage) finishInstall(replica *stored.Replica) error {
	if replica.GetStaged() {
		if err := s.copyStaged(); err != nil {
			return err
		}
	}
	log, err := s.replaceLog(replica)
	if err != nil {
		return err
	}
	s.log.Store(log)
	s.damage.Store(nil)
	s.staged = transfer{}
	return stored.Replace(s.disk.DB, pebble.Sync, s.key("staged"), stored.Put(s.key("replica"), &stored.Replica{Id: s.id}))
}

func (s *Storage) replaceLog(replica *stored.Replica) (*partitions.Log, error) {
	if replica.GetCopied() {
		return s.disk.Store.AdoptCopy(s.folder)
	}
	if err := s.disk.Store.Remove(s.folder); err != nil {
		return nil, err
	}
	return s.disk.Store.Create(s.folder, fromStored(replica.GetRestarting()))
}

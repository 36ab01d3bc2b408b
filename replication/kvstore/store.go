// Package kvstore is a replicated key-value store: a range of Pebble's keys that a Raft group keeps
// the same on every broker. The catalog is one such store, and the consumer groups' state is
// another.
//
// It owns the encoding of changes as log entries, their application to Pebble, and the compaction
// of the log. What the keys mean is up to an Owner, which decides on changes while its broker
// leads. The package calls multiraft, raftlog and the Owner.
package kvstore

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/raftlog"
)

const (
	segmentBytes = 8 << 20
	// keptBytes is how much of the log compaction keeps. The effect of older entries is in Pebble.
	keptBytes = 8 << 20
	// entryBytes is the size at which a large set of changes is split into several entries.
	entryBytes = 1 << 20
	// maxPendingBytes is the limit of CheckRoom. It is far enough below Raft's limit on uncommitted
	// bytes that one more commit cannot reach Raft's limit.
	maxPendingBytes = 64 << 20
)

// An Owner is a state machine that some of a store's keys belong to. Its methods are called one at a
// time. A store's owners lead together, and are told of each other's changes too.
type Owner interface {
	// Applied reports changes that have just been written to Pebble.
	Applied(changes []*stored.Change) error
	// Restored is called after a snapshot has replaced all of the keys.
	Restored() error
	// Lead is called once this broker leads and Pebble is up to date. It is allowed to take a long
	// time, for example to load all of the keys. The broker stays the leader meanwhile.
	Lead(Term) error
	// Follow is called when this broker stops leading.
	Follow()
}

// A Store is this broker's replica of a key-value store.
type Store struct {
	*multiraft.Group
	disk    raftlog.Disk
	storage *raftlog.Storage
	prefix  []byte
	owners  []Owner
	// loading is held while the owners' Lead runs, in a goroutine of its own.
	loading sync.Mutex

	committing           sync.Mutex
	nextOffset, lastTime int64  // the offset and the earliest time of the leader's next entry
	failedTerm           uint64 // the latest term in which a Commit failed

	pendingBytes atomic.Int64 // proposed, and neither applied nor failed

	purgeKey, purgedKey []byte // of the latest purge that was asked for, and of the latest that is done here
	purgeAsked          chan struct{}
	purged              atomic.Pointer[stored.Purge]

	// Used only by Apply.
	partial     []*stored.Change // of entries whose last part is yet to come
	partialTerm uint64
}

// A Spec says which store to open.
type Spec struct {
	Log string
	// Prefix is the first part of each of the store's keys.
	Prefix string
	Owners []Owner
}

// Open opens the broker's replica of a store, or creates it. Nothing is applied until it is
// started.
func Open(host *multiraft.Host, disk raftlog.Disk, spec Spec, identity *stored.Identity) (*Store, error) {
	founding := new(stored.Placement)
	for _, b := range identity.GetFounders() {
		founding.Founders = append(founding.Founders, b.GetRaftId())
	}
	folder, _ := stored.SplitLog(spec.Log)
	id, prefix := partitions.ID{Topic: folder, TopicID: folder}, stored.Key(spec.Prefix)
	storage, err := disk.Open(raftlog.Spec{Folder: id, ID: identity.GetRaftId(), Placement: founding, State: prefix})
	if err != nil {
		return nil, err
	}
	storage.Log().SetRollLimits(segmentBytes, 0)
	s := &Store{disk: disk, storage: storage, prefix: prefix, owners: spec.Owners}
	s.purgeKey, s.purgedKey, s.purgeAsked = stored.Key(spec.Prefix, stored.PurgeName), raftlog.Key(id, "purged"), make(chan struct{}, 1)
	s.signalPurge()
	// The group is sticky, which means that it keeps its current leader. The leader of the consumer
	// groups' store is their coordinator, and moving it interrupts every member of every consumer
	// group.
	s.Group = host.NewGroup(multiraft.Config{
		Name: "the log of the " + strings.TrimPrefix(folder, "@"), Storage: storage, Machine: (*machine)(s), Sticky: true, Essential: true,
		CopyUrgency: partitions.Reclaiming, // Any entry may be a deletion that frees space, or may precede one.
	})
	return s, nil
}

// Loading reports whether the owner's Lead is still running, so that the owner cannot decide on
// changes yet.
func (s *Store) Loading() bool {
	if !s.loading.TryLock() {
		return true
	}
	s.loading.Unlock()
	return false
}

// A Term is one Raft term in which this broker leads a store.
type Term struct {
	*Store
	Number uint64
}

// CheckRoom fails while too many proposed bytes have yet to be applied. An owner that does not wait
// for each commit must call CheckRoom before deciding on changes, because a refused Commit would
// end its term.
func (s *Store) CheckRoom() error {
	if s.pendingBytes.Load() > maxPendingBytes {
		return errs.Unavailable.New("the broker's disk is not keeping up; try again")
	}
	return nil
}

// Commit replicates changes atomically, and then calls done as multiraft.Group.Propose does. With
// no changes, it only waits for the earlier commits. An error ends the
// term, and the owner must decide nothing more in it.
func (t Term) Commit(changes []*stored.Change, done func(error)) error {
	t.committing.Lock()
	defer t.committing.Unlock()
	if t.Number <= t.failedTerm { // Another owner's entry must not complete a set of changes that was cut short.
		return t.NotLeader()
	}
	err := t.commit(t.Number, changes, done)
	if err != nil {
		t.failedTerm = t.Number
		t.StepDown(t.Number)
	}
	return err
}

func (s *Store) commit(term uint64, changes []*stored.Change, done func(error)) error {
	if len(changes) == 0 {
		return s.Propose(term, nil, done)
	}
	for {
		n := 0
		for size := 0; n < len(changes) && size < entryBytes; n++ {
			size += len(changes[n].GetKey()) + len(changes[n].GetValue())
		}
		if n == len(changes) {
			return s.propose(term, &stored.Changes{Changes: changes}, done)
		}
		if err := s.propose(term, &stored.Changes{Changes: changes[:n], More: true}, func(error) {}); err != nil {
			return err
		}
		changes = changes[n:]
	}
}

func (s *Store) propose(term uint64, entry *stored.Changes, done func(error)) error {
	value, err := proto.Marshal(entry)
	if err != nil {
		return err
	}
	h := batch.Header{BaseOffset: s.nextOffset, AppendTime: max(s.lastTime, time.Now().UnixMilli())}
	size := int64(len(value))
	err = s.Propose(term, batch.New(h, batch.Record{Value: value}), func(err error) {
		s.pendingBytes.Add(-size)
		done(err)
	})
	if err != nil {
		return err
	}
	s.pendingBytes.Add(size)
	s.nextOffset, s.lastTime = h.BaseOffset+1, h.AppendTime
	return nil
}

// machine is a Store as a multiraft.StateMachine.
type machine Store

func (m *machine) Apply(entries []partitions.Entry) error {
	var changes []*stored.Change
	var through uint64 // the last entry that completes a set of changes
	for _, e := range entries {
		if e.Term != m.partialTerm {
			m.partial, m.partialTerm = nil, e.Term
		}
		if len(e.Frame) == 0 && m.partial != nil { // A membership change came between two parts of a split set of changes.
			continue
		}
		entry, err := decode(e.Frame)
		if err != nil {
			return fmt.Errorf("entry %d: %w", e.Index, err)
		}
		m.partial = append(m.partial, entry.GetChanges()...)
		if !entry.GetMore() {
			changes, m.partial, through = append(changes, m.partial...), nil, e.Index
		}
	}
	if through == 0 {
		return nil
	}
	if err := m.save(through, changes); err != nil {
		return err
	}
	if len(changes) == 0 { // Raft's own entries must not wait for an owner that is loading.
		return nil
	}
	if slices.ContainsFunc(changes, func(c *stored.Change) bool { return bytes.Equal(c.GetKey(), m.purgeKey) }) {
		(*Store)(m).signalPurge()
	}
	m.loading.Lock()
	defer m.loading.Unlock()
	return m.eachOwner(func(o Owner) error { return o.Applied(changes) })
}

func (m *machine) eachOwner(call func(Owner) error) error {
	for _, o := range m.owners {
		if err := call(o); err != nil {
			return err
		}
	}
	return nil
}

func decode(frame batch.Frame) (*stored.Changes, error) {
	entry := new(stored.Changes)
	if len(frame) == 0 {
		return entry, nil
	}
	plain, err := frame.Plain()
	for record := range batch.Records(plain) {
		err = proto.Unmarshal(record.Decode().Value, entry)
	}
	return entry, err
}

// save writes changes to Pebble. The log already makes them durable, so Pebble is synced only
// before part of the log is deleted.
func (m *machine) save(index uint64, changes []*stored.Change) error {
	log, checkpoint := m.storage.Log(), &stored.Checkpoint{Index: index}
	if log.Size() < keptBytes+2*segmentBytes {
		return m.storage.SaveCheckpoint(pebble.NoSync, checkpoint, changes...)
	}
	if err := m.storage.SaveCheckpoint(pebble.Sync, checkpoint, changes...); err != nil {
		return err
	}
	return log.Trim(log.Expired(0, keptBytes), index)
}

// Snapshot captures the keys as they are now. They hold the effect of every applied entry.
func (m *machine) Snapshot() (*raftlog.Capture, error) {
	log, checkpoint := m.storage.Log(), m.storage.Checkpoint()
	start := log.Start()
	if index := checkpoint.GetIndex(); index > start.Index {
		frames, err := log.Entries(index, index+1, 1)
		if err != nil {
			return nil, err
		}
		h := frames[0].Header()
		start = partitions.Point{Index: index, Term: h.Term, Offset: h.NextOffset(), Time: h.AppendTime}
	}
	return m.storage.Capture(start, checkpoint), nil
}

func (m *machine) Restore() error {
	m.storage.Log().SetRollLimits(segmentBytes, 0)
	m.partial = nil
	(*Store)(m).signalPurge()
	return m.eachOwner(Owner.Restored)
}

func (m *machine) Lead(term uint64) error {
	end := m.storage.Log().End()
	m.committing.Lock()
	m.nextOffset, m.lastTime = end.Offset, end.Time
	m.committing.Unlock()
	m.loading.Lock()
	go func() {
		defer m.loading.Unlock()
		if err := m.eachOwner(func(o Owner) error { return o.Lead(Term{(*Store)(m), term}) }); err != nil {
			m.Fail(err)
		}
	}()
	return nil
}

func (m *machine) Follow() {
	m.loading.Lock()
	defer m.loading.Unlock()
	for _, o := range m.owners {
		o.Follow()
	}
}

package multiraft_test

import (
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/kvstore"
	"github.com/arusmq/arus/replication/multiraft"
)

// A kvOwner is the owner of a key-value store.
type kvOwner struct {
	term              atomic.Pointer[kvstore.Term]
	changes, restores atomic.Int64
	loadTime          atomic.Int64 // how long Lead takes, in nanoseconds
}

func (k *kvOwner) Applied(changes []*stored.Change) error {
	k.changes.Add(int64(len(changes)))
	return nil
}
func (k *kvOwner) Restored() error { k.restores.Add(1); return nil }
func (k *kvOwner) Follow()         { k.term.Store(nil) }

func (k *kvOwner) Lead(term kvstore.Term) error {
	time.Sleep(time.Duration(k.loadTime.Load()))
	k.term.Store(&term)
	return nil
}

func (b *broker) openKVStore() {
	b.rig.Helper()
	identity := &stored.Identity{RaftId: b.id}
	for _, id := range b.rig.placement.GetFounders() {
		identity.Founders = append(identity.Founders, &stored.Broker{RaftId: id})
	}
	b.kvOwner = new(kvOwner)
	l, err := kvstore.Open(b.host, b.storage, kvstore.Spec{Log: "@store/0", Prefix: "store", Owners: []kvstore.Owner{b.kvOwner}}, identity)
	b.rig.check(err)
	b.group = l.Group
	b.rig.check(l.Start(b.rig.placement))
}

// set commits a key's value; an empty one deletes it.
func (b *broker) set(key, value string) {
	b.rig.Helper()
	change := stored.Delete(stored.Key("store", key))
	if value != "" {
		change.Value = []byte(value)
	}
	b.commit(change)
}

func (b *broker) commit(change *stored.Change) {
	b.rig.Helper()
	b.rig.check(multiraft.Wait(b.rig.Context(), func(done func(error)) error {
		return b.kvOwner.term.Load().Commit([]*stored.Change{change}, done)
	}))
}

// compact fills the log until it shrinks. The filler is in a field that nothing
// reads, since Pebble is slow to take so much under the race detector.
func (b *broker) compact() {
	b.rig.Helper()
	filler := stored.Delete(stored.Key("store", "filler"))
	filler.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), make([]byte, 1<<20)))
	for size := int64(0); b.group.Status().GetBytes() >= size; b.rig.forget() {
		size = b.group.Status().GetBytes()
		b.rig.expect(size < 64<<20, "the log is never compacted")
		b.commit(filler)
	}
}

func (r *rig) expectKeys(want map[string]string, brokers ...*broker) {
	r.Helper()
	r.pass(aWhile)
	for _, b := range brokers {
		got := map[string]string{}
		r.check(stored.Scan(b.storage.DB, stored.Key("store"), func(parts []string, value []byte) error {
			got[parts[0]] = string(value)
			return nil
		}))
		r.expect(maps.Equal(got, want), "broker %d has %.20v, not %v", b.node, got, want)
	}
}

func TestAKVStoreThatMissedWhatWasCompactedGetsTheKeysAsTheyAre(t *testing.T) {
	script(t, 3, func(r *rig) {
		r.open = (*broker).openKVStore
		r.start(r.b1, r.b2, r.b3)
		r.awaitLeader(r.b1).set("deleted", "old")
		r.b1.set("changed", "old")
		r.expectKeys(map[string]string{"deleted": "old", "changed": "old"}, r.b3)

		r.stop(r.b3)
		r.b1.set("deleted", "")
		r.b1.set("added", "new")
		r.b1.compact()
		r.b1.set("changed", "new")
		r.drop(to(r.b3), entriesAfterASnapshot()) // It must stand on its own.
		r.start(r.b3)
		want := map[string]string{"added": "new", "changed": "new"}
		r.expectKeys(want, r.b3)
		r.expect(len(r.sent(kind(raftpb.MsgSnap))) == 1 && r.b3.kvOwner.restores.Load() == 1, "it did not restore one snapshot")

		r.cutPower(r.b3)
		r.heal()
		r.start(r.b3)
		r.stop(r.b1)
		r.awaitLeader(r.b2, r.b3).set("later", "new")
		want["later"] = "new"
		r.expectKeys(want, r.b2, r.b3)
	})
}

func TestHalfOfALargeCommitIsDroppedWithItsLeader(t *testing.T) {
	script(t, 3, func(r *rig) {
		r.open = (*broker).openKVStore
		r.start(r.b1, r.b2, r.b3)
		end := r.awaitLeader(r.b1).lastIndex()
		r.drop(from(r.b1), withEntries, func(m message) bool { return m.GetIndex() > end })
		r.check(r.b1.kvOwner.term.Load().Commit([]*stored.Change{
			{Key: stored.Key("store", "first"), Value: make([]byte, 1<<20)}, {Key: stored.Key("store", "second"), Value: []byte("2")},
		}, func(error) {}))
		r.await("the first half is committed", func() bool { return r.b2.group.Applied() == end+1 })

		r.stop(r.b1)
		r.awaitLeader(r.b2, r.b3).set("later", "3")
		r.expectKeys(map[string]string{"later": "3"}, r.b2, r.b3)
	})
}

func TestAChangeOfMembersDoesNotEndALargeCommit(t *testing.T) {
	script(t, 1, func(r *rig) {
		r.open = (*broker).openKVStore
		r.start(r.b1)
		term := r.awaitLeader(r.b1).kvOwner.term.Load()
		part, err := proto.Marshal(&stored.Changes{Changes: []*stored.Change{{Key: stored.Key("store", "first"), Value: []byte("1")}}, More: true})
		r.check(err)
		r.check(term.Propose(term.Number, batch.New(batch.Header{}, batch.Record{Value: part}), func(error) {}))
		r.place(r.b1)
		r.await("the members have changed", func() bool { return r.b1.group.Members().GetVersion() == r.placement.GetVersion() })
		r.expectKeys(map[string]string{}, r.b1)
	})
}

func TestARestartAppliesNothingTwice(t *testing.T) {
	script(t, 1, func(r *rig) {
		r.open = (*broker).openKVStore
		r.start(r.b1)
		r.awaitLeader(r.b1).set("a", "1")
		r.stop(r.b1)
		r.start(r.b1)
		r.awaitLeader(r.b1).set("b", "2")
		r.expect(r.b1.kvOwner.changes.Load() == 1, "%d changes were applied since the restart", r.b1.kvOwner.changes.Load())
	})
}

func TestCallersOfAKVStoreWhoseDiskFailedAreToldToTryAgain(t *testing.T) {
	script(t, 3, func(r *rig) {
		r.open = (*broker).openKVStore
		r.start(r.b1, r.b2, r.b3)
		r.awaitLeader(r.b1).set("key", "old")
		term := *r.b1.kvOwner.term.Load()
		commit := func() error {
			return multiraft.Wait(r.Context(), func(done func(error)) error {
				return term.Commit([]*stored.Change{stored.Delete(stored.Key("store", "key"))}, done)
			})
		}

		r.b1.disk.FailSyncs(errDisk)
		r.expect(errors.Is(commit(), errs.OutcomeUnknown), "the commit that met the failure did not end as unknown")
		for _, err := range []error{commit(), term.Confirm(r.Context()), term.Err()} {
			r.expect(errors.Is(err, errs.Unavailable) && strings.Contains(err.Error(), errDisk.Error()), "a later call ended with %v", err)
		}
		r.awaitLeader(r.b2, r.b3).set("key", "new")
	})
}

func TestALeaderThatIsSlowToLoadItsStateStaysTheLeader(t *testing.T) {
	script(t, 3, func(r *rig) {
		r.open = (*broker).openKVStore
		r.start(r.b1, r.b2, r.b3)
		for _, b := range []*broker{r.b1, r.b2, r.b3} {
			b.kvOwner.loadTime.Store(int64(aWhile))
		}
		term := r.awaitLeader(r.b1).term()
		r.b2.group.Unquiesce() // As a caller does that gets no answer.
		r.await("it has loaded", func() bool { return r.b1.kvOwner.term.Load() != nil })
		r.pass(3 * aWhile)
		r.expect(r.b1.term() == term, "broker 1 led in term %d, and now in %d", term, r.b1.term())
		r.b1.set("key", "value")
		r.expectKeys(map[string]string{"key": "value"}, r.b2, r.b3)
	})
}

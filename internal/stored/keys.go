// Package stored owns the layout of the broker's state in Pebble: the messages in stored.proto, their keys, and the
// helpers that read and write them. Of this module it calls only gen. The keys are:
//
//	identity                                       Identity
//	boot/own                                       BootChain
//	boot/peer/<node id>                            BootChain
//	raft/<log>/replica                             Replica
//	raft/<log>/hard                                raftpb.HardState: term and vote
//	raft/<log>/members                             Membership
//	raft/<log>/applied                             Checkpoint
//	raft/<log>/purged                              Purge: the latest that this replica has done
//	raft/<log>/producer/<id>                       Producer
//	raft/<log>/producer/~aborted/<end>-<index>     AbortedRange
//	raft/<log>/producer/~schedule/...              the scheduled records; see package schedule
//	raft/<log>/staged/<id>                         Producer, of a snapshot that is arriving
//	raft/<log>/time/<end offset>                   TimeRange
//	catalog/broker/<node id>                       Broker
//	catalog/level                                  FeatureLevel
//	catalog/placement/<log>                        Placement
//	catalog/topic/<topic id>                       Topic
//	group/@floor/<log>                             Floor
//	group/@producer/<name>/@state                  NamedProducer
//	group/@producer/<name>/checkpoint              ProducerCheckpoint
//	group/@producer/<name>/group/<group>           no value: the group takes part in the name's transaction
//	group/@producer/<name>/log/<log>               no value: the partition takes part in it
//	group/@purge                                   Purge
//	group/<name>/group                             Group
//	group/<name>/intent/<id>                       Intent
//	group/<name>/member/<id>                       Member
//	group/<name>/progress/<log>                    Progress
//	group/<name>/queued/<log>/<first offset>       Page
//	group/<name>/trouble/<log>/<offset>            FailureState: a record's failure state
//	group/<name>/txn/<epoch of the producer>       PendingCommit
//
// <log> is <topic id>/<partition>. The identity and the keys under boot/ and raft/ are local to this broker. The others
// are written only through a replicated key-value store, so they are the same on every broker.
package stored

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"
)

// Key joins the parts of a key. No part may hold a slash.
func Key(parts ...string) []byte { return []byte(strings.Join(parts, "/")) }

// under returns the bounds of the keys that extend prefix by more parts.
func under(prefix []byte) (lower, upper []byte) {
	return fmt.Appendf(nil, "%s/", prefix), fmt.Appendf(nil, "%s%c", prefix, '/'+1)
}

// Get reads the value of key into m, and reports whether there is one.
func Get(db pebble.Reader, key []byte, m proto.Message) (bool, error) {
	value, closer, err := db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, errors.Join(proto.Unmarshal(value, m), closer.Close())
}

// Scan calls visit for each key under prefix, in order. parts is the rest of the key after prefix, split at slashes.
// The value is valid only during the visit.
func Scan(db pebble.Reader, prefix []byte, visit func(parts []string, value []byte) error) error {
	lower, upper := under(prefix)
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	for it.First(); it.Valid() && err == nil; it.Next() {
		if err = visit(strings.Split(string(it.Key()[len(lower):]), "/"), it.Value()); err != nil {
			err = fmt.Errorf("reading %s from the broker's state: %w", it.Key(), err)
		}
	}
	return errors.Join(err, it.Close())
}

// Dump returns the keys under prefix and their values, as changes that would write them again.
func Dump(db pebble.Reader, prefix []byte) (changes []*Change, err error) {
	err = Scan(db, prefix, func(parts []string, value []byte) error {
		changes = append(changes, &Change{Key: Key(append([]string{string(prefix)}, parts...)...), Value: append([]byte{}, value...)})
		return nil
	})
	return changes, err
}

// Put returns the change that sets key to m. The strings in m must be valid UTF-8, or Put panics.
func Put(key []byte, m proto.Message) *Change {
	value, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, m)
	if err != nil {
		panic(fmt.Sprintf("encoding %s: %v", key, err))
	}
	return &Change{Key: key, Value: value}
}

// Delete returns the change that removes key.
func Delete(key []byte) *Change { return &Change{Key: key} }

// Write makes the changes in db, all or none.
func Write(db *pebble.DB, o *pebble.WriteOptions, changes ...*Change) error {
	b := db.NewBatch()
	addTo(b, changes)
	return errors.Join(b.Commit(o), b.Close())
}

func addTo(b *pebble.Batch, changes []*Change) {
	for _, c := range changes {
		// The errors are ignored, because only an indexed Pebble batch can fail to take a write, and b is not indexed.
		if c.Value == nil {
			_ = b.Delete(c.Key, nil)
		} else {
			_ = b.Set(c.Key, c.Value, nil)
		}
	}
}

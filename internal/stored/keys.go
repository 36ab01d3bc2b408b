// Package stored defines what the broker keeps in Pebble: the messages in
// stored.proto, under these keys.
//
//	raft/<log>/hard                       raftpb.HardState: term and vote
//	raft/<log>/conf                       raftpb.ConfState
//	raft/<log>/applied                    Checkpoint
//	raft/<log>/producer/<id>              Producer
//	topic/<topic id>                      Topic
//	group/<name>/group                    Group
//	group/<name>/intent/<id>              Intent
//	group/<name>/member/<id>              Member
//	group/<name>/progress/<topic id>/<n>  Progress
//
// <log> is <topic id>/<partition>. Keys under raft/ describe this broker's own
// replicas; the others are written only through a ledger, and so are the same
// on every broker that holds it.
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

// Under returns the bounds of the keys that extend prefix by more parts.
func Under(prefix []byte) (lower, upper []byte) {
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

// Scan visits the keys under prefix in order, with their remaining parts. The
// value is valid only during the visit.
func Scan(db pebble.Reader, prefix []byte, visit func(parts []string, value []byte) error) error {
	lower, upper := Under(prefix)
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

// Put returns the change that sets key to m. Its strings must be valid UTF-8.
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
	for _, c := range changes {
		// Only an indexed batch can fail to take a write.
		if c.Value == nil {
			_ = b.Delete(c.Key, nil)
		} else {
			_ = b.Set(c.Key, c.Value, nil)
		}
	}
	return errors.Join(b.Commit(o), b.Close())
}

// Package schedule keeps one replica's scheduled records in Pebble, until they are released, cancelled, aborted or erased.
//
// A Store is a part of the replica's state machine: it changes only by committed entries, so it is the same on every replica.
// Its memory does not grow with the number of records. It calls Pebble, and has no goroutine or clock. Its keys are:
//
//	<prefix>/due/<due time><offset>              stored.ScheduledRecord
//	<prefix>/key/<key hash><due time><offset>    no value
//	<prefix>/offset/<offset>                     stored.ScheduledOffset
//	<prefix>/summary                             stored.Schedule
//
// Each number is 8 bytes, big-endian. An offset is the one that the record had when it was sent.
package schedule

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/cleaner"
)

// hashBytes is how much of a key's hash identifies the key.
const hashBytes = 16

// A Position is a record's place in the order of release.
type Position struct {
	DueMs, Offset int64
}

// end comes after every record.
var end = Position{DueMs: math.MaxInt64}

func (p Position) before(other Position) bool {
	return cmp.Or(cmp.Compare(p.DueMs, other.DueMs), cmp.Compare(p.Offset, other.Offset)) < 0
}

// keyUnder returns p's key under a prefix.
func (p Position) keyUnder(prefix []byte) []byte {
	key := append(make([]byte, 0, len(prefix)+16), prefix...)
	key = binary.BigEndian.AppendUint64(key, uint64(p.DueMs))
	return binary.BigEndian.AppendUint64(key, uint64(p.Offset))
}

// positionIn is the inverse of keyUnder.
func positionIn(key []byte) Position {
	numbers := key[len(key)-16:]
	return Position{DueMs: int64(binary.BigEndian.Uint64(numbers)), Offset: int64(binary.BigEndian.Uint64(numbers[8:]))}
}

// A Store is not safe for concurrent use.
type Store struct {
	db                     *pebble.DB
	log                    string
	byDue, byKey, byOffset []byte // the prefixes of the three kinds of key
	summaryKey             []byte

	summary *stored.Schedule
	// floor is at or before the first record. Scans begin there, because Pebble is slow to pass many deleted keys.
	floor Position
}

// Open returns the store whose keys are under a prefix. log is the name of its partition's log.
func Open(db *pebble.DB, prefix []byte, log string) (*Store, error) {
	under := func(parts ...string) []byte { return stored.Key(append([]string{string(prefix)}, parts...)...) }
	s := &Store{
		db: db, log: log, byDue: under("due", ""), byKey: under("key", ""), byOffset: under("offset", ""),
		summaryKey: under("summary"), summary: new(stored.Schedule),
	}
	_, err := stored.Get(db, s.summaryKey, s.summary)
	return s, err
}

// Used reports whether the partition has ever had a scheduled record.
func (s *Store) Used() bool { return s.summary.GetIndex() > 0 }

// Size returns the number of records, and their bytes.
func (s *Store) Size() (records, bytes int64) { return s.summary.GetRecords(), s.summary.GetBytes() }

// hash returns what identifies a record's key, or nil if it has none.
func (s *Store) hash(key []byte) []byte {
	if key == nil {
		return nil
	}
	return cleaner.KeyHash(s.log, key)[:hashBytes]
}

func (s *Store) hashPrefix(hash []byte) []byte { return slices.Concat(s.byKey, hash) }

func (s *Store) offsetKey(offset int64) []byte {
	return binary.BigEndian.AppendUint64(slices.Clip(s.byOffset), uint64(offset))
}

// locate returns what is stored for an offset, or nil if it has no scheduled record.
func (s *Store) locate(offset int64) (*stored.ScheduledOffset, error) {
	at := new(stored.ScheduledOffset)
	found, err := stored.Get(s.db, s.offsetKey(offset), at)
	if !found || err != nil {
		return nil, err
	}
	return at, nil
}

// scan visits the keys from lower up to upper, for as long as visit returns true. Its arguments are valid only during the visit.
func (s *Store) scan(lower, upper []byte, visit func(key, value []byte) (more bool, err error)) error {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	for more := it.First(); more; more = more && err == nil && it.Next() {
		more, err = visit(it.Key(), it.Value())
	}
	return errors.Join(err, it.Close())
}

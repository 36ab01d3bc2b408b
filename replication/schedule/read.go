package schedule

import (
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
)

// A Record is a scheduled record.
type Record struct {
	Position
	// Encoded is the record as it will be appended.
	Encoded batch.Encoded
	// TimeMs is when it was scheduled.
	TimeMs int64
	// Slot is that of its transaction, or 0.
	Slot uint32
}

func newRecord(at Position, saved *stored.ScheduledRecord) Record {
	return Record{Position: at, Encoded: saved.GetRecord(), TimeMs: saved.GetTimeMs(), Slot: saved.GetSlot()}
}

// Scan visits the records from a position on, in order, for as long as visit returns true.
func (s *Store) Scan(from Position, visit func(Record) (more bool)) error {
	fromFloor := !s.floor.before(from)
	if fromFloor {
		from = s.floor
	}
	if !from.before(end) {
		return nil
	}
	first := end
	err := s.scan(from.keyUnder(s.byDue), end.keyUnder(s.byDue), func(key, value []byte) (bool, error) {
		at := positionIn(key)
		if first == end {
			first = at
		}
		saved := new(stored.ScheduledRecord)
		if err := proto.Unmarshal(value, saved); err != nil {
			return false, err
		}
		return visit(newRecord(at, saved)), nil
	})
	if err == nil && fromFloor {
		s.floor = first
	}
	return err
}

// ScanKey is Scan for the records that have a key.
func (s *Store) ScanKey(key []byte, from Position, visit func(Record) (more bool)) error {
	if !from.before(end) {
		return nil
	}
	prefix := s.hashPrefix(s.hash(key))
	return s.scan(from.keyUnder(prefix), end.keyUnder(prefix), func(key, _ []byte) (bool, error) {
		record, err := s.at(positionIn(key))
		return err == nil && visit(record), err
	})
}

// Get returns the record of an offset, if there is one.
func (s *Store) Get(offset int64) (_ Record, found bool, err error) {
	at, err := s.locate(offset)
	if at == nil {
		return Record{}, false, err
	}
	record, err := s.at(Position{at.GetDueMs(), offset})
	return record, err == nil, err
}

func (s *Store) at(p Position) (Record, error) {
	saved := new(stored.ScheduledRecord)
	found, err := stored.Get(s.db, p.keyUnder(s.byDue), saved)
	if err == nil && !found {
		err = fmt.Errorf("the scheduled record of offset %d is in an index, and is missing", p.Offset)
	}
	return newRecord(p, saved), err
}

const (
	// BatchBytes is the size at which a batch of due records ends. A larger record has a batch to itself.
	BatchBytes = 1 << 20
	// batchRecords bounds a batch of due records. It also bounds the due records that a scan passes over, so those after
	// them wait too.
	batchRecords = 4096
)

// A Clock returns the time to use as now for something that began age ago. It counts a jump forward only once age has really
// passed since the jump. It returns the zero time if the time is unknown.
type Clock func(age time.Duration) time.Time

// Due is the next records to release.
type Due struct {
	Records batch.Builder
	// HasTTL means that some of Records have a time to live.
	HasTTL bool
	// FirstMs is when the store's first record is due, whether or not it is among Records. It is 0 if the store is empty.
	FirstMs int64
	// LastMs is when the last of Records was due.
	LastMs int64
	// NextMs is when the first record that was left is due, or 0 if none was.
	NextMs int64
	// Held means that some record was left although its time has come, for a reason other than the size of the batch.
	Held bool
	// Full means that the batch had no room for the next record.
	Full bool
}

// Due returns a batch of the records whose time has passed, in order. It leaves those at or after the stable offset, since an
// open transaction may yet abort them, or commit others that must go first.
func (s *Store) Due(clock Clock, stableOffset int64) (Due, error) {
	var due Due
	nowMs := clock(0).UnixMilli()
	held, heldMs := 0, int64(-1)
	// The clock moves on during the scan. Once it has held a wait, it must hold every one as long, or a later record could overtake.
	heldWait := time.Duration(math.MaxInt64)
	err := s.Scan(Position{}, func(r Record) bool {
		if due.FirstMs == 0 {
			due.FirstMs = r.DueMs
		}
		full := due.Records.Count() == batchRecords || due.Records.Count() > 0 && due.Records.Size()+len(r.Encoded) > BatchBytes
		// A time is rounded down to a millisecond, so it has surely passed only once the next one has begun.
		if r.DueMs >= nowMs || full || held == batchRecords {
			due.Full = full
			if !due.Held {
				due.NextMs = r.DueMs
			}
			return false
		}
		wait := time.Duration(max(0, r.DueMs-r.TimeMs)) * time.Millisecond
		if wait < heldWait && r.DueMs >= clock(wait).UnixMilli() {
			heldWait = wait
		}
		if r.DueMs == heldMs || r.Offset >= stableOffset || wait >= heldWait {
			if !due.Held {
				due.Held, due.NextMs = true, r.DueMs
			}
			held++
			heldMs = r.DueMs // The later records with this due time must not overtake it.
			return true
		}
		due.Records.AddEncoded(r.Encoded)
		_, ttl := r.Encoded.KeyAndTTL()
		due.HasTTL = due.HasTTL || ttl != 0
		due.LastMs = r.DueMs
		return true
	})
	return due, err
}

package schedule

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

type rig struct {
	*Store
	t *testing.T
}

func newRig(t *testing.T) rig {
	db, err := pebble.Open("state", &pebble.Options{FS: vfs.NewMem()})
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	return rig{&Store{db: db}, t}.reopened()
}

func (r rig) reopened() rig {
	store, err := Open(r.db, []byte("p"), "log")
	check(r.t, err)
	return rig{store, r.t}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// add applies an entry with one record, whose key and value are name.
func (r rig) add(index uint64, offset, nowMs, dueMs int64, name string) {
	r.t.Helper()
	record := batch.Record{Key: []byte(name), Value: []byte(name), Headers: []batch.RecordHeader{{Name: names.DeliverAtHeader, Value: fmt.Append(nil, dueMs)}}}
	frame := batch.New(batch.Header{BaseOffset: offset, AppendTime: nowMs, Scheduling: batch.AllScheduled}, record)
	check(r.t, r.Apply(Entry{Index: index, Frame: frame}))
}

// release applies an entry with the records that are due, and checks their values.
func (r rig) release(index uint64, clock Clock, want string) {
	r.t.Helper()
	due, err := r.Due(clock, math.MaxInt64)
	check(r.t, err)
	frame := due.Records.Frame(batch.Header{Scheduling: batch.Released})
	var values []string
	for record := range batch.Records(frame.Payload()) {
		values = append(values, string(record.Decode().Value))
	}
	if got := strings.Join(values, " "); got != want {
		r.t.Fatalf("released %q, want %q", got, want)
	}
	check(r.t, r.Apply(Entry{Index: index, Frame: frame}))
}

// expectEmpty checks that nothing is left but the summary.
func (r rig) expectEmpty() {
	r.t.Helper()
	keys, err := stored.Dump(r.db, []byte("p"))
	check(r.t, err)
	if records, bytes := r.Size(); len(keys) != 1 || records != 0 || bytes != 0 {
		r.t.Fatalf("%d keys are left, for %d records of %d bytes", len(keys), records, bytes)
	}
}

func at(ms int64) Clock { return func(time.Duration) time.Time { return time.UnixMilli(ms) } }

// jumpedASecondAgo is a Clock that has just jumped from 2,000 ms to 7,000 ms.
func jumpedASecondAgo(age time.Duration) time.Time {
	if age > time.Second {
		return time.UnixMilli(2000)
	}
	return time.UnixMilli(7000)
}

func TestARecordIsDueOnlyOnceItsMillisecondHasPassed(t *testing.T) {
	r := newRig(t)
	r.add(1, 0, 10, 100, "a")
	r.release(2, func(time.Duration) time.Time { return time.Time{} }, "")
	r.release(3, at(100), "")
	r.add(4, 1, 20, 50, "b")
	r.release(5, at(101), "b a")
	r.expectEmpty()
}

func TestReplayedEntriesChangeNothing(t *testing.T) {
	r := newRig(t)
	r.add(1, 0, 10, 100, "a")
	r.release(2, at(200), "a")
	r = r.reopened()
	r.add(1, 0, 10, 100, "a")
	r.expectEmpty()
}

func TestAClockThatMovesDuringAScanLetsNoEqualDelayOvertake(t *testing.T) {
	r := newRig(t)
	r.add(1, 0, 10, 110, "first")
	r.add(2, 1, 11, 111, "second")
	afterJump := int64(100)
	moving := func(age time.Duration) time.Time {
		if age == 0 {
			return time.UnixMilli(9000)
		}
		afterJump += 10
		return time.UnixMilli(afterJump)
	}
	r.release(3, moving, "")
	r.release(4, moving, "first second")
}

func TestARecordThatIsSentLateStaysBehindThoseOfItsTime(t *testing.T) {
	r := newRig(t)
	r.add(1, 0, 10, 5000, "early")
	r.add(2, 1, 5500, 5000, "late")
	r.add(3, 2, 5500, 4000, "other")
	r.release(4, jumpedASecondAgo, "other")
	r.release(5, at(7000), "early late")
	r.expectEmpty()
}

func TestARecordThatAJumpHoldsStopsOnlyThoseWithItsDueTime(t *testing.T) {
	r := newRig(t)
	r.add(1, 0, 10, 5000, "long")
	r.add(2, 1, 4990, 5000, "same")
	r.add(3, 2, 6000, 6010, "short")
	r.release(4, jumpedASecondAgo, "short")
	r.release(5, at(7000), "long same")
}

func TestATruncatedStoreTakesItsIndexesAndOffsetsAgain(t *testing.T) {
	r := newRig(t)
	r.add(1, 0, 10, 100, "kept")
	r.add(5, 1, 10, 100, "lost")
	check(t, r.Truncate(2, 1))
	r.add(3, 1, 10, 150, "new")
	r.release(4, at(200), "kept new")
	r.expectEmpty()
}

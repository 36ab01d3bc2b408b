package partitions_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

// remove rewrites all of a log without the records that unwanted chooses by their offsets.
func remove(l *partitions.Log, unwanted func(offset int64) bool) error {
	return l.Rewrite(context.Background(), partitions.Rewrite{
		Below: l.End().Offset, Merge: true,
		Unwanted: func(item batch.Item) bool { return unwanted(item.Offset) },
		Allow:    func(context.Context, uint64) error { return nil },
		Progress: func(context.Context, partitions.Work) {},
	})
}

// recordsOf returns a log's values by offset. It fails if some offset is covered by no frame.
func recordsOf(t failer, l *partitions.Log) map[int64]string {
	t.Helper()
	records := map[int64]string{}
	for from, end := l.Start().Offset, l.End().Offset; from < end; {
		next := must(batch.Walk(must(l.Read(nil, from, end, 2000)), from, func(item batch.Item) bool {
			records[item.Offset] = string(item.Decode().Value)
			return true
		}))
		if next == from {
			t.Fatalf("offset %d is lost", from)
		}
		from = next
	}
	return records
}

func sameRecords(t failer, what string, got, want map[int64]string) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Fatalf("%s: got the offsets %v, want %v with their values", what, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

func without(records map[int64]string, unwanted func(offset int64) bool) map[int64]string {
	rest := maps.Clone(records)
	maps.DeleteFunc(rest, func(offset int64, _ string) bool { return unwanted(offset) })
	return rest
}

// mostRecords chooses whole batches, parts of batches and whole segments of a log from fill.
func mostRecords(offset int64) bool { return offset%7 != 0 || offset >= 20 && offset < 50 }

// copyHistory makes a log on another disk from a log's history.
func copyHistory(l *partitions.Log, to *partitions.Store) *partitions.Log {
	history, received := l.History(), must(to.BeginCopy(orders))
	for {
		frames, start, err := history.Read(1500)
		if errors.Is(err, io.EOF) {
			check(received.Finish(history.End))
			return must(to.AdoptCopy(orders))
		}
		check(errors.Join(err, received.Append(frames, start)))
	}
}

func TestRewritesChangeNothingButTheRecordsThatTheyRemove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := simdisk.New(rapid.Uint64().Draw(t, "disk"))
		store := open(disk)
		defer func() { check(store.Close()) }()
		l := must(store.Create(orders, origin))
		l.SetRollLimits(3000, 0)
		want, terms := map[int64]string{}, l.Terms()
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				for range rapid.IntRange(1, 10).Draw(t, "entries") {
					var values [][]byte
					for i := range rapid.Int64Range(0, 4).Draw(t, "records") {
						offset := l.End().Offset + i
						values, want[offset] = append(values, value(int(offset), 150)), string(value(int(offset), 150))
					}
					appendValues(l, values...)
				}
				check(syncLog(l))
			},
			"begin a term": func(*rapid.T) {
				e := entry(l.End())
				e.Term++
				check(errors.Join(l.Append([]partitions.Entry{e}), syncLog(l)))
				terms = append(terms, l.End())
			},
			"rewrite": func(t *rapid.T) {
				every, end := rapid.Int64Range(1, 6).Draw(t, "every"), l.End()
				from := rapid.Int64Range(0, end.Offset).Draw(t, "from")
				unwanted := func(offset int64) bool { return offset >= from && offset%every == 0 }
				check(remove(l, unwanted))
				want = without(want, unwanted)
				equal(t, "the end", l.End(), end)
			},
			"cut the power": func(*rapid.T) {
				disk = disk.CutPower()
				tail := l.TailStart()
				check(store.Close())
				store = open(disk)
				l = must(store.Load(orders))
				l.SetRollLimits(3000, 0)
				equal(t, "the tail", l.TailStart(), tail)
			},
			"copy": func(t *rapid.T) {
				if l.History().Empty() {
					return
				}
				other := open(simdisk.New(1))
				defer func() { check(other.Close()) }()
				copied, tail := copyHistory(l, other), l.TailStart()
				sameRecords(t, "the copy", recordsOf(t, copied), without(want, func(offset int64) bool { return offset >= tail.Offset }))
				equal(t, "its tail", [2]partitions.Point{copied.TailStart(), copied.End()}, [2]partitions.Point{tail, tail})
			},
			"": func(t *rapid.T) {
				sameRecords(t, "the log", recordsOf(t, l), want)
				equal(t, "the terms", fmt.Sprint(l.Terms()), fmt.Sprint(terms))
				if tail, end := l.TailStart().Index, l.End().Index; tail < end {
					equal(t, "the tail's first entry", must(l.Entries(tail+1, end+1, noLimit))[0].Header().Index, tail+1)
					wantErr(t, errorOf(l.Entries(tail, end+1, noLimit)), partitions.ErrTrimmed)
				}
			},
		})
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestASwapIsAtomicWhereverACrashComes(t *testing.T) {
	t.Parallel()
	for kind, crashAfter := range map[string]func(*simdisk.Disk, int, func(*simdisk.Disk)){
		"power cut": (*simdisk.Disk).CutPowerAfter, "kill": (*simdisk.Disk).KillAfter,
	} {
		for operations := 1; ; operations++ {
			disk := simdisk.New(uint64(operations))
			store := must(partitions.Open(dataDir, partitions.Options{FS: disk, Logger: quiet}.WithJournalFiles(256<<10)))
			l, other := must(store.Create(orders, origin)), must(store.Create(partitions.ID{Topic: "other", TopicID: "t2"}, origin))
			l.SetRollLimits(6000, 0)
			for range 40 { // Two logs that are synced together leave their entries in the journal.
				fill(l, 1)
				fill(other, 1)
				other.Sync(check)
				check(syncLog(l))
			}
			before, end := recordsOf(t, l), l.End()
			var found *simdisk.Disk
			crashAfter(disk, operations, func(d *simdisk.Disk) { found = d })
			check(errors.Join(remove(l, mostRecords), store.Close()))
			if found == nil {
				break
			}
			what := fmt.Sprint("after a ", kind, " at operation ", operations)
			for _, report := range must(partitions.Inspect(dataDir, partitions.InspectOptions{FS: found})) {
				equal(t, what+", the damage that an inspection finds", fmt.Sprint(report.Damage, report.Err), "[] <nil>")
			}
			store = open(found)
			l = must(store.Load(orders))
			equal(t, what+", the end", l.End(), end)
			got := recordsOf(t, l)
			sameRecords(t, what, without(got, mostRecords), without(before, mostRecords))
			check(remove(l, mostRecords))
			sameRecords(t, what+" and another rewrite", recordsOf(t, l), without(before, mostRecords))
			equal(t, what+", the leftovers", strings.Contains(tree(found, ordersDir), "replaces") || len(files(found, ordersDir, vfs.TempSuffix)) > 0, false)
			check(store.Close())
		}
	}
}

func TestARewriteMergesSmallSegmentsAndLeavesOthersAlone(t *testing.T) {
	t.Parallel()
	disk := simdisk.New(1)
	_, l := newLog(t, disk, dataDir)
	l.SetRollLimits(6000, 0)
	fill(l, 100)
	before := files(disk, ordersDir, ".log")
	check(remove(l, func(int64) bool { return false }))
	equal(t, "the tail after nothing was removed", l.TailStart(), origin)
	equal(t, "the segments then", len(files(disk, ordersDir, ".log")), len(before))

	check(remove(l, func(offset int64) bool { return offset > 0 && offset < 199 }))
	equal(t, "the segments: the sealed ones, the one that was active, and an empty tail", len(files(disk, ordersDir, ".log")), 3)
	check(remove(l, func(int64) bool { return false }))
	equal(t, "the segments after another rewrite", len(files(disk, ordersDir, ".log")), 2)
	if l.Size() > 1000 {
		t.Fatalf("two records and a hole take %d bytes", l.Size())
	}
	equal(t, "the time after the hole", must(l.TimeAt(2)), 100)
	equal(t, "a span of the history", must(l.Locate(0, math.MaxInt64, noLimit)), nil)
}

func TestARewriteThatLacksRoomChangesNothing(t *testing.T) {
	t.Parallel()
	disk := simdisk.New(1)
	_, l := newLog(t, disk, dataDir)
	fill(l, 10)
	before := recordsOf(t, l)
	disk.SetFree(1000)
	wantErr(t, remove(l, mostRecords), partitions.ErrDiskFull)
	sameRecords(t, "the log", recordsOf(t, l), before)
	disk.SetFree(1 << 40)
	check(remove(l, mostRecords))
	sameRecords(t, "with room", recordsOf(t, l), without(before, mostRecords))
}

func TestARepairOfHistoryLosesOnlyWhatIsDamaged(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(*simdisk.Disk) (lostBelow int64){
		"a record": func(d *simdisk.Disk) int64 {
			flip(d, files(d, ordersDir, ".log")[0], batch.Overhead+10)
			return 2
		},
		"the history file": func(d *simdisk.Disk) int64 {
			flip(d, ordersDir+"/history", 3)
			return 0
		},
		"no history file": func(d *simdisk.Disk) int64 {
			removeAll(d, ordersDir+"/history")
			return 0
		},
		"the history's segment": func(d *simdisk.Disk) int64 {
			removeAll(d, files(d, ordersDir, ".log")[0])
			return 2000
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := simdisk.New(1)
			store := open(disk)
			l := must(store.Create(orders, origin))
			fill(l, 1000)
			check(remove(l, func(offset int64) bool { return offset%500 != 0 }))
			fill(l, 3)
			want, tail, end := recordsOf(t, l), l.TailStart(), l.End()
			check(store.Close())
			report := must(partitions.Inspect(dataDir, partitions.InspectOptions{FS: disk}))[0]
			equal(t, "the records and the removed ones", [2]int64{report.Records, report.Removed}, [2]int64{10, 1996})

			lostBelow := damage(disk)
			report = must(partitions.Repair(dataDir, partitions.RepairOptions{InspectOptions: partitions.InspectOptions{FS: disk}}))[0]
			equal(t, "repaired", fmt.Sprint(report.Repaired, report.Err), "true <nil>")
			store = open(disk)
			defer store.Close()
			l = must(store.Load(orders))
			equal(t, "the tail and the end", fmt.Sprint(l.TailStart().Index, l.TailStart().Offset, l.End()), fmt.Sprint(tail.Index, tail.Offset, end))
			if l.Size() > 5000 {
				t.Fatalf("the repaired log has %d bytes, as if each lost entry had a frame", l.Size())
			}
			// The lost offsets stay a gap, which a reader is told of, through a later rewrite.
			check(remove(l, func(offset int64) bool { return offset == 1000 }))
			equal(t, "the first offset", batch.Frame(must(l.Read(nil, 0, end.Offset, noLimit))).Header().BaseOffset, lostBelow)
			got := map[int64]string{}
			for from := lostBelow; from < end.Offset; {
				from = must(batch.Walk(must(l.Read(nil, from, end.Offset, noLimit)), from, func(item batch.Item) bool {
					got[item.Offset] = string(item.Decode().Value)
					return true
				}))
			}
			sameRecords(t, "the rest", got, without(want, func(offset int64) bool { return offset < lostBelow || offset == 1000 }))
		})
	}
}

func TestDamageInHistoryIsNeverTakenForATornTail(t *testing.T) {
	t.Parallel()
	disk := simdisk.New(1)
	store := open(disk)
	l := must(store.Create(orders, origin))
	oldMark := contents(disk, ordersDir+"/durable")
	fill(l, 10)
	check(errors.Join(remove(l, mostRecords), store.Close()))
	tamper(disk, ordersDir+"/durable", func([]byte) []byte { return oldMark }) // as a power cut may leave it
	removeAll(disk, files(disk, ordersDir, "index")...)
	flip(disk, files(disk, ordersDir, ".log")[0], batch.Overhead+10)
	store = open(disk)
	defer store.Close()
	equal(t, "the damaged offset", wantDamage(t, errorOf(store.Load(orders))).FromOffset, 0)
}

func TestAWipedJournalHasNoneOfItsEarlierBytes(t *testing.T) {
	t.Parallel()
	disk := simdisk.New(1)
	store, l := newLog(t, disk, dataDir)
	other := must(store.Create(partitions.ID{Topic: "other", TopicID: "t2"}, origin))
	journalHas := func(d *simdisk.Disk, text string) bool {
		return slices.ContainsFunc(files(d, dataDir+"/journal", ""), func(name string) bool { return bytes.Contains(contents(d, name), []byte(text)) })
	}
	write := func(text string) {
		for _, err := disk.Stat(dataDir + "/journal"); err != nil || !journalHas(disk, text); _, err = disk.Stat(dataDir + "/journal") {
			appendValues(l, []byte(text))
			fill(other, 1)
			other.Sync(check)
			check(syncLog(l))
		}
	}
	write("a secret")
	check(l.Truncate(l.End().Index)) // This retires the file, which keeps its bytes.
	write("a second secret")
	check(store.WipeJournal())
	write("a later record")
	found, end := disk.CutPower(), l.End()
	equal(t, "the secrets are in the journal", journalHas(found, "secret"), false)
	restarted := open(found)
	defer restarted.Close()
	equal(t, "the end", must(restarted.Load(orders)).End(), end)
}

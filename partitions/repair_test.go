package partitions_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

func only(reports []partitions.Report, err error) partitions.Report {
	if len(must(reports, err)) != 1 {
		panic(fmt.Sprint("want one report, got ", reports))
	}
	return must(reports[0], reports[0].Err)
}

func repairOn(fsys vfs.FS) partitions.RepairOptions {
	return partitions.RepairOptions{InspectOptions: partitions.InspectOptions{FS: fsys}}
}

func inspect(fsys vfs.FS) partitions.Report {
	return only(partitions.Inspect(dataDir, partitions.InspectOptions{FS: fsys}))
}

func repair(fsys vfs.FS) partitions.Report { return only(partitions.Repair(ordersDir, repairOn(fsys))) }

// lostOffsets merges the ranges that a report gives up.
func lostOffsets(r partitions.Report) (lost []partitions.Offsets) {
	for _, d := range r.Damage {
		if n := len(lost); n > 0 && lost[n-1].To == d.Lost.From {
			lost[n-1].To = d.Lost.To
		} else if d.Lost.Count() > 0 {
			lost = append(lost, d.Lost)
		}
	}
	return lost
}

// wantRepaired checks that the log holds just the frames outside lost, and takes more.
func wantRepaired(t failer, fsys vfs.FS, frames []batch.Frame, lost []partitions.Offsets) {
	t.Helper()
	equal(t, "damage after the repair", fmt.Sprint(inspect(fsys).Damage), "[]")
	s := open(fsys)
	defer s.Close()
	l := must(s.Load(orders))
	equal(t, "End", l.End(), pointAfter(frames[len(frames)-1]))
	equal(t, "entries", len(must(allEntries(l))), len(frames))

	want := slices.DeleteFunc(append(slices.Clone(frames), appendValues(l, []byte("more"))), func(f batch.Frame) bool {
		base := f.Header().BaseOffset
		return !hasRecords(f) || slices.ContainsFunc(lost, func(o partitions.Offsets) bool { return o.From <= base && base < o.To })
	})
	var got []batch.Frame
	for from := l.Start().Offset; from < l.End().Offset; from = pointAfter(got[len(got)-1]).Offset {
		got = slices.AppendSeq(got, batch.Frames(must(l.Read(nil, from, l.End().Offset, noLimit))))
	}
	sameFrames(t, "records", join(slices.DeleteFunc(got, func(f batch.Frame) bool { return !hasRecords(f) })), join(want))
}

// The log of these tests has 60 entries of 2 records, in 3 segments.
const (
	frameSize  = batch.Overhead + 2*206
	perSegment = 20
)

var harms = map[string]struct {
	do   func(d vfs.FS, logs []string)
	lost string
}{
	"a payload":       {func(d vfs.FS, logs []string) { flip(d, logs[0], 3*frameSize+200) }, "[{6 8}]"},
	"a header":        {func(d vfs.FS, logs []string) { flip(d, logs[1], 3*frameSize+20) }, "[{46 48}]"},
	"the first frame": {func(d vfs.FS, logs []string) { flip(d, logs[0], 0) }, "[{0 2}]"},
	"the last frame":  {func(d vfs.FS, logs []string) { flip(d, logs[2], 19*frameSize+9) }, "[{118 120}]"},
	"two headers": {func(d vfs.FS, logs []string) {
		flip(d, logs[1], 1*frameSize+20)
		flip(d, logs[1], 4*frameSize+20)
	}, "[{42 44} {48 50}]"},
	"a zeroed block": {func(d vfs.FS, logs []string) {
		tamper(d, logs[1], func(b []byte) []byte { return slices.Concat(b[:1024], make([]byte, 4096), b[5120:]) })
	}, "[{44 62}]"},
	"both sides of a boundary": {func(d vfs.FS, logs []string) {
		flip(d, logs[0], 19*frameSize)
		flip(d, logs[1], 0)
	}, "[{38 42}]"},
	"a short sealed segment": {func(d vfs.FS, logs []string) {
		tamper(d, logs[0], func(b []byte) []byte { return b[:17*frameSize+10] })
	}, "[{34 40}]"},
	"a short active segment": {func(d vfs.FS, logs []string) {
		tamper(d, logs[2], func(b []byte) []byte { return b[:18*frameSize] })
	}, "[{116 120}]"},
	"an emptied segment": {func(d vfs.FS, logs []string) { tamper(d, logs[1], func([]byte) []byte { return nil }) }, "[{40 80}]"},
	"garbage after a segment": {func(d vfs.FS, logs []string) {
		tamper(d, logs[0], func(b []byte) []byte { return append(b, "junk"...) })
	}, "[]"},
	"no first segment":  {func(d vfs.FS, logs []string) { removeAll(d, logs[0]) }, "[{0 40}]"},
	"no middle segment": {func(d vfs.FS, logs []string) { removeAll(d, logs[1]) }, "[{40 80}]"},
	"no last segment":   {func(d vfs.FS, logs []string) { removeAll(d, logs[2]) }, "[{80 120}]"},
	"no segments":       {func(d vfs.FS, logs []string) { removeAll(d, logs...) }, "[{0 120}]"},
	"the start":         {func(d vfs.FS, _ []string) { flip(d, ordersDir+"/start", 3) }, "[]"},
	"no small files":    {func(d vfs.FS, _ []string) { removeAll(d, ordersDir+"/start", ordersDir+"/durable") }, "[]"},
	"a payload and no mark": {func(d vfs.FS, logs []string) {
		flip(d, logs[2], 19*frameSize+200)
		removeAll(d, ordersDir+"/durable")
	}, "[{118 120}]"},
}

// forEachHarm runs test on a damaged log, with its indexes and without.
func forEachHarm(t *testing.T, test func(t *testing.T, disk *simdisk.Disk, frames []batch.Frame, lost string)) {
	for name, harm := range harms {
		for _, indexes := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/indexes=%t", name, indexes), func(t *testing.T) {
				disk, frames := closedLog(3*perSegment, perSegment*frameSize)
				harm.do(disk, files(disk, ordersDir, ".log"))
				if !indexes {
					removeAll(disk, files(disk, ordersDir, "index")...)
				}
				test(t, disk, frames, harm.lost)
			})
		}
	}
}

func TestDamageIsNeverCutOrServed(t *testing.T) {
	forEachHarm(t, func(t *testing.T, disk *simdisk.Disk, frames []batch.Frame, _ string) {
		logs := func() (all []byte) {
			for _, name := range files(disk, ordersDir, ".log") {
				all = append(all, contents(disk, name)...)
			}
			return all
		}
		before := logs()
		s := open(disk)
		defer s.Close()
		l, err := s.Load(orders)
		if err == nil {
			var got []batch.Frame
			got, err = allEntries(l)
			sameFrames(t, "the entries before the damage", join(got), join(frames[:len(got)]))
		}
		wantMessage(t, wantDamage(t, err), ordersDir+"/", "offset", "`arus repair "+ordersDir+"`")
		equal(t, "the segments are untouched", bytes.Equal(logs(), before), true)

		check(s.Remove(orders))
		equal(t, "partitions left", len(must(s.List())), 0)
	})
}

func TestRepairLosesExactlyWhatIsDamaged(t *testing.T) {
	forEachHarm(t, func(t *testing.T, disk *simdisk.Disk, frames []batch.Frame, lost string) {
		before := tree(disk, dataDir)
		dry := repairOn(disk)
		dry.DryRun = true
		for _, r := range []partitions.Report{inspect(disk), only(partitions.Repair(dataDir, dry))} {
			equal(t, "the preview", fmt.Sprint(lostOffsets(r), len(r.Damage) > 0, r.Repaired), lost+" true false")
		}
		equal(t, "a preview changes nothing", tree(disk, dataDir) == before, true)

		r := repair(disk)
		equal(t, "the repair", fmt.Sprint(lostOffsets(r), r.Repaired), lost+" true")
		wantRepaired(t, disk.CutPower(), frames, lostOffsets(r))
	})
}

func TestRepairSurvivesAPowerCutAtEveryStep(t *testing.T) {
	forEachHarm(t, func(t *testing.T, damaged *simdisk.Disk, frames []batch.Frame, _ string) {
		for n := 1; ; n++ {
			var found *simdisk.Disk
			disk := damaged.CutPower()
			disk.CutPowerAfter(n, func(after *simdisk.Disk) { found = after })
			lost := lostOffsets(repair(disk))
			if found == nil {
				return
			}
			if n%2 == 0 { // a broker may start first, and must not make matters worse
				s := open(found)
				if _, err := s.Load(orders); err != nil {
					wantMessage(t, wantDamage(t, err), "arus repair")
				}
				check(s.Close())
			}
			repair(found)
			wantRepaired(t, found, frames, lost)
		}
	})
}

func TestRepairKeepsTheDamagedBytes(t *testing.T) {
	disk, frames := closedLog(10, 0)
	name := files(disk, ordersDir, ".log")[0]
	flip(disk, name, 3*frameSize+1)
	want := contents(disk, name)[3*frameSize : 4*frameSize]

	d := repair(disk).Damage[0]
	equal(t, "the place", fmt.Sprint(d.File, d.Position, d.Size, d.LostEntries), fmt.Sprint(name, 3*frameSize, frameSize, 1))
	equal(t, "the side file", string(contents(disk, d.SavedTo)), string(want))
	equal(t, "holes", fmt.Sprint(inspect(disk).Holes), "[{6 8}]")

	flip(disk, name, 3*frameSize+1)
	repair(disk)
	equal(t, "the side file after another repair", string(contents(disk, d.SavedTo)), string(want))
	wantRepaired(t, disk, frames, []partitions.Offsets{d.Lost})
}

func TestRepairIsNotFooledByFramesInRecords(t *testing.T) {
	for ahead := range uint64(4) {
		for _, after := range []int{0, 1, 30} {
			disk := simdisk.New(1)
			s, l := newLog(t, disk, dataDir)
			frames := fill(l, 2)
			// The record ends with frames that could well come next.
			p, forged := l.End(), []byte(nil)
			p.Index, p.Time = p.Index+ahead, p.Time+1
			for range 2 {
				f := stamped(entry(p, []byte("forged")))
				forged, p = append(forged, f...), pointAfter(f)
			}
			frames = append(append(frames, appendValues(l, forged)), fill(l, after)...)
			check(s.Close())
			removeAll(disk, files(disk, ordersDir, "index")...)
			tamper(disk, files(disk, ordersDir, ".log")[0], func(b []byte) []byte {
				clear(b[2*frameSize:][:batch.Overhead])
				return b
			})

			lost := lostOffsets(repair(disk))
			equal(t, fmt.Sprintf("lost with %d ahead and %d after", ahead, after), fmt.Sprint(lost), "[{4 5}]")
			wantRepaired(t, disk, frames, lost)
		}
	}
}

func TestRepairOfRandomDamage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := simdisk.New(1)
		s := open(disk)
		l := must(s.Create(orders, origin))
		l.SetRollLimits(rapid.Int64Range(1, 30000).Draw(t, "segment bytes"), 0)
		var frames []batch.Frame
		for i, records := range rapid.SliceOfN(rapid.IntRange(0, 4), 1, 60).Draw(t, "records") {
			frames = append(frames, appendValues(l, slices.Repeat([][]byte{value(i, 300)}, records)...))
		}
		check(s.Close())
		for range rapid.IntRange(1, 5).Draw(t, "harms") {
			segmentFiles := slices.Concat(files(disk, ordersDir, ".log"), files(disk, ordersDir, "index"))
			if len(segmentFiles) == 0 {
				break
			}
			name := rapid.SampledFrom(segmentFiles).Draw(t, "file")
			from := rapid.IntRange(0, len(contents(disk, name))).Draw(t, "from")
			switch rapid.IntRange(0, 3).Draw(t, "how") {
			case 0:
				removeAll(disk, name)
			case 1:
				tamper(disk, name, func(b []byte) []byte { return b[:from] })
			default:
				tamper(disk, name, func(b []byte) []byte {
					clear(b[from:rapid.IntRange(from, len(b)).Draw(t, "to")])
					return b
				})
			}
		}
		wantRepaired(t, disk, frames, lostOffsets(repair(disk)))
	})
}

func TestRepairNeedsTheLock(t *testing.T) {
	disk := simdisk.New(1)
	_, l := newLog(t, disk, dataDir)
	fill(l, 3)
	for _, dir := range []string{dataDir, ordersDir, ordersDir + "/"} {
		_, err := partitions.Repair(dir, repairOn(disk))
		wantMessage(t, err, "in use by another broker")
	}
	equal(t, "records that Inspect finds meanwhile", inspect(disk).Records, 6)
}

func TestRepairOfBrokerStateNeedsConsent(t *testing.T) {
	disk := simdisk.New(1)
	s := open(disk)
	fill(must(s.Create(partitions.ID{Topic: "@groups"}, origin)), 3)
	check(s.Close())
	flip(disk, files(disk, dataDir+"/@groups-0", ".log")[0], 100)
	before := tree(disk, dataDir)

	o := repairOn(disk)
	r := must(partitions.Repair(dataDir, o))[0]
	wantErr(t, r.Err, partitions.ErrBrokerState)
	equal(t, "the report", fmt.Sprint(r.BrokerState, r.Repaired, lostOffsets(r)), "true false [{0 2}]")
	equal(t, "nothing changed", tree(disk, dataDir) == before, true)

	o.BrokerState = true
	equal(t, "repaired with consent", only(partitions.Repair(dataDir, o)).Repaired, true)
}

func TestInspectDescribesAHealthyLog(t *testing.T) {
	disk, frames := closedLog(50, perSegment*frameSize)
	logs := files(disk, ordersDir, ".log")
	flip(disk, files(disk, ordersDir, ".timeindex")[1], 0)
	tamper(disk, logs[2], func(b []byte) []byte { return append(b, "torn"...) })

	var progress string
	o := partitions.InspectOptions{FS: disk, Progress: func(done, total int64) error {
		progress = fmt.Sprint(done, total)
		return nil
	}}
	got := only(partitions.Inspect(ordersDir, o))
	const total = 50*frameSize + 4
	want := partitions.Report{
		ID: orders, Dir: ordersDir, Start: origin, End: pointAfter(frames[49]), Records: 100, Size: total, TornBytes: 4,
		Segments: []partitions.SegmentReport{
			{File: logs[0], Offsets: partitions.Offsets{From: 0, To: 40}, Entries: 20, Records: 40, Size: 20 * frameSize, IndexIntact: true},
			{File: logs[1], Offsets: partitions.Offsets{From: 40, To: 80}, Entries: 20, Records: 40, Size: 20 * frameSize},
			{File: logs[2], Offsets: partitions.Offsets{From: 80, To: 100}, Entries: 10, Records: 20, Size: 10*frameSize + 4, IndexIntact: true},
		},
	}
	equal(t, "the report", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	equal(t, "progress", progress, fmt.Sprint(total, total))

	o.Progress = func(int64, int64) error { return errIO }
	_, err := partitions.Inspect(dataDir, o)
	wantErr(t, err, errIO)
	_, err = partitions.Inspect("/", o)
	wantMessage(t, err, "neither an Arus data folder nor a partition's folder")
	_, err = partitions.Inspect(logs[0], o)
	wantMessage(t, err, "is a file")
}

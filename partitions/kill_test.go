package partitions_test

import (
	"fmt"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
)

// withLog loads the log, calls change on it and syncs it.
func withLog(change func(*partitions.Log)) func(*simdisk.Disk) {
	return func(disk *simdisk.Disk) {
		s := open(disk)
		l := must(s.Load(orders))
		l.SetRollLimits(perSegment*frameSize, 0)
		change(l)
		check(syncLog(l))
		check(s.Close())
	}
}

// Each of these starts from three full segments, which harm may then damage.
var interruptions = map[string]struct {
	harm func(disk *simdisk.Disk, logs []string)
	work func(*simdisk.Disk)
}{
	"a roll":                     {work: withLog(func(l *partitions.Log) { fill(l, 2) })},
	"a truncation":               {work: withLog(func(l *partitions.Log) { check(l.Truncate(l.End().Index - 3)) })},
	"a truncation of segments":   {work: withLog(func(l *partitions.Log) { check(l.Truncate(5)) })},
	"a trim":                     {work: withLog(func(l *partitions.Log) { check(l.Trim(50, l.End().Index)) })},
	"a trim of the last segment": {work: withLog(func(l *partitions.Log) { check(l.Trim(120, l.End().Index)) })},
	"the cut of a torn tail": {
		harm: func(disk *simdisk.Disk, logs []string) {
			tamper(disk, logs[2], func(b []byte) []byte { return append(b, "torn"...) })
		},
		work: withLog(func(*partitions.Log) {}),
	},
	"the return of a lost mark": {
		harm: func(disk *simdisk.Disk, _ []string) { removeAll(disk, ordersDir+"/durable") },
		work: withLog(func(*partitions.Log) {}),
	},
	"a repair": {
		harm: func(disk *simdisk.Disk, logs []string) { flip(disk, logs[2], 19*frameSize+200) },
		work: func(disk *simdisk.Disk) { repair(disk) },
	},
}

// Load syncs nothing in a log that is at rest. So it must never take for one a
// log whose files a killed process changed but did not sync.
func TestWhatIsLoadedAfterAKillOutlivesAPowerCut(t *testing.T) {
	for name, c := range interruptions {
		t.Run(name, func(t *testing.T) {
			before, _ := closedLog(3*perSegment, perSegment*frameSize)
			if c.harm != nil {
				c.harm(before, files(before, ordersDir, ".log"))
			}
			for n := 1; ; n++ {
				var killed *simdisk.Disk
				disk := before.CutPower()
				disk.KillAfter(n, func(found *simdisk.Disk) { killed = found })
				if c.work(disk); killed == nil {
					equal(t, "the process was killed at all", n > 5, true)
					return
				}
				if name == "a repair" && len(inspect(killed).Damage) > 0 {
					repair(killed)
				}
				wantDurableOnceLoaded(t, killed, n)
			}
		})
	}
}

func wantDurableOnceLoaded(t *testing.T, disk *simdisk.Disk, step int) {
	s := open(disk)
	defer s.Close()
	l := must(s.Load(orders))
	state := func(disk *simdisk.Disk) string {
		r := inspect(disk)
		return fmt.Sprint(r.Start, r.End, r.Records, r.Size, r.Damage)
	}
	wantDurable := func(when string) {
		want := state(disk)
		for range 10 {
			equal(t, fmt.Sprintf("killed at step %d; a power cut after %s", step, when), state(disk.CutPower()), want)
		}
	}
	wantDurable("Load")
	equal(t, "notes of unsettled work", len(files(disk, ordersDir, "unsettled")), 0)
	fill(l, 1)
	check(syncLog(l))
	wantDurable("an append")
}

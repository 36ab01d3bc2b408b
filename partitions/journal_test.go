package partitions_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

const (
	journalDir = dataDir + "/journal"
	page       = 4096
)

// inOneRound runs ask while the syncer is busy, so that its syncs form one round.
func inOneRound(l *partitions.Log, ask func()) {
	asked := make(chan struct{})
	l.Sync(func(error) {
		ask()
		close(asked)
	})
	<-asked
}

// A crowd is logs that are synced together, with what each has been told is durable.
type crowd struct {
	store  *partitions.Store
	idle   *partitions.Log
	logs   []*partitions.Log
	synced [][]batch.Frame
}

func newCrowd(t *testing.T, fsys vfs.FS, logs int, journalSize int64) *crowd {
	s := must(partitions.Open(dataDir, partitions.Options{FS: fsys, Logger: quiet}.WithJournalFiles(journalSize)))
	t.Cleanup(func() { _ = s.Close() }) // some tests break the disk
	c := &crowd{store: s, idle: must(s.Create(orders, origin)), synced: make([][]batch.Frame, logs)}
	for i := range logs {
		c.logs = append(c.logs, must(s.Create(trialID(i), origin)))
	}
	return c
}

// round appends a value to each log, syncs them together and returns the answers.
func (c *crowd) round(size int) []error {
	var answered sync.WaitGroup
	answers := make([]error, len(c.logs))
	inOneRound(c.idle, func() {
		for i, l := range c.logs {
			frame := appendValues(l, value(i+len(c.synced[i]), size))
			answered.Add(1)
			l.Sync(func(err error) {
				if answers[i] = err; err == nil {
					c.synced[i] = append(c.synced[i], frame)
				}
				answered.Done()
			})
		}
	})
	answered.Wait()
	return answers
}

func (c *crowd) rounds(n int) *crowd {
	for range n {
		for _, err := range c.round(100) {
			check(err)
		}
	}
	return c
}

// wantWhole starts on disk and finds exactly what was synced.
func (c *crowd) wantWhole(t *testing.T, disk vfs.FS) {
	t.Helper()
	s := open(disk)
	for i, frames := range c.synced {
		sameFrames(t, fmt.Sprint("log ", i), join(must(allEntries(must(s.Load(trialID(i)))))), join(frames))
	}
	check(s.Close())
	equal(t, "a journal after a clean stop", slices.Contains(must(disk.List(dataDir)), "journal"), false)
}

// withoutUnsynced cuts the power and empties the segments, as if none of their writes had reached the disk.
func (c *crowd) withoutUnsynced(disk *simdisk.Disk) *simdisk.Disk {
	found := disk.CutPower()
	for i := range c.logs {
		tamper(found, segmentOf(found, i), func([]byte) []byte { return nil })
	}
	return found
}

func segmentOf(fsys vfs.FS, i int) string {
	return files(fsys, fmt.Sprint(dataDir, "/t-", i), ".log")[0]
}

func TestLightLogsShareOneFsync(t *testing.T) {
	disk := simdisk.New(1)
	m := newMeter(disk)
	c := newCrowd(t, m, 100, 1<<20).rounds(1)
	equal(t, "a round of 100 logs", m.cost(func() { c.rounds(1) }), "read:100 sync:1 write:101")
	for range 20 {
		c.wantWhole(t, disk.CutPower())
	}
	check(c.store.Close())
	c.wantWhole(t, disk.CutPower())
}

func TestHeavyLogsAreWrittenOnce(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 3, 1<<20)
	equal(t, "answers", fmt.Sprint(c.round(200<<10)), "[<nil> <nil> <nil>]")
	equal(t, "a journal", slices.Contains(must(disk.List(dataDir)), "journal"), false)
	c.wantWhole(t, disk.CutPower())
}

func TestARoundMayTakeSeveralBlocks(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 50, 8<<20)
	c.round(100 << 10)
	c.wantWhole(t, c.withoutUnsynced(disk))
}

func TestTheJournalIsBounded(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 5, 4*page)
	for range 200 {
		c.rounds(1).wantWhole(t, disk.CutPower())
		found := disk.CutPower()
		if len(files(found, journalDir, "")) > 2 {
			t.Fatalf("the journal has the files %v", files(found, journalDir, ""))
		}
		for _, name := range files(found, journalDir, "") {
			equal(t, name+" is within its size", must(found.Stat(name)).Size <= 4*page, true)
		}
	}
}

func TestTheJournalKeepsOutOfTheReserve(t *testing.T) {
	disk := simdisk.New(1)
	disk.SetFree(512<<20 + 1000)
	c := newCrowd(t, disk, 3, 1<<20).rounds(2)
	equal(t, "a journal", slices.Contains(must(disk.List(dataDir)), "journal"), false)
	c.wantWhole(t, disk.CutPower())
}

func TestAJournalInUseTakesNoMoreOfTheReserve(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 3, 1<<20).rounds(1)
	file := files(disk, journalDir, "")[0]
	before := string(contents(disk, file))
	disk.SetFree(512 << 20)
	wantErr(t, c.store.CheckSpace(partitions.Ordinary, 1<<50), partitions.ErrDiskFull) // So it measures now.
	c.rounds(2)
	equal(t, "the journal is unchanged", string(contents(disk, file)) == before, true)
	c.wantWhole(t, disk.CutPower())
}

func TestReplayBringsBackNothingThatWasDropped(t *testing.T) {
	for name, drop := range map[string]func(*crowd){
		"a truncation": func(c *crowd) {
			check(c.logs[0].Truncate(origin.Index + 2))
			c.synced[0] = c.synced[0][:1]
		},
		"a new log of the same name": func(c *crowd) {
			check(c.store.Remove(trialID(0)))
			c.logs[0], c.synced[0] = must(c.store.Create(trialID(0), origin)), nil
		},
		"a trim": func(c *crowd) {
			check(c.logs[0].Trim(c.logs[0].End().Offset, c.logs[0].End().Index))
			c.synced[0] = nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := simdisk.New(1)
			c := newCrowd(t, disk, 3, 1<<20).rounds(5)
			drop(c)
			for range 2 {
				for range 10 {
					c.wantWhole(t, disk.CutPower())
				}
				c.rounds(1)
			}
		})
	}
}

func TestReplayMayBeInterrupted(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 3, 1<<20).rounds(3)
	for _, crash := range []func(*simdisk.Disk, int, func(*simdisk.Disk)){(*simdisk.Disk).KillAfter, (*simdisk.Disk).CutPowerAfter} {
		for n := 1; ; n++ {
			var found *simdisk.Disk
			starting := c.withoutUnsynced(disk)
			crash(starting, n, func(after *simdisk.Disk) { found = after })
			if check(open(starting).Close()); found == nil {
				equal(t, "it crashed at all", n > 10, true)
				break
			}
			check(open(found).Close())
			c.wantWhole(t, found.CutPower())
		}
	}
}

func TestAFailedFsyncOfTheJournalIsNotTriedAgain(t *testing.T) {
	disk, journalSyncs := simdisk.New(1), 0
	var failing sync.Mutex
	c := newCrowd(t, spy{disk, func(op, name string, _ int) {
		failing.Lock()
		defer failing.Unlock()
		if op != "sync" {
			return
		}
		if disk.FailSyncs(nil); filepath.Dir(name) == journalDir && filepath.Base(name) != "spare" {
			if journalSyncs++; journalSyncs == 3 {
				disk.FailSyncs(errIO)
			}
		}
	}}, 3, 1<<20).rounds(6)
	equal(t, "fsyncs of the journal", journalSyncs, 3)
	for range 20 {
		c.wantWhole(t, disk.CutPower())
	}
	check(c.logs[0].Truncate(origin.Index + 2))
	c.synced[0] = c.synced[0][:1]
	c.wantWhole(t, disk.CutPower())
}

func TestTheJournalStaysIfASegmentCannotBeSynced(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 3, 1<<20).rounds(3)
	disk.FailSyncs(errIO)
	wantErr(t, c.logs[0].Truncate(origin.Index+3), errIO)
	disk.FailSyncs(nil)
	wantErr(t, c.logs[1].Truncate(origin.Index+3), errIO)
	wantErr(t, c.store.Close(), errIO)
	c.wantWhole(t, disk.CutPower())

	check(open(disk).Close()) // with the page cache as the failure left it
	c.wantWhole(t, disk.CutPower())
}

func TestDamageBeforeTheJournalsEntriesIsNoTornTail(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 1<<20)
	mark := contents(disk, dataDir+"/t-0/durable")
	c.round(200 << 10)
	c.rounds(1)
	found := disk.CutPower()
	tamper(found, dataDir+"/t-0/durable", func([]byte) []byte { return mark })
	flip(found, segmentOf(found, 0), 1000)
	removeAll(found, files(found, dataDir+"/t-0", "index")...)
	preview := only(partitions.Inspect(dataDir+"/t-0", partitions.InspectOptions{FS: found}))
	equal(t, "what Inspect expects to lose", fmt.Sprint(lostOffsets(preview)), "[{0 1}]")
	s := open(found)
	defer s.Close()
	_, err := s.Load(trialID(0))
	wantMessage(t, wantDamage(t, err), "arus repair")
}

func TestRemovingAFailedLogLeavesTheJournalInService(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 1<<20).rounds(3)
	disk.FailWrites(errIO)
	wantErr(t, c.logs[1].Append([]partitions.Entry{entry(c.logs[1].End())}), errIO)
	disk.FailWrites(nil)
	check(c.store.Remove(trialID(1)))
	check(c.logs[0].Truncate(origin.Index + 2))
}

func TestANameInAnotherCaseFreesTheJournalToo(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 1<<20).rounds(1)
	check(c.store.Remove(trialID(0)))
	must(c.store.Create(partitions.ID{Topic: "T", TopicID: "another"}, origin))
	equal(t, "the journal's files", fmt.Sprint(must(disk.List(journalDir))), "[spare]")
}

func TestReplayWritesToASegmentThatLooksSealed(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 1<<20).rounds(3)
	found := c.withoutUnsynced(disk)
	check(found.SetReadOnly(segmentOf(found, 0), true))
	c.wantWhole(t, found)
}

func TestOnlyTheNewerFileMayEndInATornBlock(t *testing.T) {
	disk := newGatedDisk()
	c := newCrowd(t, disk, 2, 2*page).rounds(2)
	older := files(disk, journalDir, "")[0]
	disk.armed.Store(true) // So the older file is not freed.
	c.rounds(1)
	found := disk.FS.(*simdisk.Disk).CutPower()
	<-disk.arrived
	<-disk.arrived
	disk.armed.Store(false)
	close(disk.proceed)

	flip(found, older, page)
	_, err := partitions.Open(dataDir, partitions.Options{FS: found, Logger: quiet})
	wantMessage(t, err, older+" is damaged at byte 4096")
}

func TestAFileThatReplayCannotWriteDoesNotBlockRepair(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 1<<20).rounds(3)
	found := c.withoutUnsynced(disk)
	bad := segmentOf(found, 1)
	failing := spy{found, func(op, name string, _ int) {
		if found.FailWrites(nil); op == "write" && name == bad {
			found.FailWrites(errIO)
		}
	}}
	_, err := partitions.Open(dataDir, partitions.Options{FS: failing, Logger: quiet})
	wantMessage(t, err, bad, errIO.Error(), "arus repair")

	consent := repairOn(failing)
	consent.BrokerState = true
	reports := must(partitions.Repair(dataDir+"/t-0", consent))
	equal(t, "the journal is set aside", reports[0].Repaired, true)
	equal(t, "records of the other log", reports[1].Records, 3)
}

func TestWhatHindersAReplayIsNoDamage(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 1<<20).rounds(3)
	for _, cause := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EACCES} {
		found := c.withoutUnsynced(disk)
		hindered := spy{found, func(op, name string, _ int) {
			if found.FailWrites(nil); op == "write" && strings.HasSuffix(name, ".log") {
				found.FailWrites(cause)
			}
		}}
		_, err := partitions.Open(dataDir, partitions.Options{FS: hindered, Logger: quiet})
		wantErr(t, err, cause)
		equal(t, "advice to repair", strings.Contains(err.Error(), "repair"), false)

		consent := repairOn(hindered)
		consent.BrokerState = true
		_, err = partitions.Repair(dataDir, consent)
		wantErr(t, err, cause)
		found.FailWrites(nil)
		c.wantWhole(t, found)
	}
}

func TestInspectCountsWhatIsOnlyInTheJournal(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 1<<20).rounds(3)
	found := c.withoutUnsynced(disk)
	before := tree(found, dataDir)
	counts := func(reports []partitions.Report, err error) (text string) {
		for _, r := range must(reports, err) {
			text += fmt.Sprint(filepath.Base(r.Dir), ":", r.Records, "+", r.Journaled, r.Damage, " ")
		}
		return text
	}
	equal(t, "Inspect", counts(partitions.Inspect(dataDir, partitions.InspectOptions{FS: found})), "orders-0:0+0 [] t-0:0+3 [] t-1:0+3 [] ")
	equal(t, "Inspect changed nothing", tree(found, dataDir) == before, true)
	equal(t, "Repair", counts(partitions.Repair(dataDir+"/t-1", repairOn(found))), "t-1:3+0 [] ")
	c.wantWhole(t, found)
}

func TestADamagedJournalIsRefusedUntilRepaired(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 8*page).rounds(3)
	for name, harm := range map[string]struct {
		change func([]byte) []byte
		lost   string // The last range is all that the damaged bytes could have held.
	}{
		"an id":      {func(b []byte) []byte { b[page+3]++; return b }, "[{1 2} {3 3145731}]"},
		"a size":     {func(b []byte) []byte { b[page+9]++; return b }, "[{1 2} {3 3145731}]"},
		"a record":   {func(b []byte) []byte { b[page+150]++; return b }, "[{1 2} {3 3145731}]"},
		"a lost end": {func(b []byte) []byte { return b[:page+10] }, "[{1 21889025}]"},
	} {
		t.Run(name, func(t *testing.T) {
			found := c.withoutUnsynced(disk)
			file := files(found, journalDir, "")[0]
			tamper(found, file, harm.change)
			_, err := partitions.Open(dataDir, partitions.Options{FS: found, Logger: quiet})
			wantMessage(t, err, file+" is damaged at byte 4096", "`arus repair /data`")
			equal(t, "what Inspect finds first", must(partitions.Inspect(dataDir, partitions.InspectOptions{FS: found}))[0].Damage[0].File, file)

			consent := repairOn(found)
			wantErr(t, must(partitions.Repair(dataDir, consent))[0].Err, partitions.ErrBrokerState)
			consent.BrokerState = true
			reports := must(partitions.Repair(dataDir, consent))
			equal(t, "the journal is kept", strings.HasPrefix(reports[0].Damage[0].SavedTo, journalDir+".damaged."), true)
			equal(t, "lost offsets", fmt.Sprint(lostOffsets(reports[len(reports)-1])), harm.lost)
			s := open(found)
			defer s.Close()
			sameFrames(t, "the first entry", must(allEntries(must(s.Load(trialID(1)))))[0], c.synced[1][0])
		})
	}
}

func TestARepairOfTheJournalMayBeInterrupted(t *testing.T) {
	disk := simdisk.New(1)
	c := newCrowd(t, disk, 2, 8*page).rounds(3)
	for step, finished := 1, false; !finished; step += 3 {
		found := c.withoutUnsynced(disk)
		tamper(found, files(found, journalDir, "")[0], func(b []byte) []byte { return b[:page+10] })
		finished = true
		after := found
		found.CutPowerAfter(step, func(d *simdisk.Disk) { after, finished = d, false })
		consent := repairOn(found)
		consent.BrokerState = true
		must(partitions.Repair(dataDir, consent))

		s, err := partitions.Open(dataDir, partitions.Options{FS: after, Logger: quiet})
		if err != nil {
			wantMessage(t, err, "arus repair")
			consent.FS = after
			must(partitions.Repair(dataDir, consent))
			s = open(after)
		}
		for i := range 2 {
			if end := must(s.Load(trialID(i))).End().Offset; end < 3 {
				t.Fatalf("after a power cut at step %d, log %d gives offset %d again", step, i, end)
			}
		}
		check(s.Close())
	}
}

// The folder is as a power cut left it, with every entry only in the journal. It stands for users' data, and is never made again.
func TestAJournalOfFormat1IsReplayed(t *testing.T) {
	dir := t.TempDir()
	check(os.CopyFS(dir, os.DirFS("testdata/journal-1")))
	s := must(partitions.Open(dir, partitions.Options{Logger: quiet}))
	defer s.Close()
	for i := range 2 {
		var values, want [][]byte
		for item, err := range batch.Items(join(must(allEntries(must(s.Load(trialID(i)))))), 0) {
			values = append(values, must(item, err).Decode().Value)
		}
		for n := range 3 {
			want = append(want, value(i+n, 100))
		}
		equal(t, "values", fmt.Sprintf("%s", values), fmt.Sprintf("%s", want))
	}
}

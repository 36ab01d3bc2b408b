package chaos

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/tests/chaos/check"
)

var plantFlag = flag.Bool("plant", false, "build the broker with each planted bug and run it; otherwise only see that each still fits the source")

// A bug is planted in a copy of the source, through the go command's overlay. So the broker has no switch for it.
type bug struct {
	name          string
	edits         []edit
	setup, faults string
	shows         check.Kind
}

type edit struct{ file, from, to string }

var bugs = []bug{
	// The brokers see for themselves that their logs lack what Pebble says they have, and refuse to start.
	{"no fsync", []edit{
		{"partitions/sync.go", "	began := time.Now()\n", `	began := time.Now()
			for l := range round {
				round.Answer(l, l.writable())
			}
			clear(round)
		`},
	}, "simulated-3", "power-cut", check.Broke},

	// The brokers cannot detect this one. It spares the logs of the catalog and the groups.
	{"an fsync after the acknowledgement", []edit{
		{"partitions/sync.go", "	began := time.Now()\n", `	began := time.Now()
			for l := range round {
				if l.folder[0] != '@' {
					time.AfterFunc(10*time.Millisecond, func() { _ = l.lockAndFlush() })
					round.Answer(l, nil)
					delete(round, l)
				}
			}
		`},
	}, "simulated-1", "power-cut", check.TwoValues},

	{"no fsync of the journal", []edit{
		{"partitions/internal/journal/journal.go", "	return f.Sync()\n", "	return nil\n"},
	}, "simulated-3", "power-cut", check.Broke},

	{"no dedupe", []edit{
		{"replication/replica/write.go", "	var sender *producer\n	if h.ProducerID != 0 {", "	var sender *producer\n	if h.ProducerID != 0 && w.Urgency != partitions.Ordinary {"},
	}, "binary-3", "lost-replies", check.Duplicate},

	{"an acknowledgement before the quorum", []edit{
		{"replication/multiraft/propose.go", "g.lead.proposals.takeDue(due, g.applied)",
			"g.lead.proposals.takeDue(due, map[bool]uint64{true: g.applied, false: 1 << 63}[g.config.Essential])"},
	}, "binary-3", "isolate+kill", check.Lost},

	{"a stale commit accepted", []edit{
		{"consumergroup/delivery/cursorset.go", "	delete(cs.byEpoch, c.epoch)\n", ""},
		{"consumergroup/rebalance.go", "	delete(p.group.epochs, Epoch(p.Epoch))\n", ""},
	}, "binary-1", "none", check.StaleCommit},

	{"an advance before the dead letter is stored", []edit{
		{"consumergroup/progress.go", "	p.Failure = s.decideFailure(p, p.Failure, c)\n",
			"	if p.Failure = s.decideFailure(p, p.Failure, c); p.deadLettering() {\n		s.moveTo(p, c.Offset+1)\n	}\n"},
	}, "simulated-1", "full-disk+slow-disk", check.LetterLate},

	{"no dedupe of a Kafka producer's batches", []edit{
		{"replication/replica/producers_kafka.go", "return Stored{BaseOffset: original.start, Count: count, Duplicate: true}, nil", "return Stored{}, nil"},
	}, "binary-1", "lost-replies", check.Duplicate},

	{"a Kafka commit kept only in memory", []edit{
		{"consumergroup/kafkaoffsets.go", "		if o.InLog {\n			s.moveTo(p, o.Commit.Offset)\n		}\n		s.setKafkaCommit(p, o.Commit)\n		s.save(p)\n",
			"		p.Committed, p.Unset, p.KafkaCommit = o.Commit.Offset, false, o.Commit\n"},
	}, "binary-1", "kill", check.CommitLost},

	{"tombstones dropped early", []edit{
		{"replication/replica/compaction.go", "now.cutoff(policy.TombstoneAge)", "now.cutoff(0)"},
	}, "binary-3", "kill", check.TombstoneEarly},
}

// This tests the checker and the faults: a run must find each planted bug.
func TestPlantedBugsAreCaught(t *testing.T) {
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			if overlay := b.plant(t); *plantFlag {
				b.catch(t, overlay)
			}
		})
	}
}

// plant returns the overlay's file.
func (b bug) plant(t *testing.T) string {
	dir, replace := t.TempDir(), map[string]string{}
	for i, e := range b.edits {
		original, err := filepath.Abs(filepath.Join("../..", e.file))
		need(t, err)
		source, err := os.ReadFile(original)
		need(t, err)
		if n := strings.Count(string(source), e.from); n != 1 {
			t.Fatalf("%s has %q %d times, not once; plant this bug afresh", e.file, e.from, n)
		}
		replace[original] = filepath.Join(dir, fmt.Sprint(i, ".go"))
		need(t, os.WriteFile(replace[original], []byte(strings.Replace(string(source), e.from, e.to, 1)), 0o644))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	need(t, err)
	need(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o644))
	return filepath.Join(dir, "overlay.json")
}

func (b bug) catch(t *testing.T, overlay string) {
	cmd := exec.Command("go", "test", "-count=1", "-vet=off", "-run", "TestChaos", ".", "-setups", b.setup, "-faults", b.faults, "-duration", "30s")
	cmd.Env = append(os.Environ(), "GOFLAGS=-overlay="+overlay, "TMPDIR="+t.TempDir(), testbroker.BinDirVariable+"="+t.TempDir())
	out, _ := cmd.CombinedOutput() // It must fail, and say why.
	_, finding, caught := strings.Cut(string(out), string(b.shows))
	if !caught {
		t.Fatalf("the run does not find that %s:\n%s", b.shows, out)
	}
	t.Log(b.shows, strings.Join(strings.Split(finding, "\n")[:2], ""))
}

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
	shows         kinds // the run must find each
}

type kinds []check.Kind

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
	}, "simulated-3", "power-cut", kinds{check.Broke}},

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
	}, "simulated-1", "power-cut", kinds{check.TwoValues}},

	{"no fsync of the journal", []edit{
		{"partitions/internal/journal/journal.go", "	return f.Sync()\n", "	return nil\n"},
	}, "simulated-3", "power-cut", kinds{check.Broke}},

	{"no dedupe", []edit{
		{"replication/replica/write.go", "	var sender *producer\n	if h.ProducerID != 0 {", "	var sender *producer\n	if h.ProducerID != 0 && w.Urgency != partitions.Ordinary {"},
	}, "binary-3", "lost-replies", kinds{check.Duplicate}},

	{"an acknowledgement before the quorum", []edit{
		{"replication/multiraft/propose.go", "g.lead.proposals.takeDue(due, g.applied)",
			"g.lead.proposals.takeDue(due, map[bool]uint64{true: g.applied, false: 1 << 63}[g.config.Essential])"},
	}, "binary-3", "isolate+kill", kinds{check.Lost}},

	{"a stale commit accepted", []edit{
		{"consumergroup/delivery/cursorset.go", "	delete(cs.byEpoch, c.epoch)\n", ""},
		{"consumergroup/rebalance.go", "	delete(p.group.epochs, Epoch(p.Epoch))\n", ""},
	}, "binary-1", "none", kinds{check.StaleCommit}},

	{"an advance before the dead letter is stored", []edit{
		{"consumergroup/progress.go", "	p.Failure = s.decideFailure(p, p.Failure, c)\n",
			"	if p.Failure = s.decideFailure(p, p.Failure, c); p.deadLettering() {\n		s.moveTo(p, c.Offset+1)\n	}\n"},
	}, "simulated-1", "full-disk+slow-disk", kinds{check.LetterLate}},

	{"no dedupe of a Kafka producer's batches", []edit{
		{"replication/replica/producers_kafka.go", "return Stored{BaseOffset: original.start, Count: count, Duplicate: true}, nil", "return Stored{}, nil"},
	}, "binary-1", "lost-replies", kinds{check.Duplicate}},

	{"a Kafka commit kept only in memory", []edit{
		{"consumergroup/kafkaoffsets.go", "		s.commitForKafka(p, o.Commit, o.InLog)\n",
			"		p.Committed, p.Unset, p.KafkaCommit = o.Commit.Offset, false, o.Commit\n"},
	}, "binary-1", "kill", kinds{check.CommitLost}},

	{"tombstones dropped early", []edit{
		{"replication/replica/compaction.go", "now.cutoff(policy.TombstoneAge)", "now.cutoff(0)"},
	}, "binary-3", "kill", kinds{check.TombstoneEarly}},

	{"groups that do not wait at a cut", []edit{
		{"consumergroup/cuts.go", "p == nil || !p.reached(cut) {", "p == nil {"},
	}, "simulated-1", "grow", kinds{check.StreamOrderAcrossGrowth, check.QueueOrderAcrossGrowth}},

	{"aborted records served", []edit{
		{"replication/replica/aborted.go", "return batch.Hide(run, aborted.have), nil", "return run, nil"},
	}, "simulated-1", "none", kinds{check.AbortedRead, check.FailedOutput}},

	{"followers that take aborts for commits", []edit{
		{"replication/replica/transactions.go", "		m.transactions.finish(index, h, marker)\n",
			"		m.transactions.finish(index, h, &stored.Marker{Transaction: marker.GetTransaction(), Commit: marker.GetCommit() || m.leader == nil})\n"},
	}, "simulated-3", "none", kinds{check.ReadersDiffer}},

	{"a decision kept only in memory", []edit{
		{"transactions/end.go", "		s.delete(p)\n	} else {\n		s.use(p)\n	}\n", "		s.delete(p)\n	}\n"},
	}, "simulated-3", "kill-coordinator", kinds{check.Torn}},

	{"an opening that fences nobody", []edit{
		{"transactions/producers.go", "	s.lastEpoch++\n", "	if p != nil && !p.Deleted {\n		return p, nil\n	}\n	s.lastEpoch++\n"},
	}, "simulated-1", "none", kinds{check.FencedWrite}},

	{"a late commit or abort that ends the next transaction", []edit{
		{"transactions/machine.go", "	case t.GetNumber() < p.Current.GetNumber():\n		return nil, errEnded(p, t)\n", ""},
	}, "simulated-1", "none", kinds{check.TwoOutcomes}},

	{"a commit of an aborted transaction confirmed", []edit{
		{"server/internal/broker/transactions.go", `return nil, errAborted(t, "an earlier call aborted it")`, "return new(arusv1.CommitTransactionResponse), nil"},
	}, "simulated-1", "none", kinds{check.TransactionLost}},

	{"a late batch that joins the next transaction", []edit{
		{"server/internal/broker/participants.go", "p.added.GetNumber() == t.GetNumber()", "p.added.GetNumber() >= t.GetNumber()"},
		{"replication/replica/transactions.go", "open.GetTransaction().GetNumber() == t.GetNumber()", "open.GetTransaction().GetNumber() >= t.GetNumber()"},
	}, "simulated-1", "none", kinds{check.LateRecord}},

	{"a checkpoint kept only in memory", []edit{
		{"transactions/producers.go", "		s.Changes = append(s.Changes, stored.Put(key(p.name(), kindCheckpoint), &stored.ProducerCheckpoint{Value: checkpoint}))\n", ""},
	}, "simulated-1", "kill", kinds{check.WrongCheckpoint}},

	{"acks that do not commit with their transaction", []edit{
		{"consumergroup/transactions.go", "s.endPendingAcks(pending, c.Marker.GetCommit())", "s.endPendingAcks(pending, c.Marker.GetCommit() && t.GetNumber() != 3)"},
	}, "simulated-1", "none", kinds{check.OutputTwice}},

	{"an output left out of its transaction", []edit{
		{"clients/go/committer.go", "j < len(o.records) && refused[i] == nil", "j < len(o.records) && refused[i] == nil && i != 1"},
	}, "simulated-1", "none", kinds{check.OutputMissing}},

	{"uncommitted records served to Kafka's read_committed", []edit{
		{"server/internal/kafka/isolation.go", "if level == readUncommitted {", "if level >= readUncommitted {"},
	}, "simulated-1", "none", kinds{check.AbortedRead}},

	{"scheduled records released by the leader's own clock", []edit{
		{"cluster/node.go", "ExpiryTime: n.clock.ExpiryTime,", "ExpiryTime: func(time.Duration) time.Time { return o.Clock.Now() },"},
	}, "simulated-3", "clock", kinds{check.Early}},

	{"released records that only the leader deletes", []edit{
		{"replication/replica/scheduling.go", "	for _, e := range entries {\n", `	for _, e := range entries {
			if e.Frame.Header().Scheduling == batch.Released && s.replica.leaderTerm() == 0 {
				continue
			}
		`},
	}, "simulated-3", "kill", kinds{check.ScheduledTwice}},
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
	for _, kind := range b.shows {
		_, finding, caught := strings.Cut(string(out), string(kind))
		if !caught {
			t.Fatalf("the run does not find that %s:\n%s", kind, out)
		}
		t.Log(kind, strings.Join(strings.Split(finding, "\n")[:2], ""))
	}
}

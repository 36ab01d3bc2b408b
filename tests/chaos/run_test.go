package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/arusmq/arus/tests/chaos/check"
	"github.com/arusmq/arus/tests/chaos/history"
)

// patience bounds every wait. Only a failing run uses it up.
const patience = 90 * time.Second

// A setup is some brokers: processes of the built binary, or the same server in this
// process, with a simulated disk and clock.
type setup struct {
	simulated bool
	size      int
}

var hostNames = map[bool]string{false: "binary", true: "simulated"}

func (s setup) String() string { return fmt.Sprint(hostNames[s.simulated], "-", s.size) }

func parseSetup(name string) (s setup, _ error) {
	host, size, _ := strings.Cut(name, "-")
	s.simulated = host == hostNames[true]
	if s.size, _ = strconv.Atoi(size); s.String() != name || s.size < 1 || s.size == 2 {
		return s, fmt.Errorf("%q is no setup; use one such as binary-3 or simulated-1, and not 2 brokers", name)
	}
	return s, nil
}

// A scenario is all that is chosen about a run. Its seed fixes the faults, their targets and
// their lengths. The rest is up to the machine's timing, so a failure may need several tries.
type scenario struct {
	setup
	mix  string
	seed uint64
}

// A run is a scenario being played.
type run struct {
	scenario
	*history.Writer
	t   *testing.T
	dir string // has the history, the logs and the binary's data

	ctx   context.Context // ends when the run is over, or stuck
	abort context.CancelFunc
	tasks sync.WaitGroup

	brokers []*broker
	victim  *broker // the only one that ever loses data
	actors  []*actor
	watch   watch

	kafkaRequests atomic.Uint64 // numbers the commits of the Kafka groups, and the queries of their offsets

	filtered      *filtered
	growing       *growing
	transactional *transactional
	clientLog     *os.File // of the clients in this process

	removing sync.Mutex // held while a broker is on its way out and back in
	// copying is held from the copy of a folder until its broker is rebuilt. Other faults
	// that empty or damage a folder hold it for reading.
	copying sync.RWMutex
	// Each of these lets one fault of its kind go on at a time.
	seeking, remaking, filling sync.Mutex

	inflicted tally
}

func (s scenario) play(t *testing.T) {
	random := rand.New(rand.NewPCG(s.seed, 0))
	faults, err := s.chooseFaults(random)
	need(t, err)
	r := s.prepare(t)
	r.victim = pick(random, r.brokers)

	r.createTopicsAndGroups()
	r.createTable()
	r.filtered = r.newFiltered()
	r.growing = r.newGrowing()
	r.transactional = r.newTransactional()
	stopSending := r.startWorkload()
	r.awaitActors()
	r.awaitProgress()
	stopTransacting := r.transactional.start() // Any sooner, it would only slow the programs' start.
	began := time.Now()
	for n := 0; r.ctx.Err() == nil && (n < *rounds || time.Since(began) < *duration); n++ {
		r.round(random, faults, s.operationsOf(n))
	}
	r.awaitActors()
	r.awaitProgress()
	lasted := time.Since(began)
	r.Add(history.Event{Op: history.Healed, Who: "run"})
	stopTransacting()
	stopSending()
	r.drain()
	<-r.transactional.done
	r.finish()
	r.checkHistory(lasted)
}

func (s scenario) prepare(t *testing.T) *run {
	dir, err := os.MkdirTemp("", fmt.Sprintf("arus-chaos-%s-%d-", s.setup, s.seed)) //nolint:usetesting // A failure keeps it.
	need(t, err)
	r := &run{scenario: s, t: t, dir: dir, inflicted: tally{counts: map[string]int{}}}
	r.Writer, err = history.Open(r.historyPath())
	need(t, err)
	t.Cleanup(func() {
		r.Close()
		if !t.Failed() {
			need(t, os.RemoveAll(dir))
			return
		}
		t.Logf("seed %d failed; its history and logs are in %s\ngo test ./tests/chaos -run TestChaos -setups %s -faults %s -seed %[1]d -duration %[5]v -rounds %d",
			s.seed, dir, s.setup, s.mix, *duration, *rounds)
	})
	r.clientLog = r.logFile("clients")
	r.ctx, r.abort = context.WithCancel(context.Background())
	r.startBrokers()
	t.Cleanup(r.finish)
	return r
}

func (r *run) historyPath() string { return filepath.Join(r.dir, "history.jsonl") }

// logFile opens the log of a broker or an actor.
func (r *run) logFile(name string) *os.File {
	f, err := os.Create(filepath.Join(r.dir, name+".log"))
	need(r.t, err)
	r.t.Cleanup(func() { f.Close() })
	return f
}

// round inflicts a few faults that overlap, and returns once they are healed. Often it then waits
// for progress, so that no later restart can hide what is stuck; else the next finds things half mended.
func (r *run) round(random *rand.Rand, faults, operations []fault) {
	var chosen []fault
	for range 1 + random.IntN(min(3, len(faults))) {
		chosen = append(chosen, pick(random, faults))
	}
	var under sync.WaitGroup
	for i, f := range append(chosen, operations...) {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		under.Go(func() {
			r.sleep(between(own, 0, time.Duration(i)*time.Second+300*time.Millisecond))
			r.inflicted.add(f.name, 1)
			f.inflict(&injection{run: r, Rand: own, name: f.name})
		})
	}
	under.Wait()
	if random.IntN(3) == 0 {
		r.awaitProgress()
	} else {
		r.sleep(between(random, 0, 1500*time.Millisecond))
	}
}

// finish ends all that the run started.
func (r *run) finish() {
	r.abort()
	r.tasks.Wait()
	for _, a := range r.actors {
		a.life.kill()
	}
	for _, b := range r.brokers {
		b.life.kill()
	}
}

func (r *run) checkHistory(lasted time.Duration) {
	events, err := history.Load(r.historyPath())
	need(r.t, err)
	result := check.History(events)
	for kind, a := range result.Anomalies {
		// A run that was stuck has no final logs, which would make everything look lost.
		if result.Events[history.Stuck] == 0 || !needsFinalLogs[kind] {
			r.t.Errorf("%s (%d):\n%s", kind, a.Count, strings.Join(a.Cases, "\n"))
		}
	}
	if r.t.Failed() {
		return
	}
	totals.add("runs passed", 1)
	totals.add("seconds under faults", int(lasted.Seconds()))
	for name, n := range r.inflicted.counts {
		totals.add("faults: "+name, n)
	}
	for _, op := range []history.Op{
		history.Stored, history.Refused, history.Unknown, history.Delivered, history.Confirmed, history.Denied, history.DeadLetter,
		history.Polled, history.OffsetCommitted, history.OffsetFenced, history.OffsetShown,
		history.Handled, history.Sought, history.Redriven, history.Unbound, history.Grown, history.SetAside,
		history.Answered, history.RequestFailed, history.RequestRefused, history.RequestUnknown,
		history.Changed, history.Scanned, history.KeyErased, history.GrowingGrew, history.GrowingHandled,
		history.Scheduled, history.Cancelled, history.Arrived,
		history.Opened, history.DidCommit, history.DidAbort, history.InDoubt, history.Replayed, history.Emitting,
	} {
		totals.add("events: "+string(op), result.Events[op])
	}
}

var needsFinalLogs = map[check.Kind]bool{
	check.Lost: true, check.Unfinished: true, check.Skip: true, check.KeyOrder: true, check.CommitAhead: true, check.TooLittle: true,
	check.OldCopyKept: true,
}

// errShrinking means that a wait is making progress, as when a backlog shrinks on a slow machine.
var errShrinking = errors.New("it is on its way")

// await waits until there is no obstacle. If one stays as it is, the run is stuck and ends.
func (r *run) await(what string, obstacle func() error) {
	for deadline := time.Now().Add(patience); r.ctx.Err() == nil; r.sleep(100 * time.Millisecond) {
		err := obstacle()
		if err == nil {
			return
		}
		if errors.Is(err, errShrinking) {
			deadline = time.Now().Add(patience)
		} else if time.Now().After(deadline) {
			r.Add(history.Event{Op: history.Stuck, Who: "run", Text: fmt.Sprintf("gave up waiting until %s: %v", what, err)})
			r.keepEvidence()
			r.abort()
		}
	}
}

func (r *run) broke(who string, cause any) {
	r.Add(history.Event{Op: history.Broke, Who: who, Text: fmt.Sprint(cause)})
}

func (r *run) sleep(d time.Duration) { sleep(r.ctx, d) }

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

// unless returns an error if a condition does not hold.
func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

package transactions

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A world is a machine with its Pebble, on fake time.
type world struct {
	t    *testing.T
	db   *pebble.DB
	m    *Machine
	term uint64
	now  time.Time
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

func newWorld(t *testing.T) *world {
	db, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem(), Logger: quiet{pebble.DefaultLogger}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	w := &world{t: t, db: db, now: time.Unix(1e9, 0)}
	w.failOver("")
	return w
}

func describe(endings []Ending) (text string) {
	for _, e := range endings {
		outcome := map[bool]string{true: "commit", false: "abort"}[e.Marker.GetCommit()]
		text += fmt.Sprint(outcome, " ", e.Marker.GetTransaction().GetNumber(), " in ", e.Logs, e.Groups)
	}
	return text
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// failOver replaces the machine with one loaded from Pebble, and compares the endings that it resumes with their description.
func (w *world) failOver(want string) {
	w.t.Helper()
	w.term++
	m, endings, err := Load(w.db, w.term, w.now)
	equal(w.t, err, nil)
	equal(w.t, describe(endings), want)
	w.m = m
}

// expect runs a command, and compares its endings or its refusal with their description.
func (w *world) expect(c Command, want string) {
	w.t.Helper()
	result, err := w.m.Step(w.now, c)
	equal(w.t, stored.Write(w.db, pebble.NoSync, result.Changes...), nil)
	got := describe(result.Endings)
	if err != nil {
		got = errs.From(err).Reason.Error()
	}
	equal(w.t, got, want)
}

func (w *world) open(name, want string) *arusv1.Transaction {
	w.t.Helper()
	opened := new(arusv1.OpenProducerResponse)
	w.expect(Open{Name: name, Opened: opened}, want)
	return opened.GetTransaction()
}

// end asks for an outcome, and returns whether the transaction has committed.
func (w *world) end(t *arusv1.Transaction, commit bool, want string) bool {
	w.t.Helper()
	var outcome Outcome
	w.expect(End{Transaction: t, Commit: commit, Outcome: &outcome}, want)
	return outcome.Committed
}

func (w *world) keys() int {
	all, err := stored.Dump(w.db, stored.Key(stored.GroupsPrefix))
	equal(w.t, err, nil)
	return len(all)
}

func after(t *arusv1.Transaction) *arusv1.Transaction {
	return &arusv1.Transaction{Producer: t.Producer, Epoch: t.Epoch, Number: t.Number + 1}
}

func TestADecisionOutlivesItsCoordinatorAndTheNextTransactionWaitsForIt(t *testing.T) {
	w := newWorld(t)
	first := w.open("p", "")
	w.expect(AddPartition{first, "t/0"}, "")
	w.expect(AddGroup{first, "g"}, "")
	w.failOver("")
	w.expect(AddPartition{first, "t/1"}, "")
	equal(t, w.end(first, true, "commit 1 in [t/0 t/1] [g]"), true)
	w.failOver("commit 1 in [t/0 t/1] [g]")

	equal(t, w.end(first, false, ""), true)
	w.expect(AddPartition{first, "t/2"}, "TRANSACTION_ENDED")
	_, err := w.m.Step(w.now, AddPartition{after(first), "t/0"})
	equal(t, errors.Is(err, ErrEnding) && errs.Retryable(err), true)
	w.expect(Finish{first}, "")
	w.expect(AddPartition{after(first), "t/0"}, "")
	w.expect(Finish{first}, "")
	equal(t, w.end(first, true, ""), true)
	equal(t, w.end(after(first), false, "abort 2 in [t/0] []"), false)
}

func TestATimeoutCountsFromTheBeginningThroughAFailover(t *testing.T) {
	w := newWorld(t)
	first := w.open("p", "")
	w.now = w.now.Add(time.Hour)
	w.expect(AddPartition{first, "t/0"}, "")
	w.now = w.now.Add(defaultTimeout - time.Millisecond)
	w.failOver("")
	w.expect(Tick{}, "")
	w.now = w.now.Add(time.Millisecond)
	w.expect(Tick{}, "abort 1 in [t/0] []")
	equal(t, w.end(first, true, ""), false)
}

func TestACoordinatorWithASlowClockProlongsNoTransaction(t *testing.T) {
	w := newWorld(t)
	w.expect(AddPartition{w.open("p", ""), "t/0"}, "")
	w.now = w.now.Add(-24 * time.Hour)
	w.failOver("")
	w.now = w.now.Add(defaultTimeout)
	w.expect(Tick{}, "abort 1 in [t/0] []")
}

func TestAnOutcomeIsTrueOrSaidToBeUnknown(t *testing.T) {
	w := newWorld(t)
	committed := w.open("p", "")
	w.end(committed, true, "")
	w.expect(AddPartition{after(committed), "t/0"}, "")
	w.open("p", "abort 2 in [t/0] []")
	w.end(after(committed), true, "PRODUCER_FENCED")
	for range rememberedEpochs - 1 {
		w.end(w.open("p", ""), true, "")
	}
	equal(t, w.end(committed, false, ""), true)

	latest := w.open("p", "")
	w.end(latest, true, "")
	w.end(committed, true, "UNKNOWN_PRODUCER")
	w.end(after(latest), true, "")
	w.end(latest, false, "UNKNOWN_PRODUCER")
}

func TestADeletedNameLeavesNoKeyOnceItsMarkersAreWritten(t *testing.T) {
	w := newWorld(t)
	first := w.open("p", "")
	w.expect(End{Transaction: first, Commit: true, Checkpoint: []byte("7"), Outcome: new(Outcome)}, "")
	w.expect(AddPartition{after(first), "t/0"}, "")
	w.expect(Delete{"p", new(bool)}, "abort 2 in [t/0] []")
	w.failOver("abort 2 in [t/0] []")
	w.expect(AddPartition{after(after(first)), "t/0"}, "UNKNOWN_PRODUCER")
	w.expect(Finish{after(first)}, "")
	equal(t, w.keys(), 0)
	equal(t, w.m.participants+w.m.checkpointBytes, 0)
}

func TestIdleNamesExpireUnlessTheyHaveACheckpoint(t *testing.T) {
	w := newWorld(t)
	w.open("plain", "")
	w.open(names.GenerateProducer(""), "")
	w.expect(End{Transaction: w.open("relay", ""), Commit: true, Checkpoint: []byte("7"), Outcome: new(Outcome)}, "")
	began := w.now
	expireAt := func(clusterTime time.Duration, want int64) {
		t.Helper()
		w.expect(Expire{func(time.Duration) time.Time { return began.Add(clusterTime) }}, "")
		equal(t, w.m.Totals().Producers, want)
	}
	expireAt(nameRetention, 3) // The cluster's clocks alone are not trusted.
	w.now = w.now.Add(nameRetention)
	expireAt(0, 3) // Nor is the coordinator's.
	expireAt(generatedNameRetention, 2)
	expireAt(nameRetention, 1)
}

func TestRequestsOverALimitChangeNothing(t *testing.T) {
	w := newWorld(t)
	w.expect(Open{Name: "p", Timeout: maxTimeout + 1, Opened: new(arusv1.OpenProducerResponse)}, "INVALID_REQUEST")
	first := w.open("p", "")
	for i := range maxParticipants {
		_, err := w.m.Step(w.now, AddPartition{first, fmt.Sprint("t/", i)})
		equal(t, err, nil)
	}
	w.expect(AddGroup{first, "g"}, "LIMIT_EXCEEDED")
	w.expect(End{Transaction: first, Commit: true, Checkpoint: bytes.Repeat([]byte("x"), maxCheckpointBytes+1), Outcome: new(Outcome)}, "INVALID_REQUEST")
	equal(t, w.m.Totals().Open, 1)
	w.expect(End{Transaction: w.open(names.GenerateProducer(""), ""), Commit: true, Checkpoint: []byte("7"), Outcome: new(Outcome)}, "INVALID_REQUEST")
}

func TestOnlyATransactionThatWillGetNoMarkerIsResolved(t *testing.T) {
	w := newWorld(t)
	first := w.open("p", "")
	w.expect(AddPartition{first, "t/0"}, "")
	equal(t, w.m.Resolve(first), nil)
	w.end(first, true, "commit 1 in [t/0] []")
	equal(t, w.m.Resolve(first), nil)
	w.expect(Finish{first}, "")
	equal(t, w.m.Resolve(first).GetCommit(), true)
	for _, lost := range []*arusv1.Transaction{after(first), {Producer: "forgotten", Epoch: 1, Number: 1}} {
		equal(t, w.m.Resolve(lost).GetTransaction(), lost)
		equal(t, w.m.Resolve(lost).GetCommit(), false)
	}
}

func TestOnePrincipalCannotUseUpTheNames(t *testing.T) {
	w := newWorld(t)
	first := w.open(names.GenerateProducer("greedy"), "")
	w.failOver("")
	for range maxGeneratedEach - 1 {
		_, err := w.m.Step(w.now, Open{Name: names.GenerateProducer("greedy"), Opened: new(arusv1.OpenProducerResponse)})
		equal(t, err, nil)
	}
	w.open(names.GenerateProducer("greedy"), "LIMIT_EXCEEDED")
	w.open(names.GenerateProducer("modest"), "")
	w.open("chosen", "")
	w.expect(Delete{first.GetProducer(), new(bool)}, "")
	w.open(names.GenerateProducer("greedy"), "")
}

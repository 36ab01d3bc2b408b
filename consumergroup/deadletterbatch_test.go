package consumergroup

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/ranges"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// withWaitingDeadLetters returns a queue that has stored the dead letter of offset 0, and has those of 1 to 4 waiting.
func withWaitingDeadLetters(t *testing.T) *queueWorld {
	p := newQueueWorld(t, nil, oneLog("-----"))
	p.expect(worker(1, "a", 5), "1: enlisted", "1: granted t [0 1 2 3 4]")
	for offset := range int64(5) {
		if _, err := p.run(Fail{Session: 1, Epoch: first, Offset: offset, Reject: true}); err != nil {
			t.Fatal(err)
		}
	}
	effects, _ := p.run(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1})
	expectBatch(t, effects, "sequence 1, unsized true: [1 2 3 4]")
	return p
}

func expectBatch(t *testing.T, effects []Effect, want string) {
	t.Helper()
	var got []string
	for _, effect := range effects {
		if work, ok := effect.(Perform); ok {
			var offsets []int64
			for _, letter := range work.DeadLetters {
				offsets = append(offsets, letter.Offset)
			}
			got = append(got, fmt.Sprintf("sequence %d, unsized %v: %v", work.Sequence, work.Unsized, offsets))
		}
	}
	if !slices.Equal(got, []string{want}) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestANewCoordinatorSendsTheBatchThatTheLastMayHaveSent(t *testing.T) {
	p := withWaitingDeadLetters(t)
	expectBatch(t, p.failOver(), "sequence 1, unsized false: [1]") // All that release 1 leaves is like this.

	p = withWaitingDeadLetters(t)
	p.expect(SizeBatch{Group: "g", Intent: 2, Size: 3})
	expectBatch(t, p.failOver(), "sequence 1, unsized false: [1 2 3]")
	effects, _ := p.run(Finish{Group: "g", Intent: 2, TopicID: "dlq", Offset: 1, Count: 2}) // One record was gone.
	expectBatch(t, effects, "sequence 2, unsized true: [4]")
	view, _ := p.m.View("g", p.now)
	if view.DeadLetterCount != 3 || p.status().CommittedOffset != 4 {
		t.Fatalf("there are %d dead letters, and the group is at %d", view.DeadLetterCount, p.status().CommittedOffset)
	}
}

func TestARedriveAndADeletionDoNotWaitForDeadLetters(t *testing.T) {
	p := withWaitingDeadLetters(t)
	p.expect(TakeDeadLetters{Group: "g", Ranges: ranges.Of(0), Redrive: true, Taken: new(int64)}, "intent 6, sequence 0: redrive from 0")
	p.expect(Finish{Group: "g", Intent: 6, TopicID: "retry", Count: 1}, "trim dlq to 1")
	p.expect(Leave{1})
	p.expect(Delete{"g"}, "intent 7, sequence 0: delete")
	p.expect(Finish{Group: "g", Intent: 2, TopicID: "dlq", Offset: 1, Count: 1}, "GROUP_NOT_FOUND")
	p.expect(Finish{Group: "g", Intent: 7})
	if left, err := stored.Dump(p.db, stored.Key(Prefix)); len(left) > 0 || err != nil {
		t.Fatalf("Pebble still has %v (%v)", left, err)
	}
}

func TestRenumberingDeadLettersLeavesARedriveItsNumbers(t *testing.T) {
	p := withWaitingDeadLetters(t)
	p.expect(TakeDeadLetters{Group: "g", Ranges: ranges.Of(0), Redrive: true, Taken: new(int64)}, "intent 6, sequence 0: redrive from 0")
	p.expect(Renumber{Group: "g", Intent: 2, ProducerID: 8})
	var numbers []uint64
	for _, effect := range p.failOver() {
		if work, ok := effect.(Perform); ok {
			numbers = append(numbers, work.ProducerID, work.Sequence)
		}
	}
	if want := []uint64{8, 0, 7, 0}; !slices.Equal(numbers, want) {
		t.Fatalf("the dead letters and the redrive have the producers and sequences %v, want %v", numbers, want)
	}
}

func TestOnlyAChangeOfBindingsCountsAsOne(t *testing.T) {
	w := newWorld(t)
	var watch BindingWatch
	expect := func(c Command, want bool) {
		t.Helper()
		result, err := w.m.Step(w.now, c)
		if got := watch.Changed(result.Changes); err != nil || got != want {
			t.Fatalf("%+v: changed is %v, want %v (%v)", c, got, want, err)
		}
	}
	expect(join(1, "group", topic("t", 1)), true)
	expect(join(2, "group", topic("t", 1)), false)
	expect(Fail{Session: 2, Epoch: e(1, 2), Reject: true}, false)
	expect(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1}, false)
	filtered := topic("t", 1)
	filtered.Filters = []*arusv1.Filter{{Route: new("eu.*")}}
	expect(Update{Group: "g", Bind: []Binding{filtered}}, true)
	expect(Update{Group: "g", Unbind: []*arusv1.Binding{{Topic: "t"}}}, true)
}

func TestDeadLettersThatShareAKeyOutliveACoordinator(t *testing.T) {
	setUp := func() *queueWorld {
		p := newQueueWorld(t, nil, oneLog("-----"))
		p.expect(worker(1, "a", 5), "1: enlisted", "1: granted t [0 1 2 3 4]")
		p.expect(Fail{Session: 1, Epoch: first, Offset: 3, Delay: new(time.Duration)}, "1: granted t [3] (1 failed)")
		rejects := FailEach{Refusals: map[int32]error{}}
		for offset := range int64(4) {
			rejects.Fails = append(rejects.Fails, Fail{Session: 1, Epoch: first, Offset: offset, Reject: true})
		}
		p.expect(rejects, "intent 1, sequence 0: dead-letter t/0@0 after 1: ")
		p.expect(Leave{1})
		p.expect(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1}, "intent 2, sequence 1: dead-letter t/0@1 after 1: ")
		p.expect(SizeBatch{Group: "g", Intent: 2, Size: 2})
		return p
	}
	p := setUp()
	expectBatch(t, p.failOver(), "sequence 1, unsized false: [1 2]")
	p.expect(worker(1, "a", 5), "1: enlisted", "1: granted t [4]")
	p.expect(ack(1, 4))
	p.expect(Finish{Group: "g", Intent: 2, TopicID: "dlq", Offset: 1, Count: 2}, "intent 4, sequence 2: dead-letter t/0@3 after 2: ")
	expectBatch(t, p.failOver(), "sequence 2, unsized false: [3]")
	p.expect(Finish{Group: "g", Intent: 4, TopicID: "dlq", Offset: 3, Count: 1})
	for _, kind := range []string{kindIntent, kindFailureState, kindQueued} {
		if left, err := stored.Dump(p.db, stored.Key(Prefix, "g", kind)); len(left) > 0 || err != nil {
			t.Fatalf("Pebble still has %v (%v)", left, err)
		}
	}

	p = setUp() // A recovery begins a new epoch, in which they still wait.
	p.expect(Reconcile{End: func(string, int32) (int64, bool) { return 5, true }, ProducerID: func() uint64 { return 8 }})
	p.failOver()
	p.expect(worker(1, "a", 5), "1: enlisted", "1: granted t [4]")

	p = setUp() // After a seek they do not.
	p.expect(Seek{Group: "g", Targets: []Target{{"t", 0, 0, false}}})
	p.expect(worker(1, "a", 1), "1: enlisted", "1: granted t [0]")
	p.expect(Leave{1})
	p.failOver()
	p.expect(worker(1, "a", 5), "1: enlisted", "1: granted t [0 1 2 3 4]")
}

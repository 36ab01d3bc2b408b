package multiraft

import (
	"context"
	"testing"
)

func TestAnEssentialGroupDoesNotWaitBehindPartitionsForAWorker(t *testing.T) {
	s := newScheduler(t.Context())
	first, second, essential := new(Group), new(Group), &Group{config: Config{Essential: true}}
	for _, g := range []*Group{first, second, essential} {
		s.schedule(g)
	}
	for i, want := range []*Group{essential, first, second} {
		if s.dequeue() != want {
			t.Fatalf("turn %d went to another group", i)
		}
	}
}

func TestAGroupIsQueuedOnceAndNeverForTwoWorkers(t *testing.T) {
	s, g := newScheduler(t.Context()), new(Group)
	expectQueued := func(want int, when string) {
		t.Helper()
		if len(s.queue) != want {
			t.Fatalf("%s, the queue has %d groups, not %d", when, len(s.queue), want)
		}
	}
	s.schedule(g)
	s.schedule(g)
	expectQueued(1, "after two calls")
	s.dequeue()
	s.schedule(g)
	expectQueued(0, "while a worker runs it")
	s.finish(g)
	expectQueued(1, "after a turn during which it was scheduled")
	s.finish(s.dequeue())
	expectQueued(0, "after a turn during which it was not")
}

func TestAClosedSchedulerGivesWorkersNoGroup(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	s, result := newScheduler(ctx), make(chan *Group)
	go func() { result <- s.dequeue() }()
	s.close(cancel)
	s.schedule(new(Group))
	if <-result != nil || s.dequeue() != nil {
		t.Fatal("a worker got a group")
	}
}

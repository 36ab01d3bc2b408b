package multiraft

import "testing"

func TestAnEssentialGroupDoesNotWaitBehindPartitionsForAWorker(t *testing.T) {
	h := &Host{ctx: t.Context()}
	first, second, essential := new(Group), new(Group), &Group{config: Config{Essential: true}}
	for _, g := range []*Group{first, second, essential} {
		h.schedule(g)
	}
	for i, want := range []*Group{essential, first, second} {
		if h.dequeue() != want {
			t.Fatalf("turn %d went to another group", i)
		}
	}
}

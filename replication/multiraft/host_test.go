package multiraft

import "testing"

func TestALedgerDoesNotWaitBehindPartitionsForAWorker(t *testing.T) {
	h := &Host{ctx: t.Context()}
	first, second, ledger := new(Group), new(Group), &Group{config: Config{Essential: true}}
	for _, g := range []*Group{first, second, ledger} {
		h.schedule(g)
	}
	for i, want := range []*Group{ledger, first, second} {
		if h.take() != want {
			t.Fatalf("turn %d went to another group", i)
		}
	}
}

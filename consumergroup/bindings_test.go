package consumergroup

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func routed(name string, patterns ...string) Binding {
	b := topic(name, 1)
	for _, pattern := range patterns {
		b.Filters = append(b.Filters, &arusv1.Filter{Route: new(pattern)})
	}
	return b
}

var sweep = Sweep{UntilAcked: func(string) bool { return true }, Beyond: func(_ string, _ int32, offset int64) bool { return offset < 100 }}

func TestAGroupKeepsItsPlaceWhileItHasAnyBindingToATopic(t *testing.T) {
	w := newWorld(t)
	unbind := func(pattern string) []*arusv1.Binding {
		return []*arusv1.Binding{{Topic: "t", Filter: &arusv1.Filter{Route: new(pattern)}}}
	}
	w.expect(Create{Group: "g", Bindings: []Binding{routed("t", "a", "b*")}}, "INVALID_REQUEST")
	w.expect(Create{Group: "g", Bindings: []Binding{routed("t", "a", "b", "a")}})
	w.expect(join(1, "x", topic("t", 1)), "1: assigned t/0@0=e1.1")
	if filters := w.m.Filters("t"); len(filters) != 2 {
		t.Fatalf("%v", filters)
	}
	w.expect(Commit{1, e(1, 1), 5})
	w.expect(Commit{1, e(1, 1), 4})
	w.expect(Update{Group: "g", Unbind: unbind("c")}, "INVALID_REQUEST")
	w.expect(Update{Group: "g", Unbind: unbind("a"), Bind: []Binding{routed("t", "a")}}, "INVALID_REQUEST")
	w.expect(Update{Group: "g", Bind: []Binding{routed("t", "a")}})
	w.expect(Update{Group: "g", Unbind: unbind("a")}, "1: assigned t/0@5=e1.2")
	w.expect(Update{Group: "g", Unbind: []*arusv1.Binding{{Topic: "t"}}, Bind: []Binding{routed("t", "c")}}, "1: assigned t/0@5=e1.3")
	w.expect(Update{Group: "g", Unbind: unbind("c")}, "1: lost e1.3", `1: unbound "t"`)
}

func TestAGroupWithNoMemberPassesWhatItWouldNotChoose(t *testing.T) {
	for mode := range modeNames {
		w := newWorld(t)
		w.expect(Create{Group: "g", Mode: mode, Bindings: []Binding{routed("t", "a")}})
		w.expect(sweep, "scan 1 of t/0 from 0")
		w.expect(Scanned{ID: 1, Next: 5, More: true}, "scan 2 of t/0 from 5")
		w.expect(Update{Group: "g", Bind: []Binding{routed("t", "b")}}, "cancel scan 2")
		w.expect(Scanned{ID: 2, Next: 50}) // It may have passed records that the new binding chooses.
		w.expect(sweep, "scan 3 of t/0 from 5", "trim t to 5")
		w.expect(Scanned{ID: 3, Items: []Item{{Offset: 8}}, Next: 9, More: true})
		if mode == arusv1.GroupMode_GROUP_MODE_QUEUE { // It also looks for records that can expire.
			w.expect(sweep, "scan 4 of t/0 from 9", "trim t to 8")
			w.expect(Scanned{ID: 4, Items: []Item{{Offset: 9}}, Next: 10, More: true})
		} else {
			w.expect(sweep, "trim t to 8")
		}
		w.expect(sweep)
	}
}

func TestAnUntilAckedTopicDropsWhatEveryRetainingGroupHasSettled(t *testing.T) {
	w := newWorld(t)
	seek := func(group string, offset int64, exact bool) Seek {
		return Seek{Group: group, Targets: []Target{{"t", 0, offset, false}}, Exact: exact}
	}
	w.expect(join(1, "x", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(Commit{1, e(1, 1), 9})
	w.expect(sweep)
	w.expect(Create{Group: "a", Bindings: []Binding{topic("t", 1)}})
	w.expect(Create{Group: "b", Bindings: []Binding{topic("t", 1)}})
	w.expect(seek("a", 9, true))
	w.expect(sweep)
	w.expect(seek("b", 7, true))
	w.expect(Sweep{UntilAcked: func(string) bool { return false }})
	w.expect(sweep, "trim t to 7")

	// The trim may not have happened yet, but nobody can get below it.
	if got := describe(w.failOver()); len(got) != 1 || got[0] != "trim t to 7" {
		t.Fatalf("%q", got)
	}
	w.expect(seek("a", 6, true), "OFFSET_OUT_OF_RANGE")
	w.expect(Create{Group: "c", Bindings: []Binding{{Topic: "t", TopicID: "t", Start: []int64{6}, Exact: true}}}, "OFFSET_OUT_OF_RANGE")
	w.expect(Create{Group: "c", Bindings: []Binding{topic("t", 1)}})
	w.expect(seek("a", 0, false))
	for _, group := range []string{"a", "c"} {
		if view, _ := w.m.View(group, w.now); view.Partitions[0].CommittedOffset != 7 {
			t.Fatalf("%v", view)
		}
	}

	// A recovery has the offsets used again, and the two records may have been written since.
	if _, err := w.step(Reconcile{End: func(string, int32) (int64, bool) { return 2, true }, ProducerID: func() uint64 { return 8 }}); err != nil {
		t.Fatal(err)
	}
	if got := describe(w.failOver()); len(got) > 0 {
		t.Fatalf("%q", got)
	}
}

func TestARecordIsKeptUntilItsDeadLetterIsStored(t *testing.T) {
	w := newWorld(t)
	w.expect(Create{Group: "g", Bindings: []Binding{topic("t", 1)}})
	w.expect(join(1, "x"), "1: assigned t/0@0=e1.1")
	w.expect(Fail{Session: 1, Epoch: e(1, 1), Offset: 2, Reject: true}, "intent 1, sequence 0: dead-letter t/0@2 after 1: ")
	w.expect(Seek{Group: "g", Targets: []Target{{"t", 0, 9, false}}}, "1: assigned t/0@9=e1.2")
	w.expect(sweep, "trim t to 2")
	w.expect(Finish{Group: "g", Intent: 1, TopicID: "dlq", Count: 1})
	w.expect(sweep, "trim t to 9")
}

func TestAJoinCannotHaveAnUntilAckedTopicDropItsBacklog(t *testing.T) {
	w, latest := newWorld(t), Binding{Topic: "other", TopicID: "other", Start: []int64{9}, SkipsUnacked: true}
	w.expect(Create{Group: "g", Bindings: []Binding{topic("t", 1)}})
	w.expect(join(1, "x", latest), "INVALID_REQUEST")
	w.expect(Update{Group: "g", Bind: []Binding{latest}})
	w.expect(join(1, "x", latest), "1: assigned other/0@9=e1.1")
}

func TestAnIdleFilteredGroupLeavesItsPartitionsAlone(t *testing.T) {
	for mode := range modeNames {
		w, atEnd := newWorld(t), routed("u", "a")
		atEnd.Start[0] = 100
		w.expect(Create{Group: "g", Mode: mode, Config: &arusv1.GroupConfig{Retains: new(false)}, Bindings: []Binding{routed("t", "a"), atEnd}})
		w.expect(sweep, "scan 1 of t/0 from 0")
		w.expect(Scanned{ID: 1, Next: 5, Gap: true})
		w.expect(sweep)
		if view, _ := w.m.View("g", w.now); view.Partitions[0].CommittedOffset != 0 {
			t.Fatal("the gap was passed with nobody told")
		}
	}
}

package consumergroup

import (
	"fmt"
	"testing"

	"github.com/arusmq/arus/consumergroup/internal/ranges"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

const queueMode = arusv1.GroupMode_GROUP_MODE_QUEUE

// deleted follows a catalog in which a topic is deleted, and its name now has the id successor, if any.
func deleted(topicID, successor string, partitions int32) FollowTopics {
	return FollowTopics{
		Lookup: func(id string) (int32, bool) { return 0, id == topicID },
		Find:   func(string) (string, int32) { return successor, partitions },
	}
}

// expire reports the records before offset of a partition of topic "t" as expired, and checks how many may go.
func (w *world) expire(topicID string, partition int32, offset, want int64) {
	w.t.Helper()
	c := Expire{Partitions: []Expired{{"t", topicID, partition, offset}}, Removable: make([]int64, 1)}
	w.must(c)
	if c.Removable[0] != want {
		w.t.Fatalf("the records before %d may be removed, want %d", c.Removable[0], want)
	}
}

func (w *world) must(c Command) {
	w.t.Helper()
	if _, err := w.step(c); err != nil {
		w.t.Fatalf("%+v: %v", c, err)
	}
}

func (w *world) groupView(name string) View {
	w.t.Helper()
	view, err := w.m.View(name, w.now)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	return view
}

func seekTo(group string, offset int64) Seek {
	return Seek{Group: group, Targets: []Target{{"t", 0, offset, false}}}
}

func setRetains(group string, retains bool) Update {
	return Update{Group: group, Config: &arusv1.GroupConfig{Retains: &retains}}
}

func TestExpiryIsOrderedAgainstBindsSeeksAndRetains(t *testing.T) {
	w := newWorld(t)
	w.expire("t", 0, 3, 3)
	w.failOver()

	// The trim may not have happened yet, so a queue that comes later starts above it.
	w.must(Create{Group: "q", Mode: queueMode, Bindings: []Binding{topic("t", 1)}})
	if got := w.groupView("q").Partitions[0].CommittedOffset; got != 3 {
		t.Fatalf("the queue starts at %d", got)
	}
	w.expire("t", 0, 9, 3)

	w.must(seekTo("q", 8))
	w.must(seekTo("q", 5))
	w.expire("t", 0, 9, 5)
	back := seekTo("q", 0)
	back.Moves = new([]Move)
	w.must(back)
	if got := (*back.Moves)[0].Offset; got != 5 {
		t.Fatalf("the seek reports offset %d", got)
	}

	w.must(setRetains("q", false))
	w.expire("t", 0, 7, 7)
	w.must(setRetains("q", true))
	w.expire("t", 0, 9, 7)
}

func TestAQueueHoldsWhatItHasYetToLearnOf(t *testing.T) {
	w := newWorld(t)
	w.must(Create{Group: "q", Mode: queueMode, Bindings: []Binding{topic("t", 1)}})
	w.must(seekTo("q", 9))
	w.expire("t", 1, 5, 0)
	w.expire("recreated", 0, 5, 0)

	w.must(Create{Group: "fast", Bindings: []Binding{{Topic: "t", TopicID: "recreated", Start: []int64{7}}}})
	w.expect(Sweep{UntilAcked: func(id string) bool { return id == "recreated" }, Beyond: nothingBeyond})
}

func TestAgeWaitsForTheDeadLettersOfAnyGroup(t *testing.T) {
	w := newWorld(t)
	w.must(join(1, "x", topic("t", 1)))
	w.must(Fail{Session: 1, Epoch: e(1, 1), Offset: 2, Reject: true})
	w.must(seekTo("g", 9))
	w.expire("t", 0, 5, 2)
}

func TestAGroupThatAMemberCreatedReleasesOnceRetainsIsSet(t *testing.T) {
	w := newWorld(t)
	holders := func(want string) {
		t.Helper()
		got := ""
		for _, h := range w.m.Holds(map[string]Removable{"t": {"t", true, []*stored.Range{{End: 10}}}})["t"] {
			got += fmt.Sprintf("%s:%d ", h.GetGroup(), h.GetRecords())
		}
		if got != want {
			t.Fatalf("the holds are %q, want %q", got, want)
		}
	}
	w.must(join(1, "x", topic("t", 1)))
	w.must(Commit{1, e(1, 1), 3})
	w.must(Update{Group: "g", Config: &arusv1.GroupConfig{MaxAttempts: new(int32(5))}})
	w.failOver()
	w.expect(sweep)
	holders("g:10 ")
	if g := w.groupView("g").Group; !g.GetConfig().GetRetains() || !g.GetCreatedByMember() {
		t.Fatalf("%v", g)
	}
	// A coordinator of release 1 reads only this, and must not let the group release records.
	if w.m.groups["g"].Config.GetRetains() {
		t.Fatal("the stored config retains")
	}

	w.must(Create{Group: "made", Bindings: []Binding{topic("t", 1)}})
	w.must(seekTo("made", 9))
	w.expect(sweep, "trim t to 3")
	holders("g:7 made:1 ")
	w.must(Delete{Group: "made"})
	w.must(seekTo("g", 4))
	w.expect(sweep)
	w.must(setRetains("g", true))
	w.expect(sweep, "trim t to 4")
	w.must(setRetains("g", false))
	holders("")
}

func TestABindingOutlivesItsTopic(t *testing.T) {
	w := newWorld(t)
	w.must(Create{Group: "g", Bindings: []Binding{routed("t", "a")}})
	w.must(join(1, "x"))
	w.must(Commit{1, e(1, 1), 5})
	w.expect(deleted("t", "", 0), "1: lost e1.1", `1: unbound "t"`)
	w.failOver()
	if b := w.groupView("g").Group.GetBindings()[0]; !b.GetTopicMissing() || b.GetFilter().GetRoute() != "a" {
		t.Fatalf("%v", b)
	}
	w.expect(join(1, "x"), "1: assigned", `1: unbound "t"`)
	w.expect(deleted("t", "t2", 2), "1: assigned t/0@0=e2.1 t/1@0=e2.2")
	w.must(Commit{1, e(2, 1), 2})

	// A call that looked the topic up before it was deleted changes nothing.
	w.expect(Update{Group: "g", Bind: []Binding{topic("t", 1)}})
	// One that finds the next topic before the groups have followed it takes them there.
	next := Binding{Topic: "t", TopicID: "t3", Replaces: "t2", Start: []int64{0}}
	w.expect(Update{Group: "g", Bind: []Binding{next}}, "1: lost e2.1", "1: lost e2.2", "1: assigned t/0@0=e2.3")
	w.failOver()
	if filters := w.m.Filters("t"); len(filters) != 1 || filters[0].GetRoute() != "a" {
		t.Fatalf("%v", filters)
	}
}

func TestALongRingOfDeadLettersIsRefused(t *testing.T) {
	w := newWorld(t)
	lettersOf := func(i int) []Binding { return []Binding{topic(fmt.Sprint("_dlq.g", i), 1)} }
	w.must(Create{Group: "g0"})
	for i := 1; i <= 50; i++ {
		w.must(Create{Group: fmt.Sprint("g", i), Bindings: lettersOf(i - 1)})
	}
	w.expect(Update{Group: "g0", Bind: lettersOf(50)}, "INVALID_REQUEST")
	w.expect(Update{Group: "g0", Bind: lettersOf(0)}, "INVALID_NAME")
	w.must(deleted("_dlq.g20", "", 0))
	w.expect(Update{Group: "g0", Bind: lettersOf(50)}, "INVALID_REQUEST")
	w.must(Update{Group: "g21", Unbind: []*arusv1.Binding{{Topic: "_dlq.g20"}}})
	w.expect(Update{Group: "g0", Bind: lettersOf(50)})
}

func TestARedriveKeepsTheDeadLettersThatAQueueHasYetToSettle(t *testing.T) {
	w := newWorld(t)
	w.must(join(1, "x", topic("t", 1)))
	for offset := range int64(4) {
		w.must(Fail{Session: 1, Epoch: e(1, uint64(offset)+1), Offset: offset, Reject: true})
		w.must(Finish{Group: "g", Intent: uint64(offset) + 1, TopicID: "_dlq.g", Offset: offset, Count: 1})
	}
	w.must(Leave{1})
	w.must(Create{Group: "audit", Mode: queueMode, Bindings: []Binding{topic("_dlq.g", 1)}})
	purge := func(offset int64) TakeDeadLetters {
		return TakeDeadLetters{Group: "g", Ranges: ranges.Of(offset), Exact: true, Taken: new(int64)}
	}
	idle := Sweep{UntilAcked: func(string) bool { return false }, Beyond: nothingBeyond}

	w.must(TakeDeadLetters{Group: "g", Ranges: ranges.Of(0, 1), Redrive: true, Taken: new(int64)})
	w.expect(Finish{Group: "g", Intent: 5, TopicID: "retry", Count: 2})
	w.expect(purge(3)) // That frees nothing, since offset 2 is still listed.
	for _, effect := range w.failOver() {
		if trim, ok := effect.(Trim); ok && trim.TopicID == "_dlq.g" {
			t.Fatalf("a new coordinator asks for %+v", trim)
		}
	}

	w.must(Seek{Group: "audit", Targets: []Target{{"_dlq.g", 0, 1, false}}})
	w.expect(idle, "trim _dlq.g to 1")
	w.expect(idle)
	w.expect(purge(2), "trim _dlq.g to 4")
	w.expect(idle)
}

func nothingBeyond(string, int32, int64) bool { return false }

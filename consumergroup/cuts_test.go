package consumergroup

import (
	"fmt"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

func describeLimit(l Limit) string {
	if l.AtCut {
		return fmt.Sprintf("stops at %d", l.Offset)
	}
	return fmt.Sprintf("free through %d partitions", l.Partitions)
}

func cutAt(partitions int32, offsets ...int64) *stored.Cut {
	return &stored.Cut{Offsets: offsets, Partitions: partitions, Open: true}
}

// grown returns what the coordinator runs once the catalog has these cuts of topic "t".
func grown(cuts ...*stored.Cut) FollowTopics {
	count := cuts[len(cuts)-1].Partitions
	return FollowTopics{
		Lookup:  func(string) (int32, bool) { return count, false },
		Growths: map[string]*stored.Growth{"t": {Partitions: count, Cuts: cuts}},
	}
}

func TestAStreamGroupFinishesEachCutInTurn(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "a", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(grown(cutAt(2, stored.Uncut)), "1: assigned t/1@0=e1.2(stops at 0)", "1: e1.1 stops at -1", "1: e1.2 stops at 0")
	w.expect(grown(cutAt(2, 5)), "1: e1.1 stops at 5")
	w.expect(grown(cutAt(2, 5), cutAt(3, 7, 4)),
		"1: assigned t/2@0=e1.3(stops at 0)", "1: e1.1 stops at 5", "1: e1.2 stops at 0", "1: e1.3 stops at 0")
	w.expect(Commit{1, e(1, 1), 4})
	w.expect(Commit{1, e(1, 1), 5}, "1: e1.1 stops at 7", "1: e1.2 stops at 4")
	w.expect(Commit{1, e(1, 1), 7})
	w.expect(Commit{1, e(1, 2), 4},
		"1: e1.1 free through 3 partitions", "1: e1.2 free through 3 partitions", "1: e1.3 free through 3 partitions")
}

func TestASeekBackOverACutLimitsTheNewEpochsFromTheirStart(t *testing.T) {
	w := newWorld(t)
	w.expect(grown(cutAt(2, 5)))
	late := topic("t", 2)
	late.Start = []int64{9, 3}
	w.expect(join(1, "a", late), "1: assigned t/0@9=e1.1(free through 2 partitions) t/1@3=e1.2(free through 2 partitions)",
		"1: e1.1 free through 2 partitions", "1: e1.2 free through 2 partitions")
	w.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Partition: 1}, {TopicID: "t"}}},
		"1: assigned t/1@0=e1.3(stops at 0) t/0@0=e1.4(stops at 5)", "1: e1.4 stops at 5", "1: e1.3 stops at 0")
	w.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Offset: 6, Forward: true}}},
		"1: assigned t/0@6=e1.5(free through 2 partitions)", "1: e1.5 free through 2 partitions", "1: e1.3 free through 2 partitions")
}

func TestANewCoordinatorAllowsForNoCutUntilItHasFollowedTheCatalog(t *testing.T) {
	w := newWorld(t)
	w.expect(grown(cutAt(2, 5)))
	w.expect(Create{Group: "g", Bindings: []Binding{topic("t", 2)}})
	w.failOver()
	w.expect(join(1, "a"), "1: assigned t/0@0=e2.1 t/1@0=e2.2")
	w.expect(grown(cutAt(2, 5)), "1: e2.1 stops at 5", "1: e2.2 stops at 0")
}

// startQueueAtCut returns a queue whose member holds the two records before the cut of a topic that grew from 1
// partition to 2. Its first scan began before the growth, and read on past the cut.
func startQueueAtCut(t *testing.T) *world {
	w := newWorld(t)
	w.expect(Create{Group: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: []Binding{topic("t", 1)}})
	w.expect(worker(1, "a", 10), "1: enlisted", "scan 1 of t/0 from 0")
	items := []Item{{Offset: 0, Key: 1}, {Offset: 1, Key: 3}, {Offset: 2, Key: 5}}
	w.expect(Scanned{ID: 1, Items: items, Next: 3, GrownTo: 2}) // The machine has yet to hear of the cut.
	w.expect(grown(cutAt(2, 2)), "scan 2 of t/0 from 0", "scan 3 of t/1 from 0")
	w.expect(Scanned{ID: 3, Items: []Item{{Offset: 0, Key: 1}}, Next: 1, GrownTo: 2})
	w.expect(Scanned{ID: 2, Items: items, Next: 3, GrownTo: 2}, "1: granted t [0 1]")
	return w
}

func TestAQueueReadsPastACutOnceAllBeforeItIsSettled(t *testing.T) {
	w := startQueueAtCut(t)
	w.expect(ack(1, 1))
	w.expect(Reject{Group: "g", TopicID: "t", Offset: 2, Result: new(Rejected)}, "OFFSET_OUT_OF_RANGE")
	w.expect(ack(1, 0), "scan 4 of t/0 from 2", "scan 5 of t/1 from 0")
}

func TestAQueueWaitsAtACutForASkippedRecordThatIsStillRunning(t *testing.T) {
	w := startQueueAtCut(t)
	w.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Offset: 2, Forward: true}}})
	w.expect(ack(1, 1))
	w.expect(Tick{})
	w.expect(ack(1, 0))
	w.expect(Tick{}, "scan 4 of t/0 from 2", "scan 5 of t/1 from 0")
}

func TestASeekBackOverACutHoldsWhatAQueueHasReadInOtherPartitions(t *testing.T) {
	w := startQueueAtCut(t)
	w.expect(ack(1, 0, 1), "scan 4 of t/0 from 2", "scan 5 of t/1 from 0")
	w.expect(Scanned{ID: 5, Items: []Item{{Offset: 0, Key: 1}, {Offset: 1, Key: 1}}, Next: 2, GrownTo: 2}, "1: granted t [0]", "scan 6 of t/1 from 2")
	w.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Offset: 1}}}, "cancel scan 4", "scan 7 of t/0 from 1")
	w.expect(Ack{1, e(1, 2), []int64{0}})
	w.expect(Scanned{ID: 7, Items: []Item{{Offset: 1, Key: 1}}, Next: 2, GrownTo: 2}, "1: granted t [1]")
	w.expect(Ack{1, e(1, 3), []int64{1}}, "scan 8 of t/0 from 2")
	w.expect(Tick{}, "1: granted t [1]")
}

func TestARejectAdmitsNothingPastACutThatTheQueueHasYetToHearOf(t *testing.T) {
	w := newWorld(t)
	w.expect(Create{Group: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: []Binding{topic("t", 1)}})
	reject := Reject{Group: "g", TopicID: "t", Offset: 1, Result: new(Rejected)}
	reject.Scan, _ = w.m.PlanReject(reject)
	reject.Scanned = Scanned{Items: []Item{{Offset: 0}, {Offset: 1}}, Next: 2, GrownTo: 2}
	w.expect(reject, "UNAVAILABLE")
}

func TestAQueueWithNoKeyOrderWaitsAtNoCut(t *testing.T) {
	w := startQueueAtCut(t)
	w.expect(Update{Group: "g", Config: &arusv1.GroupConfig{KeyOrder: new(false)}}, "scan 4 of t/0 from 0", "scan 5 of t/1 from 0")
	w.expect(Scanned{ID: 5, Items: []Item{{Offset: 0, Key: 1}}, Next: 1, GrownTo: 3}, "1: granted t [0]", "scan 6 of t/1 from 1")
}

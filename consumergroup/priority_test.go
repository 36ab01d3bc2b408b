package consumergroup

import (
	"maps"
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func prioritized(name string, priority int32) Update {
	return Update{Group: "g", Bind: []Binding{{Topic: name, TopicID: name, Priority: &priority}}}
}

// work has session 1 ack each grant among the effects, and those that follow, until it has had n records. It returns the
// first letter of each record's topic.
func (p *queueWorld) work(effects []Effect, n int) string {
	var order string
	for ; len(order) < n && len(effects) > 0; effects = effects[1:] {
		notice, _ := effects[0].(Notice)
		if g, ok := notice.Event.(Granted); ok {
			order += strings.Repeat(g.Topic[:1], len(g.Offsets))
			more, _ := p.run(Ack{1, g.Epoch, g.Offsets})
			effects = append(effects, more...)
		}
	}
	return order
}

func TestLowerPrioritiesTakeTurnsAtOneRecordInTen(t *testing.T) {
	backlog := strings.Repeat("-", 20_000)
	for _, prefetch := range []int{1, 7, 1_000} {
		// The topics' names make the scan of the lowest priority report first.
		p := newQueueWorld(t, nil, map[string]string{"bulk": backlog, "normal": backlog, "urgent": backlog})
		p.expect(prioritized("urgent", 9))
		p.expect(prioritized("normal", 5))
		p.failOver()
		effects, _ := p.run(worker(1, "x", prefetch))
		order := p.work(effects, 10_000)
		if want := "uuuuuuuuunuuuuuuuuubuuuuuuuuun"; prefetch == 1 && !strings.HasPrefix(order, want) {
			t.Errorf("the order begins with %.30s, want %s", order, want)
		}
		for _, lower := range []string{"n", "b"} {
			if share := float64(strings.Count(order, lower)) / float64(len(order)); len(order) < 10_000 || share < 0.03 || share > 0.07 {
				t.Errorf("with prefetch %d, %q had %.3f of %d records", prefetch, lower, share, len(order))
			}
		}
	}
}

func TestAPriorityAppliesToRecordsThatAreReadAlready(t *testing.T) {
	p := newQueueWorld(t, nil, map[string]string{"a": "----", "b": "---"})
	effects, _ := p.run(worker(1, "x", 1))
	p.expect(prioritized("b", 1))
	p.expect(Update{Group: "g", Bind: []Binding{{Topic: "b", TopicID: "b"}}}) // It names no priority, so it changes none.
	if order := p.work(effects, 7); order != "abbbaaa" {
		t.Fatal(order)
	}
}

func TestAPriorityThatCannotBeReadHoldsUpTheOthersOnlyBriefly(t *testing.T) {
	p := newQueueWorld(t, nil, map[string]string{"bulk": "-", "urgent": "-"})
	p.expect(prioritized("urgent", 1))
	effects, _ := p.step(worker(1, "x", 1))
	p.noteScans(effects)
	if effects, _ := p.answerOne(slices.Min(slices.Collect(maps.Keys(p.scans)))); len(effects) > 0 {
		t.Fatalf("%q came before the scan of the urgent topic", describe(effects))
	}
	p.wait(scanWait, "1: granted bulk [0]")
}

func TestABlockedKeyOfAHighPriorityHoldsUpNoOther(t *testing.T) {
	p := newQueueWorld(t, nil, map[string]string{"bulk": "--", "urgent": strings.Repeat("a", 10_000)})
	p.expect(prioritized("urgent", 1))
	p.expect(worker(1, "x", 3), "1: enlisted", "1: granted urgent [0]", "1: granted bulk [0 1]")
}

func TestABadPriorityIsRefused(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog(""))
	p.expect(prioritized("t", -1), "INVALID_REQUEST")
	p.expect(prioritized("t", maxPriority+1), "INVALID_REQUEST")
	b := topic("t", 1)
	b.Priority = new(int32(1))
	p.expect(Create{Group: "s", Mode: arusv1.GroupMode_GROUP_MODE_STREAM, Bindings: []Binding{b}}, "INVALID_REQUEST")
}

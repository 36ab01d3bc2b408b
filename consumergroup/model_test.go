package consumergroup

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// clients is what members believe, going only by their events.
type clients struct {
	*world
	sessions    map[string]Session // by member id, while connected
	epochs      map[Epoch]*holding
	lastSession Session
	performing  *Perform
	letters     int64
}

type holding struct {
	Assignment
	member   string
	revoking bool
}

var modelTopics = []Binding{topic("x", 3), topic("y", 2)}

// TestRandomHistories checks after every command that no partition has two
// owners and that Pebble holds what memory does, and at the end that the group
// settles with every partition owned.
func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &clients{world: newWorld(t), sessions: map[string]Session{}, epochs: map[Epoch]*holding{}}
		id := rapid.SampledFrom([]string{"a", "b", "c"})
		withEpoch := func(act func(Epoch, *holding)) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(c.epochs) == 0 {
					t.Skip("no epoch")
				}
				epoch := rapid.SampledFrom(slices.Sorted(maps.Keys(c.epochs))).Draw(t, "epoch")
				if h := c.epochs[epoch]; c.sessions[h.member] != 0 {
					act(epoch, h)
				}
			}
		}
		c.join("a", modelTopics, false)
		c.do(Update{Group: "g", Config: &arusv1.GroupConfig{MaxAttempts: new(rapid.Int32Range(1, 3).Draw(t, "attempts"))}})
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				c.join(id.Draw(t, "id"), modelTopics[:rapid.IntRange(0, 2).Draw(t, "topics")], rapid.Bool().Draw(t, "resume"))
			},
			"disconnect": func(t *rapid.T) {
				member := id.Draw(t, "id")
				c.do(Disconnect{c.sessions[member]})
				delete(c.sessions, member)
			},
			"die": func(t *rapid.T) { c.die(id.Draw(t, "id"), rapid.IntRange(1, 2).Draw(t, "partitions")) },
			"leave": func(t *rapid.T) {
				if member := id.Draw(t, "id"); c.sessions[member] != 0 {
					c.forget(member)
					c.do(Leave{c.sessions[member]})
					delete(c.sessions, member)
				}
			},
			"commit": withEpoch(func(epoch Epoch, h *holding) {
				h.Offset++
				c.do(Commit{c.sessions[h.member], epoch, h.Offset})
			}),
			"fail": withEpoch(func(epoch Epoch, h *holding) {
				delete(c.epochs, epoch)
				fail := Fail{Session: c.sessions[h.member], Epoch: epoch, Offset: h.Offset, Reject: epoch%2 == 0}
				if epoch%3 == 0 {
					c.do(FailEach{Fails: []Fail{fail}})
				} else {
					c.do(fail)
				}
			}),
			"release": withEpoch(func(epoch Epoch, h *holding) { c.do(Release{c.sessions[h.member], epoch}) }),
			"seek": withEpoch(func(epoch Epoch, h *holding) {
				delete(c.epochs, epoch)
				c.do(Seek{Group: "g", Targets: []Target{{h.TopicID, h.Partition, 0, false}}})
			}),
			"reject": withEpoch(func(_ Epoch, h *holding) {
				if h.Partition == 0 { // Its event must end the epoch, or the next one finds the partition held twice.
					committed := c.m.groups["g"].partition(h.TopicID, 0).Committed
					c.do(c.rejecting(h.TopicID, strings.Repeat("-", int(committed)+1), committed))
				}
			}),
			"finish": func(*rapid.T) { c.finish() },
			"wait":   func(*rapid.T) { c.timeOut() },
			"fail over": func(*rapid.T) {
				clear(c.sessions)
				c.applyEffects(c.failOver())
			},
			"": func(*rapid.T) { c.checkStore() },
		})
		c.settle()
	})
}

func (c *clients) do(command Command) {
	effects, err := c.step(command)
	if err != nil {
		c.t.Fatalf("%+v: %v", command, err)
	}
	c.applyEffects(effects)
}

func (c *clients) forget(member string) {
	maps.DeleteFunc(c.epochs, func(_ Epoch, h *holding) bool { return h.member == member })
}

func (c *clients) join(member string, topics []Binding, resume bool) {
	c.lastSession++
	command := join(c.lastSession, member, topics...)
	command.Resume = map[Epoch]int64{}
	for epoch, h := range c.epochs {
		if h.member == member && resume {
			command.Resume[epoch] = h.Offset
		}
	}
	c.forget(member)
	c.sessions[member] = command.Session
	c.do(command)
}

// die ends a member's session while it holds the next record of some of its partitions.
func (c *clients) die(member string, partitions int) {
	session := c.sessions[member]
	if session == 0 {
		return
	}
	lost := ClientLost{Session: session}
	for _, epoch := range slices.Sorted(maps.Keys(c.epochs)) {
		h := c.epochs[epoch]
		if h.member == member && len(lost.Uncommitted) < partitions {
			lost.Uncommitted = append(lost.Uncommitted, Uncommitted{Epoch: epoch, First: h.Offset, End: h.Offset + 1})
		}
	}
	c.do(lost)
	c.do(Disconnect{session})
	delete(c.sessions, member)
}

// timeOut lets the session timeout pass, by which time a disconnected member knows that it holds nothing.
func (c *clients) timeOut() {
	maps.DeleteFunc(c.epochs, func(_ Epoch, h *holding) bool { return c.sessions[h.member] == 0 })
	c.now = c.now.Add(10 * time.Second)
	c.do(Tick{})
}

func (c *clients) finish() {
	if work := c.performing; work != nil {
		c.performing = nil
		if work.Sequence != uint64(c.letters) {
			c.t.Fatalf("dead letter %d has sequence %d", c.letters, work.Sequence)
		}
		c.letters++
		c.do(Finish{Group: "g", Intent: work.Intent.Id, TopicID: "dlq", Offset: c.letters - 1, Count: 1})
	}
}

func (c *clients) applyEffects(effects []Effect) {
	for _, effect := range effects {
		if work, ok := effect.(Perform); ok {
			c.performing = &work
		}
		notice, _ := effect.(Notice)
		switch event := notice.Event.(type) {
		case Assigned:
			for member, session := range c.sessions {
				for _, a := range event {
					if session == notice.Session {
						c.epochs[a.Epoch] = &holding{Assignment: a, member: member}
					}
				}
			}
		case Revoking:
			c.epochs[event.Epoch].revoking = true
		case Unassigned:
			delete(c.epochs, event.Epoch)
		}
	}
	holders := map[string]Epoch{}
	for epoch, h := range c.epochs {
		partitionID := fmt.Sprint(h.Topic, "/", h.Partition)
		if other, taken := holders[partitionID]; taken {
			c.t.Fatalf("%s is held under both %s and %s", partitionID, name(other), name(epoch))
		}
		holders[partitionID] = epoch
	}
}

func (c *clients) checkStore() {
	loaded, _, err := Load(c.db, 0, 0, c.now)
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	show := func(m *Machine) string {
		g := m.groups["g"]
		text := fmt.Sprint(g.Group, len(g.intents))
		for _, member := range inOrder(g.members) {
			text += fmt.Sprint("\n", member.id, member.Member)
		}
		for p := range g.partitions {
			text += fmt.Sprint("\n", p.name(), p.Progress)
		}
		return text
	}
	if show(loaded) != show(c.m) {
		c.t.Fatalf("Pebble has\n%s\nbut memory has\n%s", show(loaded), show(c.m))
	}
}

func (c *clients) settle() {
	c.join("a", nil, true)
	c.timeOut()
	for busy := true; busy; {
		busy = c.performing != nil
		c.finish()
		for epoch, h := range c.epochs {
			if h.revoking {
				busy = true
				c.do(Release{c.sessions[h.member], epoch})
			}
		}
	}
	if len(c.epochs) != 5 {
		c.t.Fatalf("the members hold %d of 5 partitions", len(c.epochs))
	}
}

package consumergroup

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// Each of these types embeds what is durable of it. The rest is rebuilt on
// loading, or does not outlive a coordinator.

type group struct {
	*stored.Group
	name    string
	members map[string]*member
	topics  map[string][]*partition // by topic id, for each binding
	epochs  map[Epoch]*partition    // those that have an owner
	intents []*intent               // in order; the first is being performed
	gone    bool
}

type member struct {
	*stored.Member
	group   *group
	id      string
	session Session // 0 while its stream is broken
	gone    bool
}

type partition struct {
	*stored.Progress
	group   *group
	binding *stored.Binding
	index   int32
	heir    *member // who it is being revoked for, if anyone
	gone    bool
}

type intent struct {
	*stored.Intent
	group *group
	gone  bool
}

func newGroup(name string) *group {
	return &group{
		Group:   new(stored.Group),
		name:    name,
		members: map[string]*member{},
		topics:  map[string][]*partition{},
		epochs:  map[Epoch]*partition{},
	}
}

func (g *group) deleting() bool {
	return len(g.intents) > 0 && g.intents[len(g.intents)-1].GetDelete()
}

// binding returns the group's binding to the topic of this name, or nil.
func (g *group) binding(topic string) *stored.Binding {
	if i, ok := g.findBinding(topic); ok {
		return g.Bindings[i]
	}
	return nil
}

func (g *group) findBinding(topic string) (int, bool) {
	return slices.BinarySearchFunc(g.Bindings, topic, func(b *stored.Binding, topic string) int {
		return strings.Compare(b.Topic, topic)
	})
}

// partition returns one of the group's partitions, or nil.
func (g *group) partition(topicID string, index int32) *partition {
	if topic := g.topics[topicID]; index >= 0 && int(index) < len(topic) {
		return topic[index]
	}
	return nil
}

// partitions yields the group's partitions, by topic name and number.
func (g *group) partitions(yield func(*partition) bool) {
	for _, b := range g.Bindings {
		for _, p := range g.topics[b.TopicId] {
			if !yield(p) {
				return
			}
		}
	}
}

// takes reports whether the member subscribes to a topic.
func (m *member) takes(topic string) bool {
	_, found := slices.BinarySearch(m.Topics, topic)
	return found || len(m.Topics) == 0
}

// takesAll reports whether it subscribes to every topic that a redriven record could be from.
func (m *member) takesAll() bool {
	return !slices.ContainsFunc(m.group.Bindings, func(b *stored.Binding) bool {
		return !m.takes(b.Topic) && !names.IsRetryTopic(b.Topic)
	})
}

func (m *member) sessionTimeout() time.Duration {
	return time.Duration(m.SessionTimeoutMs) * time.Millisecond
}

func (m *member) releaseTimeout() time.Duration {
	return time.Duration(m.ReleaseTimeoutMs) * time.Millisecond
}

// owner returns the member that holds the partition, or nil.
func (p *partition) owner() *member { return p.group.members[p.Owner] }

// parked reports whether the partition waits for a dead letter to be stored. Its epoch has then ended.
func (p *partition) parked() bool { return p.Intent != 0 }

func (p *partition) name() string {
	return "partition " + strconv.Itoa(int(p.index)) + " of topic " + strconv.Quote(p.binding.Topic)
}

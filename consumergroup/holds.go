package consumergroup

import (
	"cmp"
	"math"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// A group has two separate effects on retention. A group "holds" if its topics must keep the records that it has yet to
// settle. A group "releases" if its settling a record is a reason for an until-acked topic to remove the record. A
// group that its first member created holds but does not release, so that a consumer with a mistyped group name causes
// no records to be removed.

func (g *group) holds() bool { return g.Config.GetRetains() || g.CreatedByMember }

func (g *group) releases() bool { return g.Config.GetRetains() }

// holdsExpired reports whether the group also holds records that are past their topic's age.
func (g *group) holdsExpired() bool { return g.holds() && g.queue != nil }

// oldestNeeded returns the first offset that the group has yet to settle in a partition of a topic that it is bound
// to. If the group does not know the partition yet, it needs all of it, and the result is 0.
func (g *group) oldestNeeded(at partitionID) int64 {
	p := g.partition(at.topicID, at.partition)
	if p == nil {
		return 0
	}
	return p.Committed
}

// A holdIndex is a snapshot of which records a set of groups still needs, in all topics.
type holdIndex struct {
	// byTopic is keyed by topic name, so that it covers a recreated topic even before its groups have switched to the
	// new id.
	byTopic map[string][]*group
	// pendingDeadLetters has each partition's oldest record that is yet to be copied to a dead-letter topic.
	pendingDeadLetters map[partitionID]int64
}

// indexHolds indexes the groups for which include returns true, and the pending dead letters of all groups.
func (m *Machine) indexHolds(include func(*group) bool) holdIndex {
	index := holdIndex{byTopic: map[string][]*group{}, pendingDeadLetters: map[partitionID]int64{}}
	for _, g := range m.groups {
		index.addPendingDeadLetters(g)
		if !include(g) {
			continue
		}
		for _, b := range g.Bindings {
			index.byTopic[b.Topic] = append(index.byTopic[b.Topic], g)
		}
	}
	return index
}

func (index holdIndex) addPendingDeadLetters(g *group) {
	for _, i := range g.intents {
		letter := i.GetDeadLetter()
		if letter == nil {
			continue
		}
		at := partitionID{letter.TopicId, letter.Partition}
		oldest, found := index.pendingDeadLetters[at]
		if !found || letter.Offset < oldest {
			index.pendingDeadLetters[at] = letter.Offset
		}
	}
}

// oldestNeeded returns the first offset that must be kept in a partition, or math.MaxInt64 if no record must.
func (index holdIndex) oldestNeeded(topic string, at partitionID) int64 {
	oldest, found := index.pendingDeadLetters[at]
	if !found {
		oldest = math.MaxInt64
	}
	for _, g := range index.byTopic[topic] {
		oldest = min(oldest, g.oldestNeeded(at))
	}
	return oldest
}

// OldestHeld returns a function that gives the first offset of a partition that compaction must keep, or math.MaxInt64. The
// groups that hold expired records hold them against compaction too. The function is valid until the next Step.
func (m *Machine) OldestHeld() func(topic, topicID string, partition int32) int64 {
	index := m.indexHolds((*group).holdsExpired)
	return func(topic, topicID string, partition int32) int64 {
		return index.oldestNeeded(topic, partitionID{topicID, partition})
	}
}

// Removable is the records of a topic that its retention would remove if no group held them.
type Removable struct {
	TopicID    string
	UntilAcked bool            // otherwise they are past the topic's age
	Ranges     []*stored.Range // by partition
}

// Holds returns, by topic name, the groups that hold some of that topic's removable records. The groups that hold the
// most records come first.
func (m *Machine) Holds(topics map[string]Removable) map[string][]*arusv1.TopicHold {
	all := map[string][]*arusv1.TopicHold{}
	index := m.indexHolds((*group).holds)
	for name, topic := range topics {
		holds := topic.heldBy(index.byTopic[name])
		if len(holds) > 0 {
			all[name] = holds
		}
	}
	return all
}

func (topic Removable) heldBy(groups []*group) (holds []*arusv1.TopicHold) {
	// With no group to release them, even settled records stay.
	keepsSettled := topic.UntilAcked && !slices.ContainsFunc(groups, (*group).releases)
	for _, g := range groups {
		if !topic.UntilAcked && !g.holdsExpired() {
			continue
		}
		var records int64
		for i, r := range topic.Ranges {
			first := r.GetStart()
			if !keepsSettled {
				first = max(first, g.oldestNeeded(partitionID{topic.TopicID, int32(i)}))
			}
			records += max(0, r.GetEnd()-first)
		}
		if records > 0 {
			holds = append(holds, &arusv1.TopicHold{Group: g.name, Records: records, CreatedByMember: !g.releases()})
		}
	}
	slices.SortFunc(holds, func(a, b *arusv1.TopicHold) int {
		return cmp.Or(cmp.Compare(b.Records, a.Records), cmp.Compare(a.Group, b.Group))
	})
	return holds
}

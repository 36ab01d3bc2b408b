package consumergroup

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup/internal/ranges"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// A View is a copy of a group's state. It may show changes that are not durable yet.
type View struct {
	Group      *arusv1.Group
	Members    []*arusv1.MemberStatus
	Partitions []PartitionView
	// DeadLetters are offsets in the dead-letter topic, in order.
	DeadLetters     []*stored.Range
	DeadLetterCount int64
	// DeadLetterTopicID is empty until the first dead letter is stored.
	DeadLetterTopicID string
	// DeadLetterEnd is the offset after the last dead letter that was stored, even if that dead letter has since been
	// redriven or purged.
	DeadLetterEnd int64
}

// A PartitionView is a group's progress in a partition. The fields that need a read of the log are left unset.
type PartitionView struct {
	*arusv1.GroupPartitionStatus
	TopicID string
	Filters []*arusv1.Filter
	// Filtered means that Filters can exclude some records.
	Filtered bool
	// Unseen is the offset of the first record that the group has not read. Lag and Backlog count only earlier
	// records.
	Unseen int64
}

// Failures count a group's failed attempts since the machine was loaded, by what became of the record. Losses counts
// the stream members whose clients vanished with uncommitted records. Expired counts those of GivenUp that outlived their
// time to live.
type Failures struct{ Retries, GivenUp, Expired, Losses int64 }

// Names returns the names of all groups, in order.
func (m *Machine) Names() []string {
	var all []string
	for _, g := range m.groups {
		if !g.deleting() {
			all = append(all, g.name)
		}
	}
	slices.Sort(all)
	return all
}

// View returns the state of the group of this name.
func (m *Machine) View(name string, now time.Time) (View, error) {
	g, err := m.group(name)
	if err != nil {
		return View{}, err
	}
	v, i := g.view(), 0
	for p := range g.partitions {
		if status := v.Partitions[i]; p.window != nil {
			status.Blocker = p.window.Blocker(p.window.Unsettled() >= g.unsettledLimit(), now)
		}
		i++
	}
	return v, nil
}

// ViewWithoutBlockers is a cheaper View: it does not search the queue for blockers. It also returns the failure
// counts.
func (m *Machine) ViewWithoutBlockers(name string) (View, Failures, error) {
	g, err := m.group(name)
	if err != nil {
		return View{}, Failures{}, err
	}
	return g.view(), g.failures, nil
}

func (g *group) view() View {
	config := proto.CloneOf(g.Config)
	config.Retains = new(g.holds())
	v := View{
		Group:             &arusv1.Group{Name: g.name, Mode: g.Mode, Config: config, CreatedByMember: g.holds() && !g.releases()},
		DeadLetters:       g.DeadLetters,
		DeadLetterCount:   ranges.Set(g.DeadLetters).Count(),
		DeadLetterTopicID: g.DeadLetterTopicId,
		DeadLetterEnd:     g.DeadLetterEnd,
	}
	for _, b := range g.Bindings {
		for _, f := range b.Filters { // The retry topic's binding has no filters, so it is not listed.
			if matchesAll(f) {
				f = nil
			}
			shown := &arusv1.Binding{Topic: b.Topic, Filter: f, TopicMissing: topicMissing(b)}
			if b.Priority != 0 {
				shown.Priority = new(b.Priority)
			}
			v.Group.Bindings = append(v.Group.Bindings, shown)
		}
	}
	for _, m := range inOrder(g.members) {
		if m.isShareSession() {
			continue
		}
		status := &arusv1.MemberStatus{Id: m.id, Topics: m.Topics, Connected: m.session != 0}
		if m.worker != nil {
			status.InFlight, status.Prefetch = int32(m.worker.Held()), int32(m.worker.Limit())
		}
		v.Members = append(v.Members, status)
	}
	v.Members = append(v.Members, g.shareConsumers()...)
	limit := g.unsettledLimit()
	for p := range g.partitions {
		v.Partitions = append(v.Partitions, p.view(limit))
	}
	if g.kafka != nil {
		g.addKafkaMembers(&v)
	}
	return v
}

func (p *partition) view(limit int) PartitionView {
	v := PartitionView{TopicID: p.binding.TopicId, Filters: p.binding.Filters, Filtered: filtered(p.binding), Unseen: p.Committed}
	v.GroupPartitionStatus = &arusv1.GroupPartitionStatus{
		Topic:           p.binding.Topic,
		Partition:       p.index,
		Owner:           p.Owner,
		Epoch:           p.Epoch,
		CommittedOffset: p.committedOrNone(),
		Failures:        p.Failure.GetFailures(),
		LastError:       p.Failure.GetLastError(),
		Losses:          p.losses().GetCount(),
		Cut:             p.cutStatus(),
	}
	if w := p.window; w != nil {
		v.Unseen, v.Lag, v.Full = w.Cursor(), int64(w.Unsettled()), w.Room(limit) == 0
		v.Backlog = w.Backlog()
	}
	return v
}

func (p *partition) committedOrNone() int64 {
	if p.Unset {
		return noOffset
	}
	return p.Committed
}

// Filters returns the filters of every group's bindings to a topic. If one of them matches every record, it returns
// only that filter.
func (m *Machine) Filters(topic string) (filters []*arusv1.Filter) {
	for _, g := range m.groups {
		filters = append(filters, g.binding(topic).GetFilters()...)
	}
	if i := slices.IndexFunc(filters, matchesAll); i >= 0 {
		return filters[i : i+1]
	}
	return filters
}

// BoundTopicID returns the id of the topic that a group reads, or last read, under this name. It is empty if the group is not bound to it.
func (m *Machine) BoundTopicID(group, topic string) string {
	g, err := m.group(group)
	if err != nil {
		return ""
	}
	return g.binding(topic).GetTopicId()
}

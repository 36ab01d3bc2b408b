package consumergroup

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A Binding is a topic for a group to read, with its start already resolved.
type Binding struct {
	Topic   string
	TopicID string
	Start   []int64 // the start offsets, by partition; empty if the group already reads the topic
	Exact   bool    // the caller named the offsets; see Seek.Exact
	// Replaces is the id of an earlier topic of this name. If the group is still bound to that earlier topic, the group
	// moves to the start of the new topic, which has len(Start) partitions.
	Replaces string
	// SkipsUnacked means that the topic's retention is until-acked, and that Start might be past some of its records.
	SkipsUnacked bool
	// Filters are added to those that the group has for the topic. A nil filter matches every record. If Filters is
	// empty, a new binding reads the whole topic and an existing one keeps its filters.
	Filters []*arusv1.Filter
	// Priority is nil to keep the one that the group has for the topic, which is 0 at first.
	Priority *int32

	byKafka bool // its partitions begin with no committed offset
}

func matchesAll(f *arusv1.Filter) bool { return proto.Size(f) == 0 }

// filtered reports whether a binding's filters can exclude any of the topic's records.
func filtered(b *stored.Binding) bool {
	return len(b.Filters) > 0 && !slices.ContainsFunc(b.Filters, matchesAll)
}

// A filterSet is a group's filters for one topic, in their canonical form.
type filterSet []*arusv1.Filter

func (set filterSet) index(f *arusv1.Filter) int {
	return slices.IndexFunc(set, func(other *arusv1.Filter) bool { return proto.Equal(f, other) })
}

func canonical(f *arusv1.Filter) (*arusv1.Filter, error) {
	f, err := filter.Canonical(f)
	return cmp.Or(f, new(arusv1.Filter)), err
}

// A bindingPlan holds the filters that each topic will have after an update, by topic name. A topic that is left with
// no filters will be unbound.
type bindingPlan struct {
	filters map[string]filterSet
	removed map[string]filterSet // the filters that the update asks to remove
}

// planBindings checks an update's bindings, and returns the filters of each topic that they touch.
func (s *step) planBindings(g *group, c Update) (map[string]filterSet, error) {
	if len(c.Unbind) > maxBindings {
		return nil, errs.LimitExceeded.New("one call removes at most %d bindings, not %d", maxBindings, len(c.Unbind))
	}
	plan := bindingPlan{filters: map[string]filterSet{}, removed: map[string]filterSet{}}
	for _, b := range c.Unbind {
		if err := plan.remove(g, b); err != nil {
			return nil, err
		}
	}
	for _, b := range c.Bind {
		if err := cmp.Or(s.checkBind(g, b), plan.add(g, b)); err != nil {
			return nil, err
		}
	}
	if err := s.checkNoCycle(g, c.Bind); err != nil {
		return nil, err
	}
	count := 0
	for _, b := range g.Bindings {
		if _, touched := plan.filters[b.Topic]; !touched {
			count += len(b.Filters)
		}
	}
	for _, set := range plan.filters {
		count += len(set)
	}
	if count > maxBindings {
		return nil, errs.LimitExceeded.New("a group has at most %d bindings, not %d", maxBindings, count)
	}
	return plan.filters, nil
}

func (plan bindingPlan) remove(g *group, b *arusv1.Binding) error {
	topic, old := b.GetTopic(), g.binding(b.GetTopic())
	f, err := canonical(b.GetFilter())
	switch {
	case err != nil:
		return err
	case old == nil || names.IsRetryTopic(topic):
		return errs.TopicNotFound.New("group %q is not bound to topic %.249q", g.name, topic)
	case !matchesAll(f) && filterSet(old.Filters).index(f) < 0:
		return errs.InvalidRequest.New("group %q has no binding to topic %q with that filter; `arus group describe` shows those it has", g.name, topic)
	}
	set, touched := plan.filters[topic]
	if !touched {
		set = slices.Clone(old.Filters)
	}
	plan.filters[topic] = slices.DeleteFunc(set, func(other *arusv1.Filter) bool { return matchesAll(f) || proto.Equal(f, other) })
	plan.removed[topic] = append(plan.removed[topic], f)
	return nil
}

func (plan bindingPlan) add(g *group, b Binding) error {
	set, touched := plan.filters[b.Topic]
	if old := g.binding(b.Topic); !touched && old != nil {
		set = slices.Clone(old.Filters)
	}
	if len(set) == 0 && len(b.Filters) == 0 {
		b.Filters = []*arusv1.Filter{nil}
	}
	for _, f := range b.Filters {
		switch f, err := canonical(f); {
		case err != nil:
			return err
		case plan.removed[b.Topic].index(f) >= 0:
			return errs.InvalidRequest.New("topic %q cannot be both bound and unbound; seek the group to start it afresh", b.Topic)
		case set.index(f) < 0:
			set = append(set, f)
		}
	}
	plan.filters[b.Topic] = set
	return nil
}

func (s *step) checkBind(g *group, b Binding) error {
	switch {
	case names.IsRetryTopic(b.Topic):
		return errs.InvalidName.New("topic %q cannot be bound: its own group reads it unasked, and no other may", b.Topic)
	case b.Topic == names.DeadLetterTopic(g.name):
		return errs.InvalidName.New("group %q cannot read its own dead letters; redrive them, or use another group", g.name)
	case g.binding(b.Topic) == nil && (len(b.Start) == 0 || b.Replaces != ""): // The binding has no usable start, so it would begin at offset 0 whatever was asked.
		return errs.Unavailable.New("group %q stopped reading topic %q during the call; try again", g.name, b.Topic)
	}
	for i, offset := range b.Start {
		if b.Exact && offset < s.floorOf(partitionID{b.TopicID, int32(i)}) {
			return errDropped(b.Topic, int32(i), offset)
		}
	}
	return nil
}

// bind adds a binding to the topic, unless the group has one. It does not set the filters: refilter does.
func (s *step) bind(g *group, b Binding) {
	if old := g.binding(b.Topic); old != nil {
		// The caller might have looked the topic up before the group moved to a newer topic of that name, so b might be
		// out of date. The group therefore moves only if b says that it replaces the group's current topic, or if b is
		// for the retry topic, which the group has just written to.
		replaced := old.TopicId == b.Replaces || names.IsRetryTopic(b.Topic)
		if replaced && old.TopicId != b.TopicID {
			s.replaceTopic(g, old, b.TopicID, int32(len(b.Start)))
		}
		return
	}
	binding := &stored.Binding{Topic: b.Topic, TopicId: b.TopicID, Partitions: int32(len(b.Start)), ByKafka: b.byKafka}
	at, _ := g.findBinding(b.Topic)
	g.Bindings = slices.Insert(g.Bindings, at, binding)
	g.addPartitions(binding)
	for i, p := range g.topics[b.TopicID] {
		p.Committed = max(b.Start[i], s.floorOf(p.partitionID()))
		s.save(p)
	}
	s.save(g)
	s.rebalanceLater(g)
}

// refilter replaces a binding's filters, or unbinds the topic if there are none. The new filters apply from the
// group's current position, so the records that a queue has already read stay in the queue.
func (s *step) refilter(g *group, b *stored.Binding, filters filterSet) {
	if len(filters) == 0 {
		s.unbind(g, b, errs.NotAssigned.New("group %q no longer reads topic %q", g.name, b.Topic))
		s.warnOfUnbinding(g, b.Topic)
		return
	}
	if slices.Equal(filters, b.Filters) {
		return
	}
	b.Filters = filters
	for _, p := range g.topics[b.TopicId] {
		s.cancelScan(p)
		p.needsMember = false
		if len(p.Expired) > 0 { // These offsets include records that the old filters left out, and that have no dead letter.
			p.Expired = nil
			s.save(p)
		}
		if p.Owner != "" && !p.deadLettering() {
			s.restart(p)
		}
	}
	s.rebalanceLater(g)
}

// addPartitions creates the group's state, at offset 0, for each partition of b's topic that has no state yet.
func (g *group) addPartitions(b *stored.Binding) {
	for i := int32(len(g.topics[b.TopicId])); i < b.Partitions; i++ {
		g.topics[b.TopicId] = append(g.topics[b.TopicId], &partition{Progress: &stored.Progress{Unset: b.ByKafka}, group: g, binding: b, index: i})
	}
}

func (s *step) unbind(g *group, b *stored.Binding, cause error) {
	s.dropPartitions(g, b, cause)
	g.Bindings = slices.DeleteFunc(g.Bindings, func(other *stored.Binding) bool { return other == b })
}

// dropPartitions forgets a group's progress in the topic of a binding, and takes its partitions from their owners.
func (s *step) dropPartitions(g *group, b *stored.Binding, cause error) {
	var pending []*stored.PendingOffset
	for _, p := range g.topics[b.TopicId] {
		pending = append(pending, p.pending...)
		s.cancelScan(p)
		s.unassign(p, cause)
		if p.window != nil {
			s.closeWindow(p)
		}
		s.setKafkaCommit(p, nil)
		p.gone = true
		s.save(p)
	}
	s.supersede(g, pending)
	delete(g.topics, b.TopicId)
	s.save(g)
	s.rebalanceLater(g)
}

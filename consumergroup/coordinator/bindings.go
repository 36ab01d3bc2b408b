package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/replication/peerpb"
)

const maxBindings = 1_000 // the most bindings in one call

// A bindingResolver turns the bindings that a call names into the state machine's bindings, which have topic ids and
// start offsets.
type bindingResolver struct{ node *cluster.Node }

// resolve looks up the wanted topics. For each topic that the group is not bound to yet, it also finds the start
// offsets.
func (r bindingResolver) resolve(ctx context.Context, lead *leadership, group string, wanted []*arusv1.Binding) ([]consumergroup.Binding, error) {
	if err := names.CheckGroup(group); err != nil {
		return nil, err
	}
	if len(wanted) > maxBindings {
		return nil, errs.LimitExceeded.New("a group has at most %d bindings, not %d", maxBindings, len(wanted))
	}
	var bindings []consumergroup.Binding
	starts := map[string]*arusv1.Position{}
	for _, w := range wanted {
		if i := slices.IndexFunc(bindings, func(b consumergroup.Binding) bool { return b.Topic == w.GetTopic() }); i >= 0 {
			if w.GetStart() != nil && !proto.Equal(w.GetStart(), starts[w.GetTopic()]) {
				return nil, errs.InvalidRequest.New("the bindings to topic %q have different starts, but a group has one place in a topic", w.GetTopic())
			}
			if other := bindings[i].Priority; other != nil && w.Priority != nil && *other != w.GetPriority() {
				return nil, errs.InvalidRequest.New("the bindings to topic %q have different priorities, but a group has one for a topic; "+
					"send the urgent records to a topic of their own", w.GetTopic())
			}
			bindings[i].Priority = cmp.Or(bindings[i].Priority, w.Priority)
			bindings[i].Filters = append(bindings[i].Filters, w.GetFilter())
			continue
		}
		binding, err := r.resolveOne(ctx, lead, group, w)
		if err != nil {
			return nil, err
		}
		bindings, starts[w.GetTopic()] = append(bindings, binding), w.GetStart()
	}
	return bindings, nil
}

func (r bindingResolver) resolveOne(ctx context.Context, lead *leadership, group string, w *arusv1.Binding) (consumergroup.Binding, error) {
	lead.mu.Lock()
	boundID := lead.machine.BoundTopicID(group, w.GetTopic())
	lead.mu.Unlock()
	b := consumergroup.Binding{Topic: w.GetTopic(), TopicID: boundID, Filters: []*arusv1.Filter{w.GetFilter()}, Priority: w.Priority}
	if boundID != "" {
		return r.resolveBound(ctx, b)
	}
	topic, err := r.node.Topic(ctx, w.GetTopic(), "")
	if err != nil {
		return b, err
	}
	b.TopicID = topic.GetId()
	b.Exact = IsExact(w.GetStart())
	b.SkipsUnacked = topic.GetConfig().GetRetention().GetUntilAcked() && !isEarliest(w.GetStart())
	b.Start, err = r.starts(ctx, topic, w.GetStart())
	return b, err
}

// resolveBound completes a binding to a topic that the group is bound to already. It is not an error if the topic has
// been deleted. If the topic has been recreated, the group moves to the start of the new topic.
func (r bindingResolver) resolveBound(ctx context.Context, b consumergroup.Binding) (consumergroup.Binding, error) {
	if findTopic(r.node, b.Topic).GetId() == b.TopicID {
		return b, nil
	}
	// The local catalog might be older than the group's binding. If the ids still differ after a sync, the topic was
	// recreated.
	if err := r.node.Sync(ctx); err != nil {
		return b, err
	}
	topic := findTopic(r.node, b.Topic)
	if topic != nil && topic.GetId() != b.TopicID {
		b.Replaces = b.TopicID
		b.TopicID = topic.GetId()
		b.Start = make([]int64, topic.GetConfig().GetPartitions())
	}
	return b, nil
}

func isEarliest(at *arusv1.Position) bool {
	return at.GetAt() == nil || at.GetEdge() == arusv1.Edge_EDGE_EARLIEST
}

// IsExact reports whether a position names an offset. A group must then start at exactly that offset, or the call is
// refused.
func IsExact(at *arusv1.Position) bool {
	_, exact := at.GetAt().(*arusv1.Position_Offset)
	return exact
}

// warnings returns the warnings about retention and missing topics for a caller who has just bound a group.
func (r bindingResolver) warnings(group *arusv1.Group, bound []consumergroup.Binding) (warnings []string) {
	for _, b := range bound {
		if warning := bindingWarning(group, b.Topic, r.node.Catalog.ByID(b.TopicID)); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func bindingWarning(group *arusv1.Group, name string, topic *arusv1.Topic) string {
	config := topic.GetConfig()
	untilAcked := config.GetRetention().GetUntilAcked()
	retains := group.GetConfig().GetRetains()
	isQueue := group.GetMode() == arusv1.GroupMode_GROUP_MODE_QUEUE
	switch {
	case topic == nil:
		return fmt.Sprintf("topic %q is missing; group %q reads it from its start once it is created again", name, group.GetName())
	case untilAcked && !retains:
		return fmt.Sprintf("topic %q drops records once other groups have settled them; give group %q the setting retains to have it wait", name, group.GetName())
	case untilAcked && group.GetCreatedByMember():
		return fmt.Sprintf("topic %q removes nothing for group %q alone, which its first member created; give it the setting retains to change that", name, group.GetName())
	case untilAcked || !isQueue:
		return ""
	case config.GetRetentionBytes() > 0:
		return fmt.Sprintf("topic %q drops its oldest records above its size limit, whether or not the queue has processed them; "+
			"remove the limit, or give it the retention until-acked to refuse new records instead", name)
	case retentionAge(topic) > 0 && !retains:
		return fmt.Sprintf("the records of topic %q expire, whether or not the queue has processed them; give group %q the setting retains to keep them", name, group.GetName())
	}
	return ""
}

func (r bindingResolver) starts(ctx context.Context, topic *arusv1.Topic, at *arusv1.Position) ([]int64, error) {
	offsets := make([]int64, topic.GetConfig().GetPartitions())
	return offsets, cluster.ForEach(ctx, len(offsets), func(ctx context.Context, i int) (err error) {
		offsets[i], err = r.start(ctx, topic, int32(i), at)
		return err
	})
}

func (r bindingResolver) start(ctx context.Context, topic *arusv1.Topic, partition int32, at *arusv1.Position) (int64, error) {
	offset, _, err := r.node.Seek(ctx, topic, partition, at)
	// A partition that is damaged or down must not stop the group from reading the other partitions. It starts at
	// offset 0, which is never past its earliest record.
	if isEarliest(at) && (errors.Is(err, errs.StorageFailed) || errors.Is(err, errs.Unavailable)) {
		return 0, nil
	}
	return offset, err
}

// resolveStarts finds where a joining member starts in the partitions that Kafka's clients have left with no committed
// offset. A member that has joined before chose its start then, so now it skips nothing.
func (r bindingResolver) resolveStarts(ctx context.Context, lead *leadership, join *peerpb.Join, rejoin bool) ([]consumergroup.Start, error) {
	lead.mu.Lock()
	starts := lead.machine.Unstarted(join.GetGroup(), join.GetTopics())
	lead.mu.Unlock()
	at := join.GetStart()
	if rejoin {
		at = nil
	}
	return starts, cluster.ForEach(ctx, len(starts), func(ctx context.Context, i int) (err error) {
		topic := r.node.Catalog.ByID(starts[i].TopicID)
		if topic == nil { // It was deleted, and the group is about to follow that.
			return nil
		}
		starts[i].SkipsUnacked = topic.GetConfig().GetRetention().GetUntilAcked() && !isEarliest(at)
		starts[i].Offset, err = r.start(ctx, topic, starts[i].Partition, at)
		return err
	})
}

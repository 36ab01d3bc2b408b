package coordinate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

const maxBindings = 1_000 // that one call may name

// resolve looks up topics, and the offsets where the group would start in those that are new to it.
func (c *Coordinator) resolve(ctx context.Context, r *reign, group string, wanted []*arusv1.Binding) ([]consumergroup.Binding, error) {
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
			bindings[i].Filters = append(bindings[i].Filters, w.GetFilter())
			continue
		}
		binding, err := c.resolveOne(ctx, r, group, w)
		if err != nil {
			return nil, err
		}
		bindings, starts[w.GetTopic()] = append(bindings, binding), w.GetStart()
	}
	return bindings, nil
}

func (c *Coordinator) resolveOne(ctx context.Context, r *reign, group string, w *arusv1.Binding) (b consumergroup.Binding, err error) {
	topic, err := c.node.Topic(ctx, w.GetTopic(), "")
	if err != nil {
		return b, err
	}
	b = consumergroup.Binding{Topic: topic.GetName(), TopicID: topic.GetId(), Exact: IsExact(w.GetStart()), Filters: []*arusv1.Filter{w.GetFilter()}}
	b.Forsakes = topic.GetConfig().GetRetention().GetUntilAcked() && !isEarliest(w.GetStart())
	c.mu.Lock()
	bound := r.machine.Reads(group, topic.GetId())
	c.mu.Unlock()
	if !bound {
		b.Start, err = c.starts(ctx, topic, w.GetStart())
	}
	return b, err
}

func isEarliest(at *arusv1.Position) bool {
	return at.GetAt() == nil || at.GetEdge() == arusv1.Edge_EDGE_EARLIEST
}

// IsExact reports whether a position names an offset, which a group must then get or be refused.
func IsExact(at *arusv1.Position) bool {
	_, exact := at.GetAt().(*arusv1.Position_Offset)
	return exact
}

// warnings returns what someone who has just bound a group to topics may not expect.
func (c *Coordinator) warnings(group *arusv1.Group, bound []consumergroup.Binding) (warnings []string) {
	for _, b := range bound {
		config := c.node.Catalog.ByID(b.TopicID).GetConfig()
		switch retention := config.GetRetention(); {
		case retention.GetUntilAcked() && !group.GetConfig().GetRetains():
			warnings = append(warnings, fmt.Sprintf(
				"topic %q drops records once other groups have settled them; give group %q the setting retains to have it wait", b.Topic, group.GetName()))
		case group.GetMode() == arusv1.GroupMode_GROUP_MODE_QUEUE && !retention.GetUntilAcked() && (retention.GetAge() != nil || config.GetRetentionBytes() > 0):
			warnings = append(warnings, fmt.Sprintf(
				"the records of topic %q expire, whether or not the queue has processed them; give it the retention until-acked to keep them", b.Topic))
		}
	}
	return warnings
}

func (c *Coordinator) starts(ctx context.Context, topic *arusv1.Topic, at *arusv1.Position) ([]int64, error) {
	offsets := make([]int64, topic.GetConfig().GetPartitions())
	return offsets, cluster.ForEach(ctx, len(offsets), func(ctx context.Context, i int) (err error) {
		offsets[i], _, err = c.node.Seek(ctx, topic, int32(i), at)
		// A partition that is damaged or down must not keep a group from the others. Nothing in it is before offset 0.
		if isEarliest(at) && (errors.Is(err, errs.StorageFailed) || errors.Is(err, errs.Unavailable)) {
			return nil
		}
		return err
	})
}

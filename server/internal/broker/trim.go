package broker

import (
	"context"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/server/internal/auth"
)

// TrimTopic deletes a topic's records before a position, or previews that. It is forwarded to the coordinator, which
// orders it against the groups' bindings and seeks.
func (b *Broker) TrimTopic(ctx context.Context, req *arusv1.TrimTopicRequest) (*arusv1.TrimTopicResponse, error) {
	if err := mayChangeTopic(ctx, req.GetName()); err != nil {
		return nil, err
	}
	if err := b.node.Require(feature.Release2, "trimming a topic"); err != nil {
		return nil, err
	}
	// The coordinator checks this too. Here it keeps a name that cannot be encoded from being forwarded.
	if _, err := b.node.Topic(ctx, req.GetName(), req.GetTopicId()); err != nil {
		return nil, err
	}
	if !req.GetDryRun() {
		return cluster.Mutate(ctx, b.groups.Admin(), coordinator.Admin.TrimTopic, req)
	}
	res, err := cluster.Query(ctx, b.groups.Admin(), coordinator.Admin.TrimTopic, req)
	if err != nil {
		return nil, err
	}
	res.Unprocessed = visibleUnprocessed(auth.CallerOf(ctx), res.GetUnprocessed())
	return res, nil
}

// visibleUnprocessed replaces the entries of groups that the caller has no grant on with one that has no name.
func visibleUnprocessed(caller *auth.Caller, mostFirst []*arusv1.Unprocessed) (visible []*arusv1.Unprocessed) {
	var hidden *arusv1.Unprocessed
	for _, u := range mostFirst {
		if caller.OnGroup(auth.Any, u.GetGroup()) == nil {
			visible = append(visible, u)
		} else if hidden == nil {
			hidden = &arusv1.Unprocessed{Records: u.GetRecords(), AtMost: u.GetAtMost()}
		}
	}
	if hidden != nil {
		visible = append(visible, hidden)
	}
	return visible
}

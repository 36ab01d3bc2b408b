package coordinator

import (
	"context"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// view returns a group's state. If one of its topics was deleted or recreated, it first updates the group's bindings to
// match the catalog.
func (c *Coordinator) view(group string) (*leadership, consumergroup.View, error) {
	lead, view, err := c.readView(group)
	if err != nil || !c.behindCatalog(view) {
		return lead, view, err
	}
	_ = lead.followTopics() // If that fails, as on a full disk, the group can still be shown as it is.
	return c.readView(group)
}

func (c *Coordinator) readView(group string) (lead *leadership, view consumergroup.View, err error) {
	lead, err = c.current()
	if err == nil {
		err = lead.read(func(m *consumergroup.Machine) (err error) {
			view, err = m.View(group, lead.now())
			return err
		})
	}
	return lead, view, err
}

// change creates or updates a group. It resolves the bindings in bind, passes them to command, and runs the command
// that it gets back. It returns the group's new state, and any warnings.
func (c *Coordinator) change(
	ctx context.Context, group string, bind []*arusv1.Binding, command func([]consumergroup.Binding) consumergroup.Command,
) (_ *arusv1.Group, warnings []string, err error) {
	lead, err := c.current()
	if err != nil {
		return nil, nil, err
	}
	bindings, err := c.bindings.resolve(ctx, lead, group, bind)
	if err != nil {
		return nil, nil, err
	}
	if err := lead.run(command(bindings)); err != nil {
		return nil, nil, err
	}
	_, view, err := c.view(group)
	if errs.Retryable(err) {
		return nil, nil, errs.OutcomeUnknown.New("the change was made, but the group could not be read back: %v", err)
	}
	return view.Group, c.bindings.warnings(view.Group, bindings), err
}

// CreateGroup implements the call of that name.
func (c *Coordinator) CreateGroup(ctx context.Context, req *arusv1.CreateGroupRequest) (*arusv1.CreateGroupResponse, error) {
	group, warnings, err := c.change(ctx, req.GetName(), req.GetBindings(), func(bindings []consumergroup.Binding) consumergroup.Command {
		return consumergroup.Create{
			Group: req.GetName(), Mode: req.GetMode(), Config: req.GetConfig(), Bindings: bindings, ProducerID: newProducerID(),
		}
	})
	return &arusv1.CreateGroupResponse{Group: group, Warnings: warnings}, err
}

// UpdateGroup implements the call of that name.
func (c *Coordinator) UpdateGroup(ctx context.Context, req *arusv1.UpdateGroupRequest) (*arusv1.UpdateGroupResponse, error) {
	group, warnings, err := c.change(ctx, req.GetName(), req.GetBind(), func(bindings []consumergroup.Binding) consumergroup.Command {
		return consumergroup.Update{Group: req.GetName(), Config: req.GetConfig(), Bind: bindings, Unbind: req.GetUnbind()}
	})
	if len(req.GetUnbind()) > 0 {
		c.withdrawRoutes(ctx)
	}
	if err == nil && req.GetConfig().GetRetains() {
		c.trimBoundTopics(ctx, group)
	}
	return &arusv1.UpdateGroupResponse{Group: group, Warnings: warnings}, err
}

// trimBoundTopics carries out the trims that became due in a group's topics before the group began to retain.
// Otherwise the caller could still find those records, and assume that they are kept for the group.
func (c *Coordinator) trimBoundTopics(ctx context.Context, group *arusv1.Group) {
	lead, err := c.current()
	if err != nil { // The next coordinator trims them.
		return
	}
	var topics []string
	for _, b := range group.GetBindings() {
		topics = append(topics, b.GetTopic())
	}
	lead.trims.trimTopics(ctx, topics...)
}

// DeleteGroup implements the call of that name.
func (c *Coordinator) DeleteGroup(ctx context.Context, req *arusv1.DeleteGroupRequest) (*arusv1.DeleteGroupResponse, error) {
	lead, err := c.current()
	if err != nil {
		return nil, err
	}
	if err := lead.run(consumergroup.Delete{Group: req.GetName()}); err != nil {
		return nil, err
	}
	c.withdrawRoutes(ctx)
	return new(arusv1.DeleteGroupResponse), lead.intents.awaitIntents(ctx, req.GetName())
}

package broker

import (
	"context"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server/internal/auth"
)

// Only the coordinator knows which topics a group's dead letters came from. So these operations send it the topics
// that the caller may read, and it checks each dead letter that it searches.

// ListDeadLetters returns a page of a group's dead letters. The caller must be allowed to consume as the group, and
// to read all of each dead letter's source topic.
func (b *Broker) ListDeadLetters(ctx context.Context, req *arusv1.ListDeadLettersRequest) (*arusv1.ListDeadLettersResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Consume, req.GetGroup()); err != nil {
		return nil, err
	}
	if err := b.groups.CheckDeadLetterFeatures(req); err != nil {
		return nil, err
	}
	page, err := cluster.Query(ctx, b.groups.Admin(), readingAs(caller, coordinator.Admin.ListDeadLetters), req)
	for _, letter := range page.GetDeadLetters() {
		if err := caller.ReadsAll(letter.GetSourceTopic()); err != nil {
			return nil, err
		}
	}
	return page, err
}

// CountDeadLetters counts a group's dead letters, for a caller with any grant on the group. To look at their errors or
// keys, the caller needs what listing them needs.
func (b *Broker) CountDeadLetters(ctx context.Context, req *arusv1.CountDeadLettersRequest) (*arusv1.CountDeadLettersResponse, error) {
	caller, needed := auth.CallerOf(ctx), auth.Any
	if req.GetByError() || coordinator.ReadsRecords(req.GetFilter()) {
		needed = auth.Consume
	}
	if err := caller.OnGroup(needed, req.GetGroup()); err != nil {
		return nil, err
	}
	if err := b.groups.CheckDeadLetterFeatures(req); err != nil {
		return nil, err
	}
	return cluster.Query(ctx, b.groups.Admin(), readingAs(caller, coordinator.Admin.CountDeadLetters), req)
}

// RedriveDeadLetters gives dead letters back to their group.
func (b *Broker) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest) (*arusv1.RedriveDeadLettersResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := mayTakeDeadLetters(caller, req.GetGroup(), req.GetSelection()); err != nil {
		return nil, err
	}
	if err := b.groups.CheckDeadLetterFeatures(req); err != nil {
		return nil, err
	}
	return cluster.Mutate(ctx, b.groups.Admin(), readingAs(caller, coordinator.Admin.RedriveDeadLetters), req)
}

// PurgeDeadLetters discards dead letters.
func (b *Broker) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest) (*arusv1.PurgeDeadLettersResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := mayTakeDeadLetters(caller, req.GetGroup(), req.GetSelection()); err != nil {
		return nil, err
	}
	if err := b.groups.CheckDeadLetterFeatures(req); err != nil {
		return nil, err
	}
	return cluster.Mutate(ctx, b.groups.Admin(), readingAs(caller, coordinator.Admin.PurgeDeadLetters), req)
}

// mayTakeDeadLetters fails unless the caller administers the group. A selection by errors or keys also needs the right
// to consume as the group.
func mayTakeDeadLetters(caller *auth.Caller, group string, selection *arusv1.DeadLetterSelection) error {
	if err := caller.OnGroup(auth.Admin, group); err != nil {
		return err
	}
	if coordinator.ReadsRecords(selection.GetFilter()) {
		return caller.OnGroup(auth.Consume, group)
	}
	return nil
}

// readingAs returns a method of the coordinator with its last argument set to the topics that the caller may read.
func readingAs[Req, Res any](
	caller *auth.Caller, method func(coordinator.Admin, context.Context, Req, coordinator.Reader) (Res, error),
) func(coordinator.Admin, context.Context, Req) (Res, error) {
	reader := caller.Reader()
	return func(admin coordinator.Admin, ctx context.Context, req Req) (Res, error) {
		return method(admin, ctx, req, reader)
	}
}

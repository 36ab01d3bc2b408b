package arus

import (
	"context"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// TrimTopic deletes a topic's records before a position, even if groups have yet to process them.
func (a *Admin) TrimTopic(ctx context.Context, req *arusv1.TrimTopicRequest) (*arusv1.TrimTopicResponse, error) {
	if err := a.require(ctx, "trim-topic", "trimming a topic"); err != nil {
		return nil, err
	}
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).TrimTopic)
}

// PreviewTrim returns the offsets that a trim would delete, and the groups that have yet to process them.
func (a *Admin) PreviewTrim(ctx context.Context, req *arusv1.TrimTopicRequest) (*arusv1.TrimTopicResponse, error) {
	dryRun := &arusv1.TrimTopicRequest{DryRun: true}
	proto.Merge(dryRun, req)
	return a.TrimTopic(ctx, dryRun)
}

// ConfirmTrim deletes the records of a preview, and no later ones. If the topic was deleted and created again, nothing
// is deleted and the error matches ErrTopicNotFound.
func (a *Admin) ConfirmTrim(ctx context.Context, topic string, preview *arusv1.TrimTopicResponse) (*arusv1.TrimTopicResponse, error) {
	return a.TrimTopic(ctx, &arusv1.TrimTopicRequest{Name: topic, TopicId: preview.GetTopicId(), Trims: preview.GetTrims()})
}

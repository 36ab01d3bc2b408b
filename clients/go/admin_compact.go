package arus

import (
	"context"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// CompactTopic compacts all that a compacted topic has now, and waits for that. It can take as long as reading the topic.
func (a *Admin) CompactTopic(ctx context.Context, req *arusv1.CompactTopicRequest) (*arusv1.CompactTopicResponse, error) {
	if err := a.requireCompaction(ctx); err != nil {
		return nil, err
	}
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).CompactTopic)
}

// PreviewCompaction counts the records that compaction would remove. The topic need not be compacted yet.
func (a *Admin) PreviewCompaction(ctx context.Context, req *arusv1.CompactTopicRequest) (*arusv1.CompactTopicResponse, error) {
	dryRun := &arusv1.CompactTopicRequest{DryRun: true}
	proto.Merge(dryRun, req)
	return a.CompactTopic(ctx, dryRun)
}

// EraseKey removes every record of a key from a topic, with their dead letters and their redriven and scheduled copies, and waits until
// no broker that is up has one. It can take as long as reading the topic twice. After an error some copies may be left, so call it again.
func (a *Admin) EraseKey(ctx context.Context, req *arusv1.EraseKeyRequest) (*arusv1.EraseKeyResponse, error) {
	if err := a.require(ctx, "compaction", "erasing a key"); err != nil {
		return nil, err
	}
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).EraseKey)
}

// PreviewErase counts the records and the copies that EraseKey would remove.
func (a *Admin) PreviewErase(ctx context.Context, req *arusv1.EraseKeyRequest) (*arusv1.EraseKeyResponse, error) {
	dryRun := &arusv1.EraseKeyRequest{DryRun: true}
	proto.Merge(dryRun, req)
	return a.EraseKey(ctx, dryRun)
}

func (a *Admin) requireCompaction(ctx context.Context) error {
	return a.require(ctx, "compaction", "compacting a topic")
}

package arus

import (
	"context"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// SeekGroup moves a group's offsets, even while it runs, and returns the moves.
func (a *Admin) SeekGroup(ctx context.Context, req *arusv1.SeekGroupRequest) ([]*arusv1.Move, error) {
	res, err := a.seek(ctx, req)
	return res.GetMoves(), err
}

// PreviewSeek returns what a seek would do, including how many records it would repeat and skip. The error matches
// ErrUpgradeRequired if the brokers are too old to count those records.
func (a *Admin) PreviewSeek(ctx context.Context, req *arusv1.SeekGroupRequest) (*arusv1.SeekGroupResponse, error) {
	dryRun := &arusv1.SeekGroupRequest{DryRun: true, Count: true}
	proto.Merge(dryRun, req)
	return a.seek(ctx, dryRun)
}

// ConfirmSeek moves a group to the offsets of a preview, and returns the moves that were made. If a topic in the
// preview has since been deleted or recreated, nothing moves and the error matches ErrTopicNotFound.
func (a *Admin) ConfirmSeek(ctx context.Context, group string, preview *arusv1.SeekGroupResponse) (*arusv1.SeekGroupResponse, error) {
	return a.seek(ctx, &arusv1.SeekGroupRequest{Name: group, Moves: preview.GetMoves(), Count: true})
}

func (a *Admin) seek(ctx context.Context, req *arusv1.SeekGroupRequest) (*arusv1.SeekGroupResponse, error) {
	if req.GetCount() || len(req.GetMoves()) > 0 {
		if err := a.require(ctx, "seek-preview", "counting or confirming a seek"); err != nil {
			return nil, err
		}
	}
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).SeekGroup)
}

// RejectRecord dead-letters a record that a group has not finished with. In a queue group it can be any such record. In
// a stream group it must be the group's next record in its partition. RejectRecord returns once the dead letter is
// stored. If the record cannot be rejected, the error matches ErrOffsetOutOfRange and says why.
func (a *Admin) RejectRecord(ctx context.Context, req *arusv1.RejectRecordRequest) (*arusv1.RejectRecordResponse, error) {
	if err := a.require(ctx, "reject-record", "rejecting a record"); err != nil {
		return nil, err
	}
	return call(ctx, a.client, mutation, req, (*server).RejectRecord)
}

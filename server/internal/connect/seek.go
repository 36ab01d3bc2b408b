package connect

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
)

func (a adminService) SeekGroup(ctx context.Context, req *arusv1.SeekGroupRequest) (*arusv1.SeekGroupResponse, error) {
	if req.GetCount() || len(req.GetMoves()) > 0 {
		if err := a.Node.Require(feature.Release2, "counting or confirming a seek"); err != nil {
			return nil, err
		}
	}
	return coordinated(ctx, a, !req.GetDryRun(), admin.SeekGroup, req)
}

func (a adminService) RejectRecord(ctx context.Context, req *arusv1.RejectRecordRequest) (*arusv1.RejectRecordResponse, error) {
	if err := a.Node.Require(feature.Release2, "rejecting a record"); err != nil {
		return nil, err
	}
	return coordinated(ctx, a, mutation, admin.RejectRecord, req)
}

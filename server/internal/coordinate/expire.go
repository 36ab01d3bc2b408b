package coordinate

import (
	"context"

	"github.com/arusmq/arus/internal/peerpb"
	"github.com/arusmq/arus/internal/peerpb/peerpbconnect"
)

func (service) Expire(ctx context.Context, req *peerpb.ExpireRequest) (*peerpb.ExpireResponse, error) {
	return peerpbconnect.UnimplementedGroupServiceHandler{}.Expire(ctx, req)
}

func (service) Holds(ctx context.Context, req *peerpb.HoldsRequest) (*peerpb.HoldsResponse, error) {
	return peerpbconnect.UnimplementedGroupServiceHandler{}.Holds(ctx, req)
}

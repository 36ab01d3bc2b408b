package rpc

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a adminService) RedriveDeadLetters(ctx context.Context, req *arusv1.RedriveDeadLettersRequest) (*arusv1.RedriveDeadLettersResponse, error) {
	count, err := a.Groups.Redrive(ctx, req)
	return &arusv1.RedriveDeadLettersResponse{Count: count}, err
}

func (a adminService) PurgeDeadLetters(ctx context.Context, req *arusv1.PurgeDeadLettersRequest) (*arusv1.PurgeDeadLettersResponse, error) {
	count, err := a.Groups.Purge(ctx, req)
	return &arusv1.PurgeDeadLettersResponse{Count: count}, err
}

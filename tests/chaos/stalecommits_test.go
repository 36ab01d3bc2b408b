package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/tests/chaos/history"
)

// commitStaleEpochs is a member of the stream group that comes and goes, and does what no library
// would: it goes on committing under epochs that have ended. It processes nothing.
func (r *run) commitStaleEpochs(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx, 2*history.SessionTimeout) {
		if r.watch.lag() > farBehind/4 { // Each visit holds up a partition, which must get its turn with the others.
			continue
		}
		visit, cancel := context.WithTimeout(ctx, history.SessionTimeout)
		_ = r.visit(visit) // Any fault may end it, and the tap has seen all that matters.
		cancel()
	}
}

// visit hands back the first partition that it gets records of, which begins another epoch, and then commits them.
func (r *run) visit(ctx context.Context) error {
	stream, err := r.anyBroker().api.Consume(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	request := &arusv1.ConsumeRequest{Open: &arusv1.Open{Role: &arusv1.Open_Join{Join: &arusv1.Join{
		Group: history.StreamGroup, MemberId: fmt.Sprint("trespasser-", rand.Uint32()), Releases: true,
		SessionTimeout: durationpb.New(history.SessionTimeout), ProgressTimeout: durationpb.New(history.ProgressTimeout),
	}}}}
	var stale *arusv1.Commit
	for err = stream.Send(request); err == nil; {
		response, ended := stream.Receive()
		if ended != nil {
			return ended
		}
		var commands []*arusv1.Command
		switch e := response.GetEvent(); {
		case e.GetDelivery() != nil && stale == nil:
			stale = &arusv1.Commit{Epoch: e.GetDelivery().GetEpoch(), Offset: e.GetDelivery().GetBatches()[0].GetBaseOffset() + 1}
			commands = []*arusv1.Command{{Id: 1, Kind: &arusv1.Command_Release{Release: &arusv1.Release{Epoch: stale.GetEpoch()}}}}
		case e.GetReply().GetId() == 1 && e.GetReply().GetError() == nil:
			commands = []*arusv1.Command{{Id: 2, Kind: &arusv1.Command_Commit{Commit: stale}}}
		case e.GetReply() != nil:
			commands = []*arusv1.Command{{Kind: &arusv1.Command_Leave{Leave: new(arusv1.Leave)}}}
		default:
			continue
		}
		err = stream.Send(&arusv1.ConsumeRequest{Commands: commands})
	}
	return err
}

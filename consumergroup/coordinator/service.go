package coordinator

import (
	"context"

	"connectrpc.com/connect/v2"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// groupAPI has the calls of GroupService in peer.proto, other than the stream of a member.
type groupAPI interface {
	FollowTopics(context.Context, *peerpb.Empty) (*peerpb.Empty, error)
	Mend(context.Context, *peerpb.Empty) (*peerpb.Empty, error)
	MendAhead(context.Context, *peerpb.RecoveredEnds) (*peerpb.Empty, error)
	Bindings(context.Context, *arusv1.Topic) (*peerpb.Filters, error)
	ForgetBindings(context.Context, *peerpb.Empty) (*peerpb.Empty, error)
	Expire(context.Context, *peerpb.ExpireRequest) (*peerpb.ExpireResponse, error)
	Compactable(context.Context, *peerpb.LogOffsets) (*peerpb.LogOffsets, error)
	Holds(context.Context, *peerpb.HoldsRequest) (*peerpb.HoldsResponse, error)
}

// service implements GroupService on this broker.
type service struct{ coordinator *Coordinator }

func remoteService(c *connect.Client) groupAPI { return peerpbconnect.NewGroupServiceClient(c) }

// RegisterForPeers registers the calls that other brokers make to the coordinator. decodeReader is the inverse of
// Reader.Encode.
func (c *Coordinator) RegisterForPeers(server *connect.Server, decodeReader func(string) Reader) {
	peerpbconnect.RegisterGroupServiceHandler(server, forwardedService{service{c}, decodeReader})
	arusv1connect.RegisterAdminServiceHandler(server, forwardedAdmin{Admin: c, decodeReader: decodeReader})
}

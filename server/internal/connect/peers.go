package connect

import (
	"context"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/consumergroup/coordinator"
	"github.com/arusmq/arus/consumergroup/delivery"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// RegisterForPeers registers the calls that other brokers relay to this one. They are never relayed again. They have
// no access check, because the relaying broker has checked the caller and only brokers can reach them.
func (p Parts) RegisterForPeers(server *connect.Server) {
	peerpbconnect.RegisterGroupServiceHandler(server, p.Groups.Service())
	arusv1connect.RegisterAdminServiceHandler(server, localGroups{Coordinator: p.Groups})
	peerpbconnect.RegisterSessionServiceHandler(server, localSessions{p.Consumers})
}

// localGroups serves the calls about groups, if this broker coordinates them.
type localGroups struct {
	*coordinator.Coordinator
	noOtherCalls
}

type noOtherCalls struct {
	arusv1connect.UnimplementedAdminServiceHandler
}

// localSessions serves Control for this broker's sessions.
type localSessions struct{ hub *delivery.Hub }

func (s localSessions) Control(_ context.Context, commands *peerpb.Commands) (*arusv1.ControlResponse, error) {
	return control(s.hub, commands)
}

package delivery

import (
	"context"
	"strconv"
	"strings"
	"sync"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// sessionAPI has the calls of SessionService in peer.proto.
type sessionAPI = peerpbconnect.SessionServiceClient

// Control gives commands to a session that the principal opened, on whichever broker has it. It returns their replies
// once all are done.
func (h *Hub) Control(ctx context.Context, principal, sessionID string, commands []*arusv1.Command) ([]*arusv1.Reply, error) {
	req := &peerpb.Commands{Principal: principal, Request: &arusv1.ControlRequest{SessionId: sessionID, Commands: commands}}
	res, err := cluster.Mutate(ctx, h.brokerOf(sessionID), sessionAPI.Control, req)
	return res.GetReplies(), err
}

// brokerOf returns the broker that has a session.
func (h *Hub) brokerOf(sessionID string) cluster.Target[sessionAPI] {
	node := nodeOf(sessionID)
	if !h.node.Catalog.Broker(node).Joined() && !h.node.Network.Live(node) {
		node = h.node.ID() // No such broker exists, so let this broker answer that the session is unknown.
	}
	return h.peers.On(node)
}

// nodeOf returns the node id of the broker that a session id is from, or 0.
func nodeOf(sessionID string) uint64 {
	digits, _, _ := strings.Cut(sessionID, ".")
	node, _ := strconv.ParseUint(digits, 10, 64)
	return node
}

// RegisterForPeers registers the call by which other brokers reach this broker's sessions.
func (h *Hub) RegisterForPeers(server *connect.Server) {
	peerpbconnect.RegisterSessionServiceHandler(server, sessionService{h})
}

// sessionService implements SessionService for this broker's sessions.
type sessionService struct{ hub *Hub }

func (s sessionService) Control(_ context.Context, commands *peerpb.Commands) (*arusv1.ControlResponse, error) {
	req := commands.GetRequest()
	session, err := s.hub.session(req.GetSessionId(), commands.GetPrincipal())
	if err != nil {
		return nil, err
	}
	replies := make([]*arusv1.Reply, len(req.GetCommands()))
	var pending sync.WaitGroup
	pending.Add(len(replies))
	for i, command := range req.GetCommands() {
		session.do(command, func(err error) {
			replies[i] = &arusv1.Reply{Id: command.GetId(), Error: errs.ToProto(err)}
			pending.Done()
		})
	}
	pending.Wait()
	return &arusv1.ControlResponse{Replies: replies}, nil
}

// Package requestreply brings a reply to the caller that waits for it. It owns the reply addresses, and the callers that
// wait on this broker. Nothing of that is stored, so a caller and its address last only as long as its call.
//
// It calls cluster to reach other brokers. It checks no grants.
package requestreply

import (
	"context"
	"errors"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

const (
	// maxNotices bounds the calls that are telling other brokers of failed requests. Each is for one batch of dead letters.
	maxNotices    = 32
	noticeTimeout = 5 * time.Second
)

// replyAPI has the calls of ReplyService in peer.proto.
type replyAPI = peerpbconnect.ReplyServiceClient

// A Router has the callers that wait on this broker, and reaches those on any other. It is safe for concurrent use.
type Router struct {
	*callers
	node    *cluster.Node
	peers   cluster.PeerService[replyAPI]
	notices chan struct{} // has an element for each notice under way
	tasks   sync.WaitGroup
}

// NewRouter returns a router on which up to limit callers may wait.
func NewRouter(node *cluster.Node, limit int) *Router {
	r := &Router{callers: newCallers(node.ID(), limit), node: node, notices: make(chan struct{}, maxNotices)}
	r.peers = cluster.NewPeerService[replyAPI](node, service{r.callers}, peerpbconnect.NewReplyServiceClient)
	return r
}

// Reply gives a reply to the caller at an address. It fails with CallerGone if nobody waits there.
func (r *Router) Reply(ctx context.Context, address string, reply batch.Record) error {
	node, ok := nodeOf(address)
	if !ok {
		return errs.InvalidRequest.New("%.64q is not a reply address; give the value of the request's header arus-reply-to", address)
	}
	// Anyone who produces can forge an address. It has only a node id, and calls go only over the links to the cluster's brokers.
	forwarded := &peerpb.ForwardedReply{Address: address, Record: wire.ToMessage(reply)}
	_, err := cluster.Query(ctx, r.peers.On(node), replyAPI.Reply, forwarded)
	if errors.Is(err, errs.Unavailable) && r.isDown(node) {
		return errs.CallerGone.New("the caller waited on broker %d, which is down or not in the cluster", node)
	}
	return err
}

// isDown reports whether another broker has gone. If this broker is the one that is cut off, it cannot tell.
func (r *Router) isDown(node uint64) bool {
	return node != r.node.ID() && !r.node.Network.Live(node) && !r.node.CutOff()
}

// Fail tells callers that a group has dead-lettered their requests. lastErrors is by reply address. Fail does not wait, and
// does not try again. A caller that is not told waits until its deadline.
func (r *Router) Fail(group string, lastErrors map[string]string) {
	byNode := map[uint64]*peerpb.FailedRequests{}
	for address, text := range lastErrors {
		node, ok := nodeOf(address)
		if !ok {
			continue
		}
		if byNode[node] == nil {
			byNode[node] = &peerpb.FailedRequests{Group: group, Errors: map[string]string{}}
		}
		byNode[node].Errors[address] = text
	}
	for node, failed := range byNode {
		if node == r.node.ID() {
			r.fail(failed)
		} else if r.node.Network.Live(node) {
			r.notify(node, failed)
		}
	}
}

// notify tells another broker of failed requests in the background, unless too many notices are under way.
func (r *Router) notify(node uint64, failed *peerpb.FailedRequests) {
	select {
	case r.notices <- struct{}{}:
	default:
		return
	}
	r.tasks.Go(func() {
		defer func() { <-r.notices }()
		ctx, cancel := context.WithTimeout(context.Background(), noticeTimeout)
		defer cancel()
		_, _ = cluster.Query(ctx, r.peers.On(node), replyAPI.Fail, failed)
	})
}

// Wait returns once the notices of a closed node have ended. Fail must not be called any more.
func (r *Router) Wait() { r.tasks.Wait() }

// RegisterForPeers registers the calls by which other brokers reach this broker's callers.
func (r *Router) RegisterForPeers(server *connect.Server) {
	peerpbconnect.RegisterReplyServiceHandler(server, service{r.callers})
}

// service implements ReplyService for this broker's callers.
type service struct{ callers *callers }

func (s service) Reply(_ context.Context, reply *peerpb.ForwardedReply) (*peerpb.Empty, error) {
	return new(peerpb.Empty), s.callers.reply(reply.GetAddress(), wire.FromMessage(reply.GetRecord()))
}

func (s service) Fail(_ context.Context, failed *peerpb.FailedRequests) (*peerpb.Empty, error) {
	s.callers.fail(failed)
	return new(peerpb.Empty), nil
}

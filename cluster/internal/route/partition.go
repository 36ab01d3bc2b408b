package route

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
	"github.com/arusmq/arus/replication/replica"
)

// Bounds are the offsets that may be read.
type Bounds = replica.Bounds

// A Partition is all that the rest of the broker knows of one: it appends, and
// reads what is committed, wherever its replicas are. It is safe for concurrent use.
type Partition struct {
	router *Router
	log    string
	hint   atomic.Uint64 // the broker that last answered as leader
	outbox outbox

	mu       sync.Mutex
	known    Bounds    // the furthest that another broker has given; the end is -1 before any
	watchers []*func() // replaced, never changed, so that they can be called without the lock
	polling  polling
}

// callLeader has the leader serve a call, through the same service whether it is this broker or another.
func (p *Partition) callLeader(ctx context.Context, mutates bool, call func(context.Context, peerpbconnect.ReplicaServiceClient) error) (leader uint64, err error) {
	r, send := p.router, p.router.Network.Query
	if mutates {
		send = r.Network.Mutate
	}
	err = r.AtLeader(ctx, p.log, p.hint.Load(), func(node uint64) error {
		if leader = node; node == r.Host.Node {
			return call(ctx, r.Service())
		}
		return send(ctx, node, func(ctx context.Context, c *connect.Client) error {
			return call(ctx, peerpbconnect.NewReplicaServiceClient(c))
		})
	})
	if err == nil {
		p.hint.Store(leader)
	}
	return leader, err
}

// query is ask for a call that is harmless to repeat.
func query[Req, Res any](
	ctx context.Context, p *Partition, method func(peerpbconnect.ReplicaServiceClient, context.Context, *Req) (*Res, error), req *Req,
) (res *Res, err error) {
	_, err = p.callLeader(ctx, false, func(ctx context.Context, to peerpbconnect.ReplicaServiceClient) (err error) {
		res, err = method(to, ctx, req)
		return err
	})
	return res, err
}

// Trim drops the records before offset, on every replica.
func (p *Partition) Trim(ctx context.Context, offset int64) error {
	_, err := query(ctx, p, peerpbconnect.ReplicaServiceClient.Trim, &peerpb.Place{Log: p.log, Offset: offset})
	return err
}

// Bounds returns bounds that take in every record acknowledged before the call. So does any later Read.
func (p *Partition) Bounds(ctx context.Context) (Bounds, error) {
	p.mu.Lock()
	before := p.known
	p.mu.Unlock()
	bounds, err := query(ctx, p, peerpbconnect.ReplicaServiceClient.Bounds, &peerpb.Place{Log: p.log})
	if err != nil {
		return Bounds{}, err
	}
	if bounds.GetEnd() < before.End { // Only a recovery takes records back.
		p.mu.Lock()
		p.known.End = -1
		p.mu.Unlock()
	}
	confirmed, _ := p.noteBounds(bounds)
	return confirmed, nil
}

// OffsetAt returns the first offset appended at or after t, or the end.
func (p *Partition) OffsetAt(ctx context.Context, t time.Time) (int64, error) {
	reply, err := query(ctx, p, peerpbconnect.ReplicaServiceClient.OffsetAt, &peerpb.Place{Log: p.log, TimeMs: t.UnixMilli()})
	return reply.GetOffset(), err
}

// TimeAt returns when the first kept record at or after offset was appended, or the zero time if there is none.
func (p *Partition) TimeAt(ctx context.Context, offset int64) (time.Time, error) {
	reply, err := query(ctx, p, peerpbconnect.ReplicaServiceClient.TimeAt, &peerpb.Place{Log: p.log, Offset: offset})
	if reply.GetTimeMs() == 0 {
		return time.Time{}, err
	}
	return time.UnixMilli(reply.GetTimeMs()), err
}

// Leader returns the node id of the broker that leads, as far as this one knows without asking, or 0.
func (r *Router) Leader(log string) uint64 {
	if state := r.replicaState(log); state.Votes {
		return state.Leader
	}
	likely := stored.NodesOf(r.Catalog.Placement(log).GetReplicas())
	if i := slices.IndexFunc(likely, r.Network.Live); i >= 0 {
		return likely[i]
	}
	return 0
}

package route

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// Bounds are a partition's start and end offsets: the range that can be read.
type Bounds = replica.Bounds

// A Partition appends to one partition and reads its committed records, wherever its replicas are. It is safe for
// concurrent use.
type Partition struct {
	router *Router
	log    string
	leader Target[replicaAPI]
	outbox outbox

	mu       sync.Mutex
	known    Bounds    // the furthest bounds that another broker has reported; End is -1 before any report
	watchers []*func() // copied on write, so that they can be called without the lock
	polling  polling
	// cutPartitions is the partition count of the latest cut that a read has shown, or 0.
	cutPartitions int32
}

// Log returns the name of the partition's log.
func (p *Partition) Log() string { return p.log }

// Trim drops the records before offset, on every replica.
func (p *Partition) Trim(ctx context.Context, offset int64) error {
	_, err := Query(ctx, p.leader, replicaAPI.Trim, &peerpb.LogPosition{Log: p.log, Offset: offset})
	return err
}

// Bounds returns bounds that include every record acknowledged before the call. Any later Read includes them too.
func (p *Partition) Bounds(ctx context.Context) (Bounds, error) {
	return p.confirmBounds(func() (*stored.Range, error) {
		return Query(ctx, p.leader, replicaAPI.Bounds, &peerpb.LogPosition{Log: p.log})
	})
}

// confirmBounds records the bounds that askLeader returns, which the leader must have confirmed during that call.
func (p *Partition) confirmBounds(askLeader func() (*stored.Range, error)) (Bounds, error) {
	p.mu.Lock()
	before := p.known
	p.mu.Unlock()
	bounds, err := askLeader()
	if err != nil {
		return Bounds{}, err
	}
	// The end moves back only after a recovery that lost records. Forget the old end.
	if !replica.DecodeBounds(bounds).Reaches(before) {
		p.mu.Lock()
		p.known = Bounds{Start: p.known.Start, End: -1}
		p.mu.Unlock()
	}
	confirmed, _ := p.noteBounds(bounds)
	return confirmed, nil
}

// OffsetAt returns the first offset appended at or after t, or the end.
func (p *Partition) OffsetAt(ctx context.Context, t time.Time) (int64, error) {
	reply, err := Query(ctx, p.leader, replicaAPI.OffsetAt, &peerpb.LogPosition{Log: p.log, TimeMs: t.UnixMilli()})
	return reply.GetOffset(), err
}

// TimeAt returns when the first retained record at or after offset was appended, or the zero time if there is none.
func (p *Partition) TimeAt(ctx context.Context, offset int64) (time.Time, error) {
	reply, err := Query(ctx, p.leader, replicaAPI.TimeAt, &peerpb.LogPosition{Log: p.log, Offset: offset})
	if reply.GetTimeMs() == 0 {
		return time.Time{}, err
	}
	return time.UnixMilli(reply.GetTimeMs()), err
}

// Leader returns the node id of the broker that probably leads a log, or 0. It makes no network call.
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

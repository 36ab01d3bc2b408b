package route

import (
	"context"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// The partition's leader answers each call in this file, once it has confirmed that it leads. The cluster must be at
// feature level 2.

// Found is an offset that a lookup gave.
type Found = replica.Found

// Earliest returns the oldest offset that may be read.
func (p *Partition) Earliest(ctx context.Context) (Found, error) {
	return p.lookup(ctx, &peerpb.LookupRequest{Target: &peerpb.LookupRequest_Earliest{Earliest: new(peerpb.Empty)}})
}

// Latest returns the offset that a read stops at.
func (p *Partition) Latest(ctx context.Context, isolation replica.Isolation) (Found, error) {
	found, bounds, err := p.lookupWithBounds(ctx, &peerpb.LookupRequest{Target: &peerpb.LookupRequest_Latest{Latest: new(peerpb.Empty)}})
	if err == nil {
		found.Offset = bounds.Limit(isolation)
	}
	return found, err
}

// EndOfTerm is as in replica.Confirmed.
func (p *Partition) EndOfTerm(ctx context.Context, term uint64) (Found, error) {
	return p.lookup(ctx, &peerpb.LookupRequest{Target: &peerpb.LookupRequest_EndOfTerm{EndOfTerm: term}})
}

// FirstAtTime is as in replica.Confirmed. It sees only the records that match one of the filters, or all if there is none.
func (p *Partition) FirstAtTime(ctx context.Context, isolation replica.Isolation, timeMs int64, only []*arusv1.Filter) (Found, error) {
	return p.lookup(ctx, &peerpb.LookupRequest{Target: &peerpb.LookupRequest_TimeMs{TimeMs: timeMs}, Filters: only, Uncommitted: bool(isolation)})
}

// MaxTime is as in replica.Confirmed. It takes filters as FirstAtTime does.
func (p *Partition) MaxTime(ctx context.Context, isolation replica.Isolation, only []*arusv1.Filter) (Found, error) {
	return p.lookup(ctx, &peerpb.LookupRequest{Target: &peerpb.LookupRequest_MaxTime{MaxTime: new(peerpb.Empty)}, Filters: only, Uncommitted: bool(isolation)})
}

func (p *Partition) lookup(ctx context.Context, req *peerpb.LookupRequest) (Found, error) {
	found, _, err := p.lookupWithBounds(ctx, req)
	return found, err
}

func (p *Partition) lookupWithBounds(ctx context.Context, req *peerpb.LookupRequest) (Found, Bounds, error) {
	req.Log = p.log
	found := replica.NotFound
	bounds, err := p.confirmBounds(func() (*stored.Range, error) {
		res, err := Query(ctx, p.leader, replicaAPI.Lookup, req)
		if err == nil {
			found = Found{Offset: res.GetOffset(), Term: res.GetTerm(), Time: res.GetTimeMs()}
		}
		return res.GetBounds(), err
	})
	return found, bounds, err
}

func (s service) Lookup(ctx context.Context, req *peerpb.LookupRequest) (*peerpb.LookupResponse, error) {
	return withReplica(s, req.GetLog(), func(r *replica.Replica) (*peerpb.LookupResponse, error) {
		log, err := r.Confirmed(ctx)
		if err != nil {
			return nil, err
		}
		log.Isolation = replica.Isolation(req.GetUncommitted())
		found, err := s.lookupIn(ctx, log, req)
		return &peerpb.LookupResponse{Offset: found.Offset, Term: found.Term, TimeMs: found.Time, Bounds: log.Bounds.Encode()}, err
	})
}

func (s service) lookupIn(ctx context.Context, log replica.Confirmed, req *peerpb.LookupRequest) (Found, error) {
	only, err := filter.NewAny(req.GetFilters())
	if err != nil {
		return replica.NotFound, err
	}
	switch target := req.GetTarget().(type) {
	case *peerpb.LookupRequest_Earliest:
		return log.Earliest(), nil
	case *peerpb.LookupRequest_Latest:
		return log.Latest(), nil
	case *peerpb.LookupRequest_EndOfTerm:
		return log.EndOfTerm(target.EndOfTerm), nil
	case *peerpb.LookupRequest_TimeMs:
		return log.FirstAtTime(ctx, target.TimeMs, only, s.router.scans)
	case *peerpb.LookupRequest_MaxTime:
		return log.MaxTime(ctx, only, s.router.scans)
	}
	return replica.NotFound, errs.InvalidRequest.New("broker %d does not know this kind of lookup", s.router.Host.Node)
}

package route

import (
	"context"
	"sync"
	"time"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
	"github.com/arusmq/arus/replication/replica"
)

// maxAwait is how long Await waits for new records before it answers with unchanged bounds.
const maxAwait = 15 * time.Second

// Service returns the ReplicaService of peer.proto, which serves this broker's replicas. In its calls, a LogPosition
// names a log and an offset or a time in that log.
func (r *Router) Service() peerpbconnect.ReplicaServiceHandler { return service{r} }

// replicaAPI has the calls of ReplicaService.
type replicaAPI = peerpbconnect.ReplicaServiceClient

type service struct{ router *Router }

// withReplica runs a call on the local replica of a log. If the replica is not the leader, its Raft group is
// unquiesced, so that it finds or elects a leader.
func withReplica[Res any](s service, log string, call func(*replica.Replica) (*Res, error)) (*Res, error) {
	r, err := s.router.Replicas.Replica(log)
	if err != nil {
		return nil, err
	}
	res, err := call(r)
	if canTryElsewhere(err) {
		r.Unquiesce()
	}
	return res, err
}

// confirmIfAtEnd fails if offset is at or past the replica's end and the replica cannot confirm that it leads. Only a
// confirmed leader can say that no record is there.
func confirmIfAtEnd(ctx context.Context, r *replica.Replica, isolation replica.Isolation, offset int64) error {
	if offset < r.Committed().Limit(isolation) {
		return nil
	}
	return r.Confirm(ctx)
}

func (s service) Append(_ context.Context, req *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	return withReplica(s, req.GetLog(), func(r *replica.Replica) (*peerpb.AppendResponse, error) {
		res := new(peerpb.AppendResponse)
		var pending sync.WaitGroup
		defer pending.Wait()
		for _, w := range req.GetWrites() {
			result := new(peerpb.Written)
			pending.Add(1)
			err := s.appendTo(r, req.GetLog(), w, func(at replica.Stored, err error) {
				defer pending.Done()
				result.BaseOffset, result.Count, result.Duplicate, result.Error = at.BaseOffset, int32(at.Count), at.Duplicate, errs.ToProto(err)
				result.AppendTimeMs, result.StartOffset = at.AppendTime, at.StartOffset
			})
			if err != nil {
				pending.Done()
				if len(res.Results) == 0 {
					return nil, err
				}
				break
			}
			res.Results = append(res.Results, result)
		}
		return res, nil
	})
}

func (s service) appendTo(r *replica.Replica, log string, w *peerpb.Write, done func(replica.Stored, error)) error {
	frame, _, err := batch.Next(w.GetFrame())
	if err != nil {
		return errs.Unavailable.New("a batch was damaged between two brokers: %v", err)
	}
	times := batch.Times{MaxProducerTime: w.GetMaxProducerTimeMs(), Timed: w.MaxProducerTimeMs != nil, Untimed: w.GetUntimed()}
	write := replica.Write{
		Frame: frame, Times: times, Refusal: errs.FromProto(w.GetRefusal()), KnownProducerOnly: w.GetKnownProducerOnly(),
		Transaction: w.GetTransaction(), PartitionCount: w.GetPartitionCount(),
	}
	if err := s.router.checkPartitionCount(log, &write); err != nil {
		return err
	}
	if w.GetEssential() {
		write.Urgency = partitions.DeadLetter
	}
	return r.Append(write, done)
}

func (s service) Trim(ctx context.Context, at *peerpb.LogPosition) (*peerpb.Empty, error) {
	return withReplica(s, at.GetLog(), func(r *replica.Replica) (*peerpb.Empty, error) {
		return new(peerpb.Empty), r.Trim(ctx, at.GetOffset())
	})
}

func (s service) Bounds(ctx context.Context, at *peerpb.LogPosition) (*stored.Range, error) {
	return withReplica(s, at.GetLog(), func(r *replica.Replica) (*stored.Range, error) {
		bounds, err := r.Bounds(ctx)
		return bounds.Encode(), err
	})
}

func (s service) Await(ctx context.Context, after *peerpb.LogPosition) (*stored.Range, error) {
	return withReplica(s, after.GetLog(), func(r *replica.Replica) (*stored.Range, error) {
		changed, signal := newSignal()
		if p := s.router.Partition(after.GetLog()); p != nil {
			defer p.watchReplica(signal)()
		}
		for timeout := time.After(maxAwait); ; {
			if state := r.ReplicaState(); state.Leader != s.router.Host.Node || !state.Current {
				return nil, r.NotLeader()
			}
			if bounds := r.Committed(); bounds.End != after.GetOffset() || bounds.HeldBack != after.GetHeldBack() || timeout == nil {
				return bounds.Encode(), nil
			}
			select {
			case <-changed:
			case <-timeout:
				timeout = nil
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		}
	})
}

func (s service) Read(ctx context.Context, req *peerpb.ReadRequest) (*peerpb.ReadResponse, error) {
	return withReplica(s, req.GetLog(), func(r *replica.Replica) (*peerpb.ReadResponse, error) {
		if err := r.CheckErased(req.GetErased(), req.GetFrom()); err != nil {
			return nil, err
		}
		isolation := replica.Isolation(req.GetUncommitted())
		if err := confirmIfAtEnd(ctx, r, isolation, req.GetFrom()); err != nil {
			return nil, err
		}
		frames, bounds, err := r.Read(isolation, nil, req.GetFrom(), int(req.GetMaxBytes()))
		return &peerpb.ReadResponse{Frames: frames, Bounds: bounds.Encode(), CutPartitions: r.LatestCut().GetPartitions()}, err
	})
}

func (s service) OffsetAt(ctx context.Context, at *peerpb.LogPosition) (*peerpb.LogPosition, error) {
	return withReplica(s, at.GetLog(), func(r *replica.Replica) (*peerpb.LogPosition, error) {
		offset, err := r.OffsetAt(ctx, time.UnixMilli(at.GetTimeMs()))
		return &peerpb.LogPosition{Offset: offset}, err
	})
}

func (s service) TimeAt(ctx context.Context, at *peerpb.LogPosition) (*peerpb.LogPosition, error) {
	return withReplica(s, at.GetLog(), func(r *replica.Replica) (*peerpb.LogPosition, error) {
		if err := confirmIfAtEnd(ctx, r, replica.ReadCommitted, at.GetOffset()); err != nil {
			return nil, err
		}
		t, err := r.TimeAt(at.GetOffset())
		if t.IsZero() {
			return new(peerpb.LogPosition), err
		}
		return &peerpb.LogPosition{TimeMs: t.UnixMilli()}, err
	})
}

package route

import (
	"context"
	"slices"
	"time"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// pollPause is the wait before asking again for a leader that could not be found.
const pollPause = 250 * time.Millisecond

// Read appends about maxBytes of committed, verified batches to dst, starting with the batch that holds from. It
// appends none if from is outside the bounds that it returns, or if a repair left no record between from and the end.
//
// The records of aborted transactions read as holes, and those from the oldest open transaction on are not read.
//
// It reads from the local replica if that replica has applied the records, and otherwise from another broker. At the
// end of the log it makes no network call: use Watch to learn of new records.
func (p *Partition) Read(ctx context.Context, dst []byte, from int64, maxBytes int) ([]byte, Bounds, error) {
	return p.ReadAs(ctx, replica.ReadCommitted, dst, from, maxBytes)
}

// ReadAs is Read with a choice of isolation.
func (p *Partition) ReadAs(ctx context.Context, isolation replica.Isolation, dst []byte, from int64, maxBytes int) ([]byte, Bounds, error) {
	p.mu.Lock()
	known, polling := p.known, p.polling
	p.mu.Unlock()
	if r, err := p.router.Replicas.Replica(p.log); err == nil {
		if r.CheckErased(p.Erased(), from) != nil {
			return p.readRemote(ctx, isolation, dst, from, maxBytes)
		}
		switch run, bounds, err := r.Read(isolation, dst, from, maxBytes); {
		case err != nil:
			// Try another replica. If there is none, the same error comes back.
			return p.readRemote(ctx, isolation, dst, from, maxBytes)
		case len(run) > len(dst):
			p.noteCut(r.LatestCut().GetPartitions())
			return run, bounds.ExtendedTo(known), nil
		case from < bounds.Limit(isolation):
			return run, bounds, nil
		case bounds.Reaches(known):
			known = bounds
		}
	}
	// If the background poll is already waiting for a leader, do not wait here as well. That would hold up a caller
	// that reads many partitions.
	switch {
	case polling.failure != nil:
		return dst, known, polling.failure
	case known.Limit(isolation) <= from && from <= known.LogEnd():
		return dst, known, nil
	case from > known.LogEnd() && polling.on && !polling.answered:
		return dst, Bounds{Start: known.Start, End: from}, nil
	}
	return p.readRemote(ctx, isolation, dst, from, maxBytes)
}

// KnownBounds returns the furthest bounds that this broker has seen, with no network call. End is -1 if it has seen none.
func (p *Partition) KnownBounds() Bounds {
	p.mu.Lock()
	known := p.known
	p.mu.Unlock()
	if r, err := p.router.Replicas.Replica(p.log); err == nil && r.Committed().Reaches(known) {
		return r.Committed()
	}
	return known
}

func (p *Partition) readRemote(ctx context.Context, isolation replica.Isolation, dst []byte, from int64, maxBytes int) ([]byte, Bounds, error) {
	req := &peerpb.ReadRequest{Log: p.log, From: from, MaxBytes: int32(maxBytes), Erased: p.Erased(), Uncommitted: bool(isolation)}
	res, err := Query(ctx, p.leader, replicaAPI.Read, req)
	if err != nil {
		return dst, Bounds{}, err
	}
	p.noteCut(res.GetCutPartitions())
	bounds, furthest := p.noteBounds(res.GetBounds())
	// The frames may come from a follower that is behind, so report the furthest known end.
	if len(res.GetFrames()) > 0 {
		bounds = bounds.ExtendedTo(furthest)
	}
	return append(dst, res.GetFrames()...), bounds, nil
}

// Locate returns the span of a local segment that holds the batches that Read would return. It returns nil if the
// caller must use Read.
func (p *Partition) Locate(from int64, maxBytes int) *partitions.Span {
	r, err := p.router.Replicas.Replica(p.log)
	if err != nil || r.Damage() != nil || r.CheckErased(p.Erased(), from) != nil {
		return nil
	}
	span, _ := r.Locate(from, maxBytes) // After an error the caller uses Read, which reports it.
	return span
}

// noteBounds records the bounds that a replica reported. It returns them, and the furthest that any replica has
// reported.
func (p *Partition) noteBounds(given *stored.Range) (bounds, furthest Bounds) {
	p.mu.Lock()
	defer p.mu.Unlock()
	bounds = replica.DecodeBounds(given)
	if bounds.Reaches(p.known) {
		p.known = bounds
	}
	p.polling.failure = nil
	return bounds, p.known
}

// Watch calls changed whenever Read might return something new, until stop is called. changed must not block.
func (p *Partition) Watch(changed func()) (stop func()) {
	stop = p.watchReplica(changed)
	p.pollIfBehind()
	return stop
}

// Changes is Watch with a channel.
func (p *Partition) Changes() (changed <-chan struct{}, stop func()) {
	changed, signal := newSignal()
	return changed, p.Watch(signal)
}

// newSignal returns a channel and a function that signals it without blocking. Signals that are not yet received merge
// into one.
func newSignal() (<-chan struct{}, func()) {
	signals := make(chan struct{}, 1)
	return signals, func() {
		select {
		case signals <- struct{}{}:
		default:
		}
	}
}

func (p *Partition) watchReplica(changed func()) (stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(slices.Clip(p.watchers), &changed)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.watchers = slices.DeleteFunc(slices.Clone(p.watchers), func(w *func()) bool { return w == &changed })
	}
}

func (p *Partition) changed() {
	p.pollIfBehind()
	p.notify()
}

func (p *Partition) notify() {
	p.mu.Lock()
	watchers := p.watchers
	p.mu.Unlock()
	for _, changed := range watchers {
		(*changed)()
	}
}

// polling is the state of a partition's long poll of its leader.
type polling struct {
	on, answered bool
	failure      error
}

// mustPoll reports whether the partition has watchers but no up-to-date local replica to notify them. The caller holds
// the lock.
func (p *Partition) mustPoll() bool {
	return len(p.watchers) > 0 && p.router.ctx.Err() == nil && !p.router.replicaState(p.log).Current
}

func (p *Partition) pollIfBehind() {
	p.mu.Lock()
	start := !p.polling.on && p.mustPoll()
	p.polling.on = p.polling.on || start
	p.mu.Unlock()
	if start {
		p.router.spawn(p.poll)
	}
}

// poll long-polls the leader for the partition's end and notifies the watchers, for as long as mustPoll is true.
func (p *Partition) poll() {
	ctx := p.router.ctx
	for after := (Bounds{End: -1}); ; {
		bounds, err := Query(ctx, p.leader, replicaAPI.Await, &peerpb.LogPosition{Log: p.log, Offset: after.End, HeldBack: after.HeldBack})
		if err == nil {
			after, _ = p.noteBounds(bounds)
		}
		p.mu.Lock()
		more := p.mustPoll()
		p.polling = polling{}
		if more {
			p.polling = polling{on: true, answered: true, failure: err}
		}
		p.mu.Unlock()
		p.notify()
		if !more {
			return
		}
		if err != nil {
			after = Bounds{End: -1}
			select {
			case <-time.After(pollPause):
			case <-ctx.Done():
			}
		}
	}
}

package route

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/cluster/replica"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/peerpb"
	"github.com/arusmq/arus/internal/peerpb/peerpbconnect"
	"github.com/arusmq/arus/partitions"
)

// forwardBytes is how much one call to the leader takes, unless one batch is larger.
const forwardBytes = 4 << 20

// A Write is a checked batch on its way to a partition. Append may stamp its frame, and does not keep it.
type Write struct {
	Frame   batch.Frame
	Urgency partitions.Urgency
	// Refusal is as in replica.Write.
	Refusal error
	// Gate, if set, is asked just before the batch is tried. One ahead of it
	// may have failed meanwhile, and the error says that it must not overtake that.
	Gate func() error
}

func (w Write) pass() error {
	if w.Gate == nil {
		return nil
	}
	return w.Gate()
}

// Stored is where a batch's records are, and which broker said so as leader.
type Stored struct {
	replica.Stored
	Leader uint64
}

// An outbox keeps a partition's batches in order, wherever its leader goes. While
// this broker leads they pass straight through. Otherwise one call at a time takes
// all that wait, and none is sent again unless it is known not to be stored.
// Its writers bound it, by how much they keep pending.
type outbox struct {
	proposed sync.WaitGroup // counts those that passed straight through, until they are done

	mu         sync.Mutex
	forwarding bool
	queue      []queued
}

type queued struct {
	Write
	done func(Stored, error)
}

// Append stores a batch after those appended before it, and calls done, which must
// not block, exactly once. Any error but OutcomeUnknown means that it is not stored.
func (p *Partition) Append(w Write, done func(Stored, error)) {
	o := &p.outbox
	o.mu.Lock()
	if !o.forwarding {
		if err := p.propose(w, done); !elsewhere(err) && !errors.Is(err, errs.StorageFailed) {
			if o.mu.Unlock(); err != nil {
				done(Stored{}, err)
			}
			return
		}
		o.forwarding = true
		p.router.spawn(p.forward)
	}
	w.Frame = slices.Clone(w.Frame) // It may be a small part of a large request.
	o.queue = append(o.queue, queued{w, done})
	o.mu.Unlock()
}

func (p *Partition) propose(w Write, done func(Stored, error)) error {
	r, err := p.router.Keeper.Replica(p.log)
	if err = cmp.Or(w.pass(), err); err != nil {
		return err
	}
	p.outbox.proposed.Add(1)
	err = r.Append(replica.Write{Frame: w.Frame, Urgency: w.Urgency, Refusal: w.Refusal}, func(at replica.Stored, err error) {
		defer p.outbox.proposed.Done()
		done(Stored{at, p.router.Host.Node}, err)
	})
	if err != nil {
		p.outbox.proposed.Done()
	}
	return err
}

func (p *Partition) forward() {
	p.outbox.proposed.Wait()
	var writes []queued
	for {
		if writes = p.outbox.topUp(writes); len(writes) == 0 {
			return
		}
		writes = slices.DeleteFunc(writes, func(w queued) bool {
			err := w.pass()
			if err != nil {
				w.done(Stored{}, err)
			}
			return err != nil
		})
		if len(writes) > 0 {
			writes = p.send(writes)
		}
	}
}

// topUp adds waiting batches to writes. If that leaves none, forwarding has ended.
func (o *outbox) topUp(writes []queued) []queued {
	o.mu.Lock()
	defer o.mu.Unlock()
	size := 0
	for _, w := range writes {
		size += len(w.Frame)
	}
	for len(o.queue) > 0 && (len(writes) == 0 || size+len(o.queue[0].Frame) <= forwardBytes) {
		writes, size = append(writes, o.queue[0]), size+len(o.queue[0].Frame)
		o.queue[0], o.queue = queued{}, o.queue[1:]
	}
	o.forwarding = len(writes) > 0
	return writes
}

// send takes writes to the leader, and returns those that it did not try.
func (p *Partition) send(writes []queued) (untried []queued) {
	req := &peerpb.AppendRequest{Log: p.log}
	for _, w := range writes {
		req.Writes = append(req.Writes, &peerpb.Write{Frame: w.Frame, Essential: w.Urgency == partitions.Essential, Refusal: errs.ToProto(w.Refusal)})
	}
	var res *peerpb.AppendResponse
	leader, err := p.ask(p.router.ctx, true, func(ctx context.Context, to peerpbconnect.ReplicaServiceClient) (err error) {
		res, err = to.Append(ctx, req)
		return err
	})
	if err != nil {
		for _, w := range writes {
			w.done(Stored{}, err)
		}
		return nil
	}
	for i, r := range res.GetResults() {
		at := replica.Stored{BaseOffset: r.GetBaseOffset(), Count: int(r.GetCount()), Duplicate: r.GetDuplicate()}
		writes[i].done(Stored{at, leader}, errs.FromProto(r.GetError()))
	}
	return slices.Clone(writes[len(res.GetResults()):])
}

package arus

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
)

const defaultReaderBuffer = 8 << 20

// ReaderConfig sets up a Reader. Only Topics is required.
type ReaderConfig struct {
	// Topics are the topics to read.
	Topics []string
	// Partitions are the partitions to read in each topic. If it is empty, the reader reads all of them, and reads any
	// that are added later from their beginning.
	Partitions []int32
	// From is where to start in each partition. The default is Earliest.
	From Position
	// Filters make the broker send only the records that match at least one filter. There can be up to 100. With no
	// filters, it sends every record.
	Filters []Filter
	// StopAtEnd ends the reader after the records that were stored when it opened. In a partition with a
	// transaction open, that is only the records before the transaction's first. [Admin.DescribeTopic] shows those.
	StopAtEnd bool
	// BufferBytes bounds the records fetched ahead of Next; one delivery may exceed it. The default is 8 MiB.
	BufferBytes int
	// OnGap is told, from Next or Buffered, of records that were removed before they were
	// read. The default logs.
	OnGap func(Gap)

	// The rest is for a Table.

	// topicIDs are the ids that the topics must have.
	topicIDs map[string]string
	// erasureVersion is the topic's, if the reader is to be told of later erasures.
	erasureVersion *uint64
	// onSkip is told, in order with the records, that a partition has no more records before an offset.
	onSkip func(partition int32, to int64)
}

func (cfg *ReaderConfig) check() error {
	switch {
	case len(cfg.Topics) == 0:
		return ErrInvalidRequest.errorf("the reader has no topics; name at least one")
	case cfg.BufferBytes < 0:
		return ErrInvalidRequest.errorf("BufferBytes is %d; use a positive size, or 0 for the default", cfg.BufferBytes)
	}
	for _, topic := range cfg.Topics {
		if err := names.CheckTopic(topic); err != nil {
			return fromCatalogue(err)
		}
	}
	return nil
}

// A Reader reads topics with no group, and so commits nothing. Each partition's
// records come in order, with none missed or repeated when it reconnects. Use it
// from one goroutine at a time; Close may be called from any.
type Reader struct {
	client  *Client
	cfg     ReaderConfig
	filters []*arusv1.Filter

	ctx     context.Context // ends at Close
	cancel  context.CancelCauseFunc
	stopped chan struct{} // closed when run has returned
	arrived signal
	emptied signal
	erased  atomic.Bool // the topic has had an erasure since cfg.erasureVersion

	mu    sync.Mutex
	queue []pending
	end   error // the error to return once the queue is empty; set when nothing more will be queued

	// Used only by the caller's goroutine.
	current pending
	records []Record // decoded from current
	idle    bool     // nextOrSkip last found the queue empty
	err     error    // once set, Next returns it from then on

	// Used only by run.
	topicIDs map[string]string
	cursors  map[TopicPartition]*cursor
	unread   int // with StopAtEnd, how many partitions have not been received to their end
}

// A pending is a queued delivery. Its records from the offset end onwards are dropped, for StopAtEnd.
type pending struct {
	*delivery
	partition int32
	end       int64
}

// NewReader opens a reader. ctx bounds only the opening.
func (c *Client) NewReader(ctx context.Context, cfg ReaderConfig) (*Reader, error) {
	r, _, err := c.openReader(ctx, cfg)
	return r, err
}

// openReader is NewReader, and also returns the partitions that the reader begins with.
func (c *Client) openReader(ctx context.Context, cfg ReaderConfig) (*Reader, []*arusv1.Assignment, error) {
	if err := cfg.check(); err != nil {
		return nil, nil, err
	}
	cfg.Topics, cfg.Partitions = slices.Clone(cfg.Topics), slices.Clone(cfg.Partitions)
	cfg.BufferBytes = cmp.Or(cfg.BufferBytes, defaultReaderBuffer)
	if cfg.OnGap == nil {
		cfg.OnGap = logGap(c.log)
	}
	r := &Reader{
		client:   c,
		cfg:      cfg,
		stopped:  make(chan struct{}),
		arrived:  newSignal(),
		emptied:  newSignal(),
		topicIDs: map[string]string{},
		cursors:  map[TopicPartition]*cursor{},
	}
	maps.Copy(r.topicIDs, cfg.topicIDs)
	for _, f := range cfg.Filters {
		r.filters = append(r.filters, f.Proto())
	}
	s, err := c.openSession(ctx, defaultCallWait, r.openMessage(cfg.From))
	if err != nil {
		return nil, nil, err
	}
	if cfg.StopAtEnd {
		if err := r.fixEnds(s.assigned); err != nil {
			s.close()
			return nil, nil, err
		}
	}
	r.ctx, r.cancel = context.WithCancelCause(c.ctx)
	go r.run(s)
	return r, s.assigned, nil
}

// fixEnds records each partition's current end offset as the place where the reader stops, for StopAtEnd.
func (r *Reader) fixEnds(assigned []*arusv1.Assignment) error {
	for _, a := range assigned {
		if a.EndOffset == nil {
			return endUnknown(a)
		}
		end := a.GetEndOffset()
		r.cursors[partitionOf(a)] = &cursor{TopicPartition: partitionOf(a), next: a.GetOffset(), end: end}
		if a.GetOffset() < end {
			r.unread++
		}
	}
	return nil
}

func endUnknown(a *arusv1.Assignment) *Error {
	return ErrUnavailable.errorf("partition %d of topic %q cannot be read just now; `arus topic describe` says why", a.GetPartition(), a.GetTopic())
}

// Next waits for the next record. With StopAtEnd, it returns io.EOF after the
// last. If ctx ends first, nothing is lost and Next may be called again; any
// other error is final.
func (r *Reader) Next(ctx context.Context) (*Record, error) {
	for len(r.records) == 0 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if r.Buffered() {
			break
		}
		if r.err != nil {
			return nil, r.err
		}
		select {
		case <-r.arrived:
		case <-ctx.Done():
		}
	}
	record := &r.records[0]
	r.records = r.records[1:]
	return record, nil
}

// nextOrSkip is Next for a caller that also waits for gaps, skips and erasures. It waits for only one arrival, and
// returns no record if that had none.
func (r *Reader) nextOrSkip(ctx context.Context) (*Record, error) {
	if r.idle {
		select {
		case <-r.arrived:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	r.idle = !r.Buffered()
	if r.idle {
		return nil, r.err
	}
	return r.Next(ctx)
}

// All yields what Next returns. It ends after an error, and yields no io.EOF.
func (r *Reader) All(ctx context.Context) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for {
			record, err := r.Next(ctx)
			if errors.Is(err, io.EOF) || !yield(record, err) || err != nil {
				return
			}
		}
	}
}

// Buffered reports whether Next has a record to return without waiting. A good time to flush any output is when it
// returns false.
func (r *Reader) Buffered() bool {
	for len(r.records) == 0 && r.err == nil {
		if d := r.current; d.delivery != nil && d.more() {
			var base int64
			r.records, base, r.err = d.decodeNext()
			if wanted := max(d.end-base, 0); wanted <= int64(len(r.records)) {
				r.records = r.records[:wanted]
				d.skipRest()
			}
		} else if !r.takeNext() {
			break
		}
	}
	return len(r.records) > 0
}

// takeNext returns the current delivery's bytes to the flow-control window, and moves to the next delivery if there is
// one.
func (r *Reader) takeNext() bool {
	if d := r.current; d.delivery != nil && d.message != nil {
		d.session.send(creditCommand(d.message))
	}
	r.current = pending{}

	r.mu.Lock()
	switch {
	case r.ctx.Err() != nil:
		r.err = context.Cause(r.ctx)
	case len(r.queue) == 0:
		r.err = r.end
		r.emptied.raise()
	default:
		r.current, r.queue[0] = r.queue[0], pending{}
		r.queue = r.queue[1:]
	}
	r.mu.Unlock()

	switch d := r.current; {
	case d.delivery == nil:
		return false
	case d.gap != nil:
		r.cfg.OnGap(*d.gap)
	case d.isSkip():
		r.cfg.onSkip(d.partition, d.to)
	}
	return true
}

// Close ends the reader. Next then returns any records that are already decoded, and after them ErrClosed.
func (r *Reader) Close() error {
	r.cancel(ErrClosed.errorf("the reader is closed"))
	<-r.stopped
	return nil
}

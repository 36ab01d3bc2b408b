package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
)

// uploadWindow bounds the records that are sent and whose results are not recorded yet. Their bytes are bounded by the
// producer's buffer.
const uploadWindow = 1 << 17

// errUnroutable replaces the client's ErrUnroutable, whose message gives advice for programs and not for the command
// line.
var errUnroutable = errors.New("the record matches no binding of any group; see `arus group list`, or leave out --mandatory")

// An upload sends records, and records their results in the order of the input, although partitions answer in any
// order.
type upload struct {
	file     string        // empty for stdin
	receipts *bufio.Writer // nil without --output json
	results  chan *lineResult
	stored   atomic.Int64

	failure     error // of the first line that failed
	storedAhead int64 // how many records were stored before that line
}

// A lineResult is the future result of sending one line. It is queued before the line is sent, and is always completed.
type lineResult struct {
	line, offset int64
	partition    int32
	err          error
	completed    atomic.Bool
	waiting      sync.WaitGroup
}

func (t *lineResult) complete(receipt arus.Receipt, err error) {
	t.partition, t.offset, t.err = receipt.Partition, receipt.Offset, err
	t.completed.Store(true)
	t.waiting.Done()
}

type sendFunc func(context.Context, *arus.Record, arus.Callback) error

func newUpload(file string, receipts io.Writer) *upload {
	u := &upload{file: file, results: make(chan *lineResult, uploadWindow)}
	if receipts != nil {
		u.receipts = bufio.NewWriterSize(receipts, 64<<10)
	}
	return u
}

// run sends until the input ends, a line fails or ctx ends. It then calls finish, which must complete every record that
// was sent and refuse more.
func (u *upload) run(ctx context.Context, in *recordio.Reader, send sendFunc, finish func() error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// A read cannot be interrupted, so this goroutine may last until the process ends.
	go func() {
		u.sendAll(ctx, in, send)
		stop(io.EOF)
	}()
	var collector sync.WaitGroup
	finished := make(chan struct{})
	collector.Go(func() { u.collect(finished, stop) })

	<-ctx.Done()
	err := finish()
	close(finished)
	collector.Wait()

	if cause := context.Cause(ctx); !errors.Is(cause, io.EOF) {
		err = cause
	}
	return u.explain(cmp.Or(err, u.flush()))
}

func (u *upload) sendAll(ctx context.Context, in *recordio.Reader, send sendFunc) {
	var record arus.Record
	for err := error(nil); err == nil; {
		if record, err = in.Next(); errors.Is(err, io.EOF) {
			return
		}
		t := &lineResult{line: in.Line()}
		t.waiting.Add(1)
		u.results <- t
		if err == nil {
			err = send(ctx, &record, t.complete)
		}
		if err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			t.complete(arus.Receipt{}, err)
		}
	}
}

// collect records the results in order, and flushes the receipts before it waits for anything.
func (u *upload) collect(finished <-chan struct{}, stop context.CancelCauseFunc) {
	flush := func() {
		if err := u.flush(); err != nil {
			stop(err)
		}
	}
	for {
		var t *lineResult
		select {
		case t = <-u.results:
		default:
			flush()
			select {
			case t = <-u.results:
			case <-finished:
				if len(u.results) == 0 {
					return
				}
				continue
			}
		}
		if !t.completed.Load() {
			flush()
			t.waiting.Wait()
		}
		u.recordResult(t)
		if t.err != nil {
			stop(t.err)
		}
	}
}

func (u *upload) recordResult(t *lineResult) {
	switch {
	case t.err == nil:
		u.stored.Add(1)
		// After a failure, receipts would no longer line up with the input.
		if u.receipts != nil && u.failure == nil {
			fmt.Fprintf(u.receipts, `{"partition":%d,"offset":%d}`+"\n", t.partition, t.offset)
		}
	case u.failure == nil:
		u.failure, u.storedAhead = t.err, u.stored.Load()
		if errors.Is(t.err, arus.ErrUnroutable) {
			u.failure = errUnroutable
		}
		u.failure = atLine(u.file, t.line, u.failure)
	}
}

func (u *upload) flush() error {
	if u.receipts == nil {
		return nil
	}
	return u.receipts.Flush()
}

// explain says how far an upload got, if it did not get to the end.
func (u *upload) explain(err error) error {
	switch stored := u.stored.Load(); {
	case u.failure != nil && stored > u.storedAhead:
		return fmt.Errorf("%w; %s before it and %d after it stored", u.failure, ui.Count(u.storedAhead, "record"), stored-u.storedAhead)
	case u.failure != nil && stored == 0:
		return fmt.Errorf("%w; nothing was stored", u.failure)
	case u.failure != nil:
		return fmt.Errorf("%w; %s before it stored", u.failure, ui.Count(stored, "record"))
	case err != nil:
		return fmt.Errorf("%w; %s stored", err, ui.Count(stored, "record"))
	}
	return nil
}

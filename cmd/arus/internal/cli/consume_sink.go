package cli

import (
	"bufio"
	"cmp"
	"context"
	"sync"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/shell"
)

// A sink is where records go. A record passed to put counts as delivered only after flush. A *shell.Failure fails one
// record; any other error ends the run.
type sink struct {
	put   putFunc
	flush func() error
	// awaitRead waits until stdout's reader has taken what was flushed.
	awaitRead func(context.Context) error
}

type putFunc func(context.Context, *arus.Record) error

func (a *app) newSink(f *consumeFlags) sink {
	out := bufio.NewWriterSize(a.stdout, 64<<10)
	s := sink{flush: out.Flush, awaitRead: shell.WatchPipe(a.stdout)}
	// A record counts as delivered only once it has been read, because a reader such as head exits early and what is
	// then in the pipe is lost. With --max that is not needed: the caller has said how much it will read.
	if f.max.Given() != nil {
		s.awaitRead = func(context.Context) error { return nil }
	}
	switch {
	case f.exec.Given() != nil:
		command := shell.New(f.exec.Get(), a.stdout, a.console)
		if f.concurrency.Get() > 1 {
			command = command.Overlapping(a.console.SharedWriter(a.stdout))
		}
		s.put = command.Run
	case a.json():
		encoder := recordio.NewEncoder(out)
		s.put = func(_ context.Context, r *arus.Record) error { return encoder.Encode(recordio.ObjectOf(r)) }
	default:
		s.put = func(_ context.Context, r *arus.Record) error {
			_, _ = out.Write(r.Value) // If this fails, WriteByte returns the same error.
			return out.WriteByte('\n')
		}
	}
	return s
}

// serialized returns a put that delivers its record before it returns, and that goroutines can share. It writes nothing
// once stopping has ended.
func (s sink) serialized(stopping context.Context) putFunc {
	var mu sync.Mutex
	return func(ctx context.Context, r *arus.Record) error {
		mu.Lock()
		defer mu.Unlock()
		if stopping.Err() != nil {
			return stopping.Err()
		}
		if err := cmp.Or(s.put(ctx, r), s.flush()); err != nil {
			return err
		}
		return s.awaitRead(stopping)
	}
}

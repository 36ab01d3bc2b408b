package delivery

import (
	"context"
	"sync"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// buffers hold what is read and sent in one turn, which is one read of a partition. They are pooled, so an idle session
// has none.
type buffers struct {
	stored, plain []byte
	cutter        batch.Cutter // writes into plain
	pooled        bool
}

var bufferPool = sync.Pool{New: func() any { return &buffers{pooled: true} }}

func newBuffers() *buffers { return bufferPool.Get().(*buffers) }

// maxPooledBytes is more than any batch of several records needs.
const maxPooledBytes = 4 * batch.MaxBytes

// free returns the buffers to the pool, with two exceptions. Buffers allocated while memory is tight bypass the pool,
// so returning them would only grow it. Oversized buffers would count against later readers' memory.
func (b *buffers) free() {
	if b.pooled && b.size() <= maxPooledBytes {
		bufferPool.Put(b)
	}
}

func (b *buffers) size() int64 { return int64(cap(b.stored) + cap(b.plain)) }

func (b *buffers) read(ctx context.Context, p *cluster.Partition, from int64, maxBytes int) (run []byte, bounds cluster.Bounds, err error) {
	b.stored, bounds, err = p.Read(ctx, b.stored[:0], from, max(maxBytes, 1))
	return b.stored, bounds, err
}

// excerpt returns the frames to send from a run of stored frames, and the offset after them. The run's first frame
// holds the offset from, and none is sparse. The result has no record before from and no hole in its offsets. It fits gRPC's default
// message size, unless a single record is larger.
func (b *buffers) excerpt(run []byte, from int64, raw bool) (frames []byte, next int64, err error) {
	batch.ClearTTLFlags(run)
	verbatim := raw && batch.Frame(run).Header().BaseOffset == from
	b.plain, next = b.plain[:0], from
	size := 0
	for f := range batch.Frames(run) {
		h := f.Header()
		if h.BaseOffset > next {
			break
		}
		if verbatim {
			size += len(f)
		} else if h.Count > 0 {
			b.plain, err = f.AppendPlain(b.plain, from)
			if err != nil {
				return nil, from, errs.StorageFailed.New("offset %d cannot be read: %v", next, err)
			}
			if size > 0 && len(b.plain) > batch.MaxBytes {
				break
			}
			size = len(b.plain)
		}
		next = max(next, h.NextOffset())
		// A raw reader accepts batches as they are stored, so it gets here only when its first batch has to be cut. It
		// is given just that batch. For other readers the loop stops once it has enough, so that little is decompressed
		// and not sent.
		if !verbatim && (raw || size >= len(run) && size >= deliveryBytes) {
			break
		}
	}
	if verbatim {
		return run[:size], next, nil
	}
	return b.plain[:size], next, nil
}

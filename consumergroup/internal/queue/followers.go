package queue

import (
	"encoding/binary"
	"slices"
	"time"
)

// followers are the records behind the first of a key queue, in order. Each takes about three bytes: two varints, for the
// distance from the offset before it and for its size. The distance is doubled, and is odd if two more varints follow
// with the change in its Lifetime. A nil *followers is empty.
type followers struct {
	encoded []byte
	count   int
	// front is the offset that the first distance counts from, and back is the last offset.
	front, back int64
	// frontLifetime and backLifetime are those of the records at these offsets.
	frontLifetime, backLifetime Lifetime
	// popped is how many bytes come before encoded in its array.
	popped int
	// aside means that they do not count toward the window's limit.
	aside bool
}

func (f *followers) len() int {
	if f == nil {
		return 0
	}
	return f.count
}

func (f *followers) push(item Item) {
	distance := 2 * (item.Offset - f.back)
	if item.Lifetime != f.backLifetime {
		distance++
	}
	f.encoded = binary.AppendVarint(f.encoded, distance)
	f.encoded = binary.AppendUvarint(f.encoded, uint64(item.Size))
	if item.Lifetime != f.backLifetime {
		f.encoded = binary.AppendVarint(f.encoded, item.Lifetime.StartMs-f.backLifetime.StartMs)
		f.encoded = binary.AppendVarint(f.encoded, (item.Lifetime.TTL - f.backLifetime.TTL).Milliseconds())
	}
	f.back, f.backLifetime = item.Offset, item.Lifetime
	f.count++
}

// pop removes the first follower, and returns it without its key. There must be one.
func (f *followers) pop() Item {
	distance, n := binary.Varint(f.encoded)
	size, m := binary.Uvarint(f.encoded[n:])
	n += m
	if distance&1 != 0 {
		startMs, m := binary.Varint(f.encoded[n:])
		ttlMs, k := binary.Varint(f.encoded[n+m:])
		n += m + k
		f.frontLifetime.StartMs += startMs
		f.frontLifetime.TTL += time.Duration(ttlMs) * time.Millisecond
	}
	f.encoded = f.encoded[n:]
	f.popped += n
	if f.popped > max(len(f.encoded), 1<<10) { // Free the array, most of which is no longer used.
		f.encoded, f.popped = slices.Clone(f.encoded), 0
	}
	f.front += distance >> 1
	f.count--
	return Item{Offset: f.front, Size: int32(size), Lifetime: f.frontLifetime}
}

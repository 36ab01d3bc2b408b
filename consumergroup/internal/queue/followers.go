package queue

import (
	"encoding/binary"
	"slices"
)

// followers are the records behind the first of a key queue, in order. Each takes about three bytes: two varints, for the
// distance from the offset before it and for its size. A nil *followers is empty.
type followers struct {
	encoded []byte
	count   int
	// front is the offset that the first distance counts from, and back is the last offset.
	front, back int64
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
	f.encoded = binary.AppendVarint(f.encoded, item.Offset-f.back)
	f.encoded = binary.AppendUvarint(f.encoded, uint64(item.Size))
	f.back = item.Offset
	f.count++
}

// pop removes the first follower, and returns it without its key. There must be one.
func (f *followers) pop() Item {
	distance, n := binary.Varint(f.encoded)
	size, m := binary.Uvarint(f.encoded[n:])
	f.encoded = f.encoded[n+m:]
	f.popped += n + m
	if f.popped > max(len(f.encoded), 1<<10) { // Free the array, most of which is no longer used.
		f.encoded, f.popped = slices.Clone(f.encoded), 0
	}
	f.front += distance
	f.count--
	return Item{Offset: f.front, Size: int32(size)}
}

package records

import (
	"slices"
	"sync"
)

const (
	minPooledBytes = 4 << 10
	// maxPooledBytes keeps the rare buffer of a very large record out of the pools.
	maxPooledBytes = 20 << 20
)

// There is a pool for each of four sizes between one power of two and the next. With a single pool, a client could hold
// a buffer of megabytes with a request that counts for a few bytes.
var (
	poolSizes = listPoolSizes()
	pools     = make([]sync.Pool, len(poolSizes)) // of *[]byte, each with at least its pool's size
)

func listPoolSizes() (sizes []int) {
	for power := minPooledBytes; power <= maxPooledBytes; power *= 2 {
		for size := power; size < 2*power && size <= maxPooledBytes; size += power / 4 {
			sizes = append(sizes, size)
		}
	}
	return sizes
}

// A Buffer is bytes that are used for one step of one request, and then reused. Its zero value has none.
type Buffer struct{ Bytes []byte }

// NewBuffer returns an empty buffer with room for size bytes, and not for many more.
func NewBuffer(size int) *Buffer {
	b := new(Buffer)
	b.Grow(size)
	return b
}

// Grow gives the buffer room for size bytes in all. It may move them, and then nothing may use the old ones.
func (b *Buffer) Grow(size int) {
	if size > cap(b.Bytes) {
		b.move(size)
	}
}

// Shrink gives back the room that the buffer does not use. It may move the bytes, as Grow does.
func (b *Buffer) Shrink() {
	switch size := len(b.Bytes); {
	case size == 0:
		b.Free()
	case cap(b.Bytes) > 2*max(size, minPooledBytes):
		b.move(size)
	}
}

func (b *Buffer) move(size int) {
	moved := append(allocate(size), b.Bytes...)
	b.Free()
	b.Bytes = moved
}

func allocate(size int) []byte {
	if size > maxPooledBytes {
		return make([]byte, 0, size)
	}
	i, _ := slices.BinarySearch(poolSizes, size)
	if pooled, ok := pools[i].Get().(*[]byte); ok {
		return (*pooled)[:0]
	}
	return make([]byte, 0, poolSizes[i])
}

// Free gives the buffer's bytes back, and leaves it with none. Nothing may use them afterwards.
func (b *Buffer) Free() {
	bytes := b.Bytes
	b.Bytes = nil
	if cap(bytes) < minPooledBytes || cap(bytes) > maxPooledBytes {
		return
	}
	i, exact := slices.BinarySearch(poolSizes, cap(bytes))
	if !exact { // It has grown by appending.
		i--
	}
	pools[i].Put(&bytes)
}

package records

import "sync"

// maxPooledBytes keeps the rare buffer of a very large record out of the pool.
const maxPooledBytes = 12 << 20

// A Buffer is bytes that are used for one step of one request, and then reused. Its zero value has none.
type Buffer struct{ Bytes []byte }

var pool sync.Pool // of *[]byte

// NewBuffer returns an empty buffer with room for at least size bytes. It may have much more.
func NewBuffer(size int) *Buffer {
	b := new(Buffer)
	b.Renew()
	if cap(b.Bytes) < size {
		b.Bytes = make([]byte, 0, size)
	}
	return b
}

// Renew gives a buffer that has no bytes some from the pool, if there are any.
func (b *Buffer) Renew() {
	if pooled, ok := pool.Get().(*[]byte); ok {
		b.Bytes = (*pooled)[:0]
	}
}

// Free gives the buffer's bytes back, and leaves it with none. Nothing may use them afterwards.
func (b *Buffer) Free() {
	if bytes := b.Bytes; cap(bytes) > 0 && cap(bytes) <= maxPooledBytes {
		pool.Put(&bytes)
	}
	b.Bytes = nil
}

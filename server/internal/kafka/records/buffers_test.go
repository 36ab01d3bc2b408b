package records

import "testing"

func TestABufferIsNeverMuchLargerThanWasAskedFor(t *testing.T) {
	for size := maxPooledBytes + 1; size > minPooledBytes; size = size * 5 / 6 {
		(&Buffer{Bytes: make([]byte, size)}).Free() // As one that has grown by appending.
		for _, asked := range []int{size, size * 2 / 3} {
			b := NewBuffer(asked)
			if room := cap(b.Bytes); len(b.Bytes) > 0 || room < asked || room > max(asked, minPooledBytes)*8/5 {
				t.Fatalf("a buffer for %d bytes has %d, and room for %d", asked, len(b.Bytes), room)
			}
			b.Free()
		}
	}
}

func TestABufferKeepsItsBytesAsItGrowsAndShrinks(t *testing.T) {
	b := &Buffer{Bytes: []byte("kept")}
	b.Grow(1 << 20)
	equal(t, "grown", []any{string(b.Bytes), cap(b.Bytes) >= 1<<20}, []any{"kept", true})
	b.Shrink()
	equal(t, "shrunk", []any{string(b.Bytes), cap(b.Bytes) <= 2*minPooledBytes}, []any{"kept", true})
}

package delivery

import (
	"testing"

	"github.com/arusmq/arus/internal/batch"
)

func TestTheBuffersOfAHugeRecordAreNotUsedAgain(t *testing.T) {
	for range 10 { // The race detector has a pool drop things at random.
		b := newBuffers()
		b.stored = make([]byte, batch.MaxRecordBytes)
		b.free()
		if size := newBuffers().size(); size >= batch.MaxRecordBytes {
			t.Fatalf("the next turn would be charged %d bytes", size)
		}
	}
}

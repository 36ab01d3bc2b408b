package records

import (
	"testing"
	"time"

	"github.com/arusmq/arus/internal/batch"
)

func TestTheCacheKeepsTheNewestBatchesWithinItsLimit(t *testing.T) {
	const size = 1000
	cache, partition := NewCache(3*(size+entryCost)), Partition{"topic", 1}
	kept := func() (offsets []int64) {
		for offset := range int64(10) {
			if cache.get(partition, batch.Header{BaseOffset: offset, PayloadCRC: 5}) != nil {
				offsets = append(offsets, offset)
			}
		}
		return offsets
	}
	for _, offset := range []int64{0, 1, 2, 3, 3, 4} {
		cache.Put(partition, offset, &Packed{bytes: make([]byte, 1, size), frameCRC: 5})
	}
	equal(t, "the batches", kept(), []int64{2, 3, 4})
	cache.Put(partition, 5, &Packed{bytes: make([]byte, 10*size), frameCRC: 5})
	equal(t, "after one that is over the limit", kept(), []int64{2, 3, 4})
	cache.Put(partition, 6, &Packed{bytes: make([]byte, 2*size), frameCRC: 5})
	equal(t, "after a large one", kept(), []int64{4, 6})

	equal(t, "other records at the offset", cache.get(partition, batch.Header{BaseOffset: 6, PayloadCRC: 9}), (*Packed)(nil))
	equal(t, "another partition", cache.get(Partition{"topic", 2}, batch.Header{BaseOffset: 6, PayloadCRC: 5}), (*Packed)(nil))
}

func TestAReaderWhoIsCatchingUpDisplacesNothing(t *testing.T) {
	cache, old := NewCache(1000), batch.Header{AppendTime: time.Now().Add(-time.Hour).UnixMilli()}
	equal(t, "an empty cache wants an old batch", cache.wants(old), true)
	cache.Put(Partition{}, 0, &Packed{bytes: make([]byte, 500)})
	equal(t, "a full one does", cache.wants(old), false)
	equal(t, "it wants a new one", cache.wants(batch.Header{AppendTime: time.Now().UnixMilli()}), true)
}

package records

import (
	"bytes"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/filter"
)

// storeVaried returns the frame of the varied records at offset 7, and a cache that has them as they were sent.
func storeVaried(t *testing.T, p packing) (frame []byte, cache *Cache) {
	decoded, err := decode(p.batchOf(variedRecords()...), usualRules)
	check(t, err)
	cache = NewCache(1 << 20)
	if decoded.Packed != nil {
		cache.Put(Partition{}, 7, decoded.Packed)
	}
	return stamp(decoded.Frame, 7), cache
}

func TestABatchGoesOutInTheCodecThatItCameIn(t *testing.T) {
	for _, p := range packings {
		frame, cache := storeVaried(t, p)
		encoded := expectEncoded(t, p.name, &Encoder{Cache: cache}, frame)
		equal(t, p.name, parseHeader(encoded).codec(), p.codec)
		if p.codec == codecSnappy { // Java's consumer reads both forms, and some others only this one.
			equal(t, "it has Java's framing", bytes.HasPrefix(encoded[HeaderSize:], []byte("\x82SNAPPY")), true)
		}

		old := expectEncoded(t, p.name+" for an old reader", &Encoder{Cache: cache, NoZstd: true}, frame)
		equal(t, "the old reader got zstd", parseHeader(old).codec() == codecZstd, false)
	}
}

func TestAFilterLeavesGapsAndNeverUsesTheCache(t *testing.T) {
	for _, p := range packings {
		for key, want := range map[string][]int64{"tombstone": {8}, "absent": nil} {
			only, err := filter.NewAny([]*arusv1.Filter{{KeyForm: &arusv1.Filter_Key{Key: key}}})
			check(t, err)
			frame, filled := storeVaried(t, p)
			for _, cache := range []*Cache{filled, NewCache(1 << 20)} {
				encoded, count, err := (&Encoder{Cache: cache, Filter: only}).Append(nil, frame)
				check(t, err)
				records, next := readWithFranz(t, encoded)
				var offsets []int64
				for _, r := range records {
					offsets = append(offsets, r.Offset)
				}
				equal(t, p.name, []any{offsets, count, next}, []any{want, len(want), int64(11)})
				expectEncoded(t, p.name+" for the next reader", &Encoder{Cache: cache}, frame)
			}
		}
	}
}

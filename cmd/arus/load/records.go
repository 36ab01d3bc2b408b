package load

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"strconv"
	"time"
)

const (
	// MinSize is the size of the stamp that begins each value. A positive stamp is when the record was due, in
	// nanoseconds from the run's epoch. Any other stamp is random bytes, in a record that is not timed.
	MinSize = 8

	// noiseBytes is the total size of the random values that a run cycles through. It is more than any batch holds, so
	// compression cannot find a repeat.
	noiseBytes = 8 << 20
)

// records are the keys and values of a run, which never change.
type records struct{ keys, values [][]byte }

func newRecords(size, keys int) *records {
	r := &records{keys: make([][]byte, max(keys, 1)), values: make([][]byte, max(noiseBytes/size, 1))}
	for i := range keys {
		r.keys[i] = strconv.AppendInt([]byte("key-"), int64(i), 10)
	}
	noise := make([]byte, size*len(r.values))
	rand.Read(noise)
	for i := range r.values {
		r.values[i], noise = noise[:size:size], noise[size:]
		r.values[i][MinSize-1] |= 0x80
	}
	return r
}

func (r *records) at(n int) (key, value []byte) {
	return r.keys[n%len(r.keys)], r.values[n%len(r.values)]
}

func stamped(value []byte, due time.Duration) []byte {
	value = bytes.Clone(value)
	binary.LittleEndian.PutUint64(value, uint64(due))
	return value
}

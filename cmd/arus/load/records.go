package load

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	mathrand "math/rand/v2"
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

func newRecords(plan Plan) *records {
	size, keys := plan.Size, plan.Keys
	r := &records{keys: make([][]byte, max(keys, 1)), values: make([][]byte, max(noiseBytes/size, 1))}
	for i := range keys {
		r.keys[i] = strconv.AppendInt([]byte("key-"), int64(i), 10)
	}
	noise := make([]byte, size*len(r.values))
	if plan.Compressible {
		fillWithOrders(noise)
	} else {
		rand.Read(noise)
	}
	for i := range r.values {
		r.values[i], noise = noise[:size:size], noise[size:]
		r.values[i][MinSize-1] |= 0x80
	}
	return r
}

// fillWithOrders fills b with JSON objects that have fixed names and random values, as a service's events do.
func fillWithOrders(b []byte) {
	const order = `{"order":%d,"customer":"customer-%d","status":%q,"currency":"EUR","amount":%d.%02d,"createdAt":"2026-12-31T%02d:%02d:%02dZ"}`
	statuses := []string{"created", "paid", "shipped", "delivered", "returned"}
	for n := mathrand.IntN; len(b) > 0; {
		text := fmt.Sprintf(order, n(1e9), n(1e5), statuses[n(len(statuses))], n(1000), n(100), n(24), n(60), n(60))
		b = b[copy(b, text):]
	}
}

func (r *records) at(n int) (key, value []byte) {
	return r.keys[n%len(r.keys)], r.values[n%len(r.values)]
}

func stamped(value []byte, due time.Duration) []byte {
	value = bytes.Clone(value)
	binary.LittleEndian.PutUint64(value, uint64(due))
	return value
}

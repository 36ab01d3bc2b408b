package deadletter

import (
	"reflect"
	"testing"

	"github.com/arusmq/arus/internal/batch"
)

// FuzzLetter checks that a letter comes back whole, even if its record has a header like those that are added.
func FuzzLetter(f *testing.F) {
	f.Add("arus-attempts", []byte("9"), "orders", int32(3), int64(1<<63-1), int32(5), "no\n")
	f.Fuzz(func(t *testing.T, name string, value []byte, topic string, partition int32, offset int64, attempts int32, cause string) {
		record := batch.Record{Value: value, Headers: []batch.RecordHeader{{Name: name, Value: value}}}
		if got, err := Unwrap(record); err == nil {
			t.Fatalf("a plain record passed for %+v", got)
		}
		want := Letter{record, topic, partition, offset, attempts, cause}
		if got, err := Unwrap(want.Wrap()); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	})
}

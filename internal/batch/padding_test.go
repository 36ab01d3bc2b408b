package batch

import (
	"bytes"
	"slices"
	"testing"
)

// The Java library of every release sends this field, with this number and size.
func TestTheJavaLibrarysPaddingIsIgnored(t *testing.T) {
	padding := field(536870911, make([]byte, 86))
	frame, err := Check(field(1, slices.Concat(padding, marshal(valuesOfSize(1)))), 1024)
	if err != nil {
		t.Fatal(err)
	}
	if want := New(Header{}, Record{Value: []byte{0}}); !bytes.Equal(frame, want) {
		t.Fatalf("got the frame %x, want %x", frame, want)
	}
}

package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func prefixOf(message string) []byte {
	return binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
}

// streamOf writes messages as Connect does, and leaves the stream open.
func streamOf(t *testing.T, messages ...string) io.ReadCloser {
	r, w := io.Pipe()
	t.Cleanup(func() { _ = r.Close() })
	go func() {
		for _, m := range messages {
			_, _ = w.Write(prefixOf(m))
			_, _ = w.Write([]byte(m))
		}
	}()
	return r
}

func TestEachMessageIsOneReadThatWaitsForNoOther(t *testing.T) {
	messages := []string{"first", "", "third", ""}
	body := JoinPrefixes(streamOf(t, messages...))
	for _, m := range messages {
		p := make([]byte, 100)
		if n, err := body.Read(p); err != nil || string(p[:n]) != string(prefixOf(m))+m {
			t.Fatalf("read %q for %q: %v", p[:n], m, err)
		}
	}
}

func TestJoiningChangesNoByte(t *testing.T) {
	var stream []byte
	for _, m := range []string{"a", "", strings.Repeat("long", 1000), "z"} {
		stream = append(append(stream, prefixOf(m)...), m...)
	}
	for _, source := range []io.Reader{bytes.NewReader(stream), iotest.OneByteReader(bytes.NewReader(stream))} {
		if err := iotest.TestReader(JoinPrefixes(io.NopCloser(source)), stream); err != nil {
			t.Error(err)
		}
	}
}

func TestALoanOutlivesConnectsReuseOfItsBuffer(t *testing.T) {
	for _, c := range []struct {
		spare  int
		copied bool
	}{{0, false}, {1 << 20, true}} {
		batches, send := slices.Concat([]byte{0x0a, 100}, bytes.Repeat([]byte("b"), 100)), new(arusv1.Send)
		SetBatches(send, batches)
		encoded, _ := proto.Marshal(send)
		encoded = slices.Grow(encoded, c.spare)
		connects := bytes.NewBuffer(encoded)

		var loan Loan
		got := new(arusv1.Send)
		if err := Binary().UnmarshalRead(t.Context(), loan.Take(connects), got); err != nil {
			t.Fatal(err)
		}
		connects.Reset()
		connects.Write(make([]byte, len(encoded)))
		if !bytes.Equal(Batches(got), batches) {
			t.Errorf("with %d bytes to spare, the batches became %q", c.spare, Batches(got))
		}
		if copied := &Batches(got)[0] != &encoded[0]; copied != c.copied {
			t.Errorf("with %d bytes to spare, copied is %v", c.spare, copied)
		}
		loan.End()
	}
}

package load

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
)

// broker takes each record after a delay, and keeps it.
type broker struct {
	delay   func(n int) time.Duration
	refusal error

	mu     sync.Mutex
	values [][]byte
	keys   map[string]bool
}

func (b *broker) Send(_ context.Context, key, value []byte, done func(error)) error {
	b.mu.Lock()
	b.values, b.keys[string(key)] = append(b.values, value), true
	n := len(b.values)
	b.mu.Unlock()
	if time.Sleep(b.delay(n)); done != nil {
		done(b.refusal)
	}
	return nil
}

func (b *broker) Flush(context.Context) error { return nil }

func newBroker(delay time.Duration) *broker {
	return &broker{delay: func(int) time.Duration { return delay }, keys: map[string]bool{}}
}

func produce(t *testing.T, plan Plan, producers ...Producer) *Run {
	t.Helper()
	run := New(plan)
	time.Sleep(time.Millisecond)
	if _, err := run.Produce(t.Context(), nil, producers...); err != nil {
		t.Fatal(err)
	}
	return run
}

func near(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if (got - want).Abs() > want/100 {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func TestAStallIsChargedToTheRecordsBehindIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(0)
		b.delay = func(n int) time.Duration { return map[int]time.Duration{1: time.Second}[n] }
		run := produce(t, Plan{Size: 10, Rate: 1000, Duration: 10 * time.Second}, b)
		if run.Sent() != 10_000 {
			t.Fatalf("%d records were sent", run.Sent())
		}
		near(t, "p99", run.Acks.Percentile(99), 900*time.Millisecond)
		near(t, "p95", run.Acks.Percentile(95), 500*time.Millisecond)
		near(t, "p50", run.Acks.Percentile(50), 0)
	})
}

func TestProducersShareTheRateAndTheKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(time.Millisecond)
		run := produce(t, Plan{Size: 10, Keys: 7, Rate: 100, Wait: true, Duration: time.Second}, b, b, b)
		if run.Sent() != 100 || len(b.keys) != 7 {
			t.Fatalf("%d records were sent with %d keys", run.Sent(), len(b.keys))
		}
		near(t, "the slowest", run.Acks.Percentile(100), time.Millisecond)
	})
}

func TestOnlyTheRecordsSentCountAsBack(t *testing.T) {
	for name, c := range map[string]struct {
		change func([][]byte) [][]byte
		want   string
	}{
		"all":                 {func(v [][]byte) [][]byte { return v }, ""},
		"a loss":              {func(v [][]byte) [][]byte { return v[1:] }, "1023 came back"},
		"a repeat":            {func(v [][]byte) [][]byte { return append(v, v[5]) }, "1025 came back"},
		"a repeat for a loss": {func(v [][]byte) [][]byte { return append(v[1:], v[5]) }, "not those"},
		"a cut value":         {func(v [][]byte) [][]byte { return append(v[1:], v[0][:20]) }, "not those"},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBroker(time.Millisecond)
			run := produce(t, Plan{Size: 100, Duration: time.Second}, b)
			for i, value := range c.change(b.values) {
				run.Receive(int32(i), value)
			}
			if err := run.Verify(); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v, want %q", name, err, c.want)
			}
			if err := run.AwaitAll(t.Context()); (err != nil) != (name == "a loss") {
				t.Errorf("%s: the wait ended with %v", name, err)
			}
		})
	}
}

func TestARefusalEndsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(0)
		b.refusal = errors.New("no")
		run := New(Plan{Size: 10, Rate: 10, Duration: time.Hour})
		if _, err := run.Produce(t.Context(), nil, b); !errors.Is(err, b.refusal) || run.Sent() != 1 {
			t.Fatalf("got %v after %d records", err, run.Sent())
		}
	})
}

func TestValuesDoNotCompress(t *testing.T) {
	all := bytes.Join(newRecords(Plan{Size: 100}).values, nil)
	if packed := zstd.EncodeTo(nil, all); len(packed) < len(all)*99/100 {
		t.Fatalf("%d bytes shrank to %d", len(all), len(packed))
	}
}

package integration

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
)

// withHoles starts a broker whose topic "t" ends at offset 9, and has records only at the offsets 2, 5 and 6.
func withHoles(t *testing.T) (*arustest.Broker, *arus.Client) {
	broker := arustest.Start(t)
	client := broker.Client()
	createCompacted(t, client, 1, time.Hour)
	put(t, client, 0, "a=0", "b=1", "a=2", "b=3", "c=4", "b=5", "c=6", "x=7", "x=8")
	compact(t, client)
	erase(t, client, "x")
	return broker, client
}

func noGaps(t *testing.T) func(arus.Gap) {
	return func(g arus.Gap) { t.Errorf("a hole was reported as the gap %+v", g) }
}

func TestAReaderStartsInHolesAndStopsAfterTrailingOnes(t *testing.T) {
	t.Parallel()
	_, client := withHoles(t)
	for from, want := range map[int64][]int64{0: {2, 5, 6}, 3: {5, 6}, 6: {6}, 7: nil, 9: nil} {
		cfg := arus.ReaderConfig{Topics: []string{"t"}, From: arus.AtOffset(from), StopAtEnd: true, OnGap: noGaps(t)}
		var offsets []int64
		for _, r := range drain(t, newReader(t, client, cfg)) {
			offsets = append(offsets, r.Offset)
		}
		wantEqual(t, offsets, want...)
	}
}

func TestAReaderResumesAfterTrailingHoles(t *testing.T) {
	t.Parallel()
	broker, client := withHoles(t)
	r := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}, OnGap: noGaps(t)})
	wantEqual(t, next(t, r, 3), 2, 5, 6)
	broker.Restart()
	put(t, client, 0, "d=9")
	wantEqual(t, next(t, r, 1), 9)
}

func TestAConsumerRetriesAndCommitsAcrossHoles(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]arus.Mode{"stream": arus.Stream, "queue": arus.Queue} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, client := withHoles(t)
			cfg := member()
			cfg.Mode, cfg.OnGap = mode, noGaps(t)
			type call struct {
				offset  int64
				attempt int
			}
			var calls collector[call]
			newConsumer(t, client, cfg, func(_ context.Context, r *arus.Record) error {
				calls.add(call{r.Offset, r.Attempt})
				if r.Offset == 5 && r.Attempt == 1 {
					return arus.RetryAfter(errors.New("not yet"), time.Millisecond)
				}
				return nil
			})
			awaitCommit(t, client, 0, 9)
			got := calls.all()
			slices.SortStableFunc(got, func(a, b call) int { return int(a.offset - b.offset) }) // A queue orders only each key.
			wantEqual(t, got, call{2, 1}, call{5, 1}, call{5, 2}, call{6, 1})
			wantEqual(t, []int64{progress(t, client, 0).GetLag()}, 0)
		})
	}
}

func TestAConsumerSeeksIntoHoles(t *testing.T) {
	t.Parallel()
	_, client := withHoles(t)
	cfg := member()
	cfg.OnGap = noGaps(t)
	var handled collector[int]
	c := newConsumer(t, client, cfg, collect(&handled))
	awaitCommit(t, client, 0, 9)

	check(t, c.Seek(bounded(t), "t", 0, arus.AtOffset(3)))
	awaitCommit(t, client, 0, 9)
	check(t, c.Seek(bounded(t), "t", 0, arus.AtOffset(7)))
	awaitCommit(t, client, 0, 9)
	wantEqual(t, handled.all(), 2, 5, 6, 5, 6)
}

package coordinator

import (
	"slices"
	"testing"

	"github.com/arusmq/arus/internal/stored"
)

func TestARangeCursorVisitsEachOffsetOfItsRanges(t *testing.T) {
	var got []int64
	c := newRangeCursor([]*stored.Range{{Start: 2, End: 4}, {Start: 5, End: 5}, {Start: 9, End: 10}})
	for ; !c.done(); c.skipTo(c.next + 1) {
		c.skipTo(0) // It never moves back.
		got = append(got, c.next)
	}
	if want := []int64{2, 3, 9}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestRangesAreCutAndCounted(t *testing.T) {
	var ranges []*stored.Range
	for _, offset := range []int64{1, 2, 3, 7, 8} {
		ranges = withOffset(ranges, offset)
	}
	for _, c := range []struct {
		name      string
		got, want int64
	}{
		{"ranges", int64(len(ranges)), 2},
		{"offsets", countOffsets(ranges), 5},
		{"offsets from 2 up to 8", countOffsets(between(ranges, 2, 8)), 3},
		{"offsets in the hole", countOffsets(between(ranges, 4, 7)), 0},
		{"end", endOf(ranges), 9},
		{"start of the last 3", startOfLast(ranges, 3), 3},
		{"start of more than there are", startOfLast(ranges, 6), 0},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, c.got, c.want)
		}
	}
}

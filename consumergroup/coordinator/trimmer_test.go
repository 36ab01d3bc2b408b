package coordinator

import (
	"cmp"
	"slices"
	"sync"
	"testing"

	"github.com/arusmq/arus/consumergroup"
)

func TestOnlyAPartitionsLatestTrimIsDue(t *testing.T) {
	trims := newTrimmer(nil, new(sync.Mutex))
	want := []consumergroup.Trim{{TopicID: "id", Offset: 7}, {TopicID: "id", Partition: 1, Offset: 3}}
	trims.add(consumergroup.Trim{TopicID: "id", Offset: 5})
	trims.add(want[0])
	trims.add(want[1])
	due := trims.dueTrims()
	slices.SortFunc(due, func(a, b consumergroup.Trim) int { return cmp.Compare(a.Partition, b.Partition) })
	if !slices.Equal(due, want) {
		t.Fatalf("got %v, want %v", due, want)
	}
}

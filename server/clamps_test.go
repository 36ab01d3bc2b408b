package server_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func TestAReadersOffsetForAPartitionThatItDoesNotReadIsRefused(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 2)
	missing := &arusv1.Source{Topic: "t", Offsets: map[int32]int64{2: 0}}
	refused(t, b.open(reading(missing)).ending(), errs.PartitionNotFound)
	unread := &arusv1.Source{Topic: "t", Partitions: []int32{0}, Offsets: map[int32]int64{1: 0}}
	refused(t, b.open(reading(unread)).ending(), errs.InvalidRequest)
}

func TestARetryDelayOfAnyLengthIsKept(t *testing.T) {
	t.Parallel()
	for _, delay := range []time.Duration{48 * time.Hour, 200 * 365 * 24 * time.Hour} {
		b := start(t).withQueue("job")
		s := b.joined(worker("w", 1))
		s.must(fail(s.expectOne("job"), durationpb.New(delay)))
		b = b.afterPowerCut()
		b.eventually(fmt.Sprint("the next attempt was due in ", delay), func() bool {
			return (b.firstPartition("q").GetBlocker().GetRetryIn().AsDuration() - delay).Abs() < patience
		})
	}
}

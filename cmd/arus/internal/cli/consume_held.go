package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/ctxtime"
)

const (
	// transactionWait is how long consume waits for the transactions that were open when it began. Most end much sooner.
	transactionWait = time.Second
	transactionPoll = 50 * time.Millisecond
)

// A heldRange is offsets that were stored when consume began, and that an open transaction keeps from readers.
type heldRange struct {
	arus.TopicPartition
	start, end int64
	producer   string
}

// heldRanges returns what open transactions hold back in some topics. It leaves out a topic that cannot be described,
// because reading that topic gives the better error.
func heldRanges(ctx context.Context, admin *arus.Admin, topics ...string) (held []heldRange) {
	for _, topic := range topics {
		described, _ := admin.DescribeTopic(ctx, topic)
		for _, p := range described.GetPartitions() {
			if by := p.GetHeldBack(); by != nil && by.GetOffset() < p.GetEndOffset() {
				tp := arus.TopicPartition{Topic: topic, Partition: p.GetPartition()}
				held = append(held, heldRange{tp, by.GetOffset(), p.GetEndOffset(), by.GetProducer()})
			}
		}
	}
	return held
}

// awaitTransactions waits briefly until all that a topic has now can be read, and returns what still cannot. If partition is
// not nil, only that one counts.
func awaitTransactions(ctx context.Context, admin *arus.Admin, topic string, partition *int32) []heldRange {
	held := slices.DeleteFunc(heldRanges(ctx, admin, topic), func(h heldRange) bool { return partition != nil && h.Partition != *partition })
	for deadline := time.Now().Add(transactionWait); len(held) > 0 && time.Now().Before(deadline) && ctxtime.Sleep(ctx, transactionPoll); {
		ends := map[int32]int64{}
		for _, h := range held {
			ends[h.Partition] = h.end
		}
		held = held[:0]
		for _, now := range heldRanges(ctx, admin, topic) {
			if now.end = ends[now.Partition]; now.start < now.end {
				held = append(held, now)
			}
		}
	}
	return held
}

// stillHeld returns the parts of some ranges that are beyond the ends that a group can read.
func stillHeld(held []heldRange, group *arusv1.DescribeGroupResponse) (left []heldRange) {
	ends := map[arus.TopicPartition]int64{}
	for _, p := range group.GetPartitions() {
		ends[arus.TopicPartition{Topic: p.GetTopic(), Partition: p.GetPartition()}] = p.GetEndOffset()
	}
	for _, h := range held {
		if end, read := ends[h.TopicPartition]; read && end < h.end {
			if end > h.start { // That transaction has ended, and another holds the rest.
				h.start, h.producer = end, ""
			}
			left = append(left, h)
		}
	}
	return left
}

func (h heldRange) String() string {
	offsets := fmt.Sprintf("offsets %d to %d of %s partition %d are", h.start, h.end-1, h.Topic, h.Partition)
	if h.end-h.start == 1 {
		offsets = fmt.Sprintf("offset %d of %s partition %d is", h.start, h.Topic, h.Partition)
	}
	if h.producer == "" {
		return offsets + " held back by an open transaction"
	}
	return offsets + " held back by an open transaction of producer " + h.producer
}

// sayLagLacks says which records a group's lag leaves out, because open transactions hold them back.
func (a *app) sayLagLacks(ctx context.Context, admin *arus.Admin, group *arusv1.Group) {
	topics := topicsOf(group.GetBindings())
	for _, h := range heldRanges(ctx, admin, topics...) {
		a.console.Say("Not counted: %s.", h)
	}
}

func (a *app) sayHeldBack(held []heldRange) {
	for _, h := range held {
		a.console.Say("Not read: %s.", h)
	}
	if len(held) > 0 {
		a.console.Say("Wait for them with --follow, or see `arus transaction list`.")
	}
}

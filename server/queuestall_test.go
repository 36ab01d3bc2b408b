package server_test

import (
	"fmt"
	"slices"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

func (b *broker) partitionsLedBy(leader *broker, topic string) (led []int32) {
	for _, p := range must(b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: topic}))(b.t).GetPartitions() {
		if p.GetLeader() == leader.server.Config.NodeID {
			led = append(led, p.GetPartition())
		}
	}
	return led
}

// A stalledQueue has granted records of two partitions whose only broker has stopped. Its member
// has room for just those two, so any other record reaches it only if it gives them back.
type stalledQueue struct {
	*session
	entry, holder *broker
	sound         int32 // a partition that has a leader
}

func stallQueue(t *testing.T) stalledQueue {
	coordinator, others := byCoordination(startCluster(t, 3, Config{}))
	entry, holder := others[0], others[1] // The coordinator would have the records in its cache.
	entry.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(6)), Replicas: new(int32(1))})
	doomed, sound := entry.partitionsLedBy(holder, "t"), entry.partitionsLedBy(coordinator, "t")[0]
	equal(t, "partitions on the broker that stops", len(doomed), 2)
	entry.bound("q", queueMode, whole("t"))
	s := entry.joined(worker("w", 2))
	s.must(prefetch(0))
	entry.enqueue("t", doomed[0], "a1", "a2")
	entry.enqueue("t", doomed[1], "b1", "b2")
	entry.awaitBacklog("q", "ready=2 blocked=2") // So the queue has read them, and will grant them.

	holder.stop()
	s.must(prefetch(2))
	var stalled []int32
	for range doomed {
		stall := next(s, (*arusv1.Event).GetStalled)
		refused(t, errs.FromProto(stall.GetError()), errs.Unavailable)
		stalled = append(stalled, stall.GetPartition())
	}
	slices.Sort(stalled)
	equal(t, "the stalled partitions", stalled, doomed)
	return stalledQueue{s, entry, holder, sound}
}

// work puts records through the healthy partition, one at a time.
func (q stalledQueue) work(records int) {
	q.t.Helper()
	for i := range records {
		name := fmt.Sprint("c", i)
		q.entry.enqueue("t", q.sound, name)
		q.must(ack(q.expectOne(name)))
	}
}

func TestAQueueMemberGoesOnWhilePartitionsAreDown(t *testing.T) {
	t.Parallel()
	q := stallQueue(t)
	q.work(3)
	q.holder.restartOn(q.holder.disk).awaitReady()
	q.expect("a1", "b1") // With no attempt used.
}

// A read fails at once if its brokers are down, but waits seconds for a leader if they are up.
// If the member waited that long at each try, the test would time out.
func TestAQueueMemberDoesNotWaitForALeaderAtEachTry(t *testing.T) {
	t.Parallel()
	q := stallQueue(t)
	q.work(1)
	id := q.holder.server.Config.NodeID
	q.entry.eventually("the broker is down, and its folder is given up", func() bool {
		return second(q.entry.ReplaceBroker(q.entry.ctx, &arusv1.ReplaceBrokerRequest{NodeId: id})) == nil
	})
	q.holder.restartOn(simdisk.New(9))
	q.entry.eventually("it is up, without its records", func() bool { return q.entry.server.Node().Network.Live(id) })
	q.unread = nil
	q.gotNothing("from partitions with no leader") // By now their pause is over, and they are tried again.
	q.work(30)
}

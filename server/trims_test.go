package server_test

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

// A trim waits seconds for a partition whose brokers are up and that has no leader.
// If each call waited that long for another group's partition, the test would time out.
func TestCallsOnAGroupDoNotWaitToTrimTheTopicsOfAnother(t *testing.T) {
	t.Parallel()
	b, others := byCoordination(startCluster(t, 3, Config{}))
	holder := others[0]
	b.topicWith("lost", &arusv1.TopicConfig{Partitions: new(int32(3)), Replicas: new(int32(1)), Retention: untilAcked().GetRetention()})
	b.bound("other", streamMode, whole("lost"))
	b.put("lost", b.partitionsLedBy(holder, "lost")[0], "x")
	reader := b.join(member("other", "m"))
	epoch := reader.delivery().GetEpoch()

	id := holder.server.Config.NodeID
	holder.stop()
	b.eventually("the broker is down, and its folder is given up", func() bool {
		return second(b.ReplaceBroker(b.ctx, &arusv1.ReplaceBrokerRequest{NodeId: id})) == nil
	})
	holder.restartOn(simdisk.New(9))
	b.eventually("it is up, without its records", func() bool { return b.server.Node().Network.Live(id) })
	reader.must(commit(epoch, 1)) // The trim that follows stays due.
	b.topicWith("later", untilAcked())
	b.put("later", 0, "x")
	b.bound("later", streamMode, &arusv1.Binding{Topic: "later", Start: theEnd})
	b.awaitStart("later", 1) // By now the coordinator has seen that commit too.

	b.withQueue().put("t", 0, numberedValues("r", 30)...)
	s := b.joined(worker("w", 30))
	s.rejectAtOnce(s.receive(30))
	b.awaitDeadLetters("q", 30)
	for offset := range int64(30) {
		must(b.PurgeDeadLetters(b.ctx, &arusv1.PurgeDeadLettersRequest{Group: "q", Offsets: []int64{offset}}))(t)
		equal(t, "the start of the dead-letter topic", b.partition("_dlq.q", 0).GetStartOffset(), offset+1)
		b.configure("q", &arusv1.GroupConfig{Retains: new(true)})
	}
}

// After a recovery has emptied a partition, a trim of its earlier records may still be due.
func TestATrimPastAPartitionsEndRemovesNothing(t *testing.T) {
	t.Parallel()
	b := start(t)
	topic := b.topic("t", 1)
	b.put("t", 0, "a", "b")
	partition := must(b.server.Node().Partition(b.ctx, topic.GetId(), 0))(t)
	must(0, partition.Trim(b.ctx, 3))(t)
	equal(t, "the start", b.partition("t", 0).GetStartOffset(), 0)
	must(0, partition.Trim(b.ctx, 2))(t)
	b.awaitStart("t", 2)
}

package server_test

import (
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

const testReserve = 32 << 20

// setFree sets the free space on every broker's disk, and waits until they refuse writes of an urgency. The
// coordinator's disk fills last. Otherwise it would transfer leadership to a broker with room, which ends members'
// streams.
func setFree(brokers []*broker, free int64, refusing partitions.Urgency) {
	coordinator, others := byCoordination(brokers)
	for _, b := range append(others, coordinator) {
		b.disk.SetFree(free)
		b.eventually("it has measured its disk", func() bool { return b.server.Node().CheckSpace(refusing) != nil })
		b.eventually("the coordinator knows", func() bool { return coordinator.server.Node().Network.State(b.server.Node().ID()).Full })
	}
}

func aloneAndInACluster(t *testing.T, config Config, test func(t *testing.T, brokers []*broker)) {
	t.Parallel()
	for name, size := range map[string]uint64{"alone": 1, "in a cluster": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, startCluster(t, size, config))
		})
	}
}

func TestAcksOutlastDeadLettersAndDeletionsOutlastAcks(t *testing.T) {
	aloneAndInACluster(t, Config{DiskReserveBytes: testReserve}, func(t *testing.T, brokers []*broker) {
		b := brokers[0]
		b.topicWith("t", untilAcked())
		b.topic("old", 1)
		b.bound("q", queueMode, whole("t"))
		b.bound("other", queueMode, whole("t"))
		b.enqueue("t", 0, "first", "second", "third")
		rejecter, acker := b.join(worker("m", 10)), b.join(member("other", "m"))
		rejected, acked := rejecter.expect("first", "second", "third"), acker.expect("first", "second", "third")
		rejecter.must(discard(rejected[0]))
		b.awaitDeadLetters("q", 1)

		setFree(brokers, testReserve/2, partitions.Ordinary)
		refused(t, second(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "q", All: true})), errs.DiskFull)

		setFree(brokers, testReserve*9/32, partitions.ReplicatedDeadLetter)
		rejecter.must(discard(rejected[1]))
		acker.must(ack(acked[0]))
		rejecter.must(ack(rejected[2]))
		equal(t, "dead letters", len(b.deadLetters("q")), 1)

		setFree(brokers, testReserve/8, partitions.Essential)
		refused(t, acker.do(ack(acked[1])), errs.DiskFull)
		equal(t, "purged", must(b.PurgeDeadLetters(b.ctx, &arusv1.PurgeDeadLettersRequest{Group: "q", All: true}))(t).GetCount(), 1)
		must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "old", Config: &arusv1.TopicConfig{Retention: aSecond}}))(t)
		must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "old"}))(t)
		rejecter.must(leave())
		must(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "q"}))(t)
		b.awaitStart("t", 1) // What the other group has acked is trimmed.
		for _, b := range brokers {
			for _, name := range must(b.disk.List("data"))(t) {
				if name == "old-0" || strings.HasPrefix(name, "_dlq.") {
					t.Errorf("broker %d still has %s", b.server.Config.NodeID, name)
				}
			}
		}
	})
}

func TestATopicWhoseReplicaCannotBeOpenedIsNotReportedAsMade(t *testing.T) {
	aloneAndInACluster(t, Config{}, func(t *testing.T, brokers []*broker) {
		b, blocked := brokers[0], brokers[len(brokers)-1]
		for _, name := range []string{"data/t-0", "data/grown-1"} {
			must(0, vfs.WriteFile(blocked.disk, name, []byte("a file is in the way")))(t)
		}
		err := second(b.CreateTopic(b.ctx, &arusv1.CreateTopicRequest{Name: "t"}))
		refused(t, err, errs.StorageFailed)
		if !strings.Contains(err.Error(), `cannot open its replica of partition 0 of topic "t": data/t-0 is a file`) {
			t.Fatal(err)
		}
		b.topic("grown", 1)
		refused(t, second(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "grown", Config: &arusv1.TopicConfig{Partitions: new(int32(2))}})), errs.StorageFailed)
		must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "grown", Config: &arusv1.TopicConfig{Retention: aSecond}}))(t)
	})
}

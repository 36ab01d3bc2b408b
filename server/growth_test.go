package server_test

import (
	"testing"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// joinGrown has a member of group "g" join topic "t", and returns its epochs by partition.
func (b *broker) joinGrown() (*session, map[int32]uint64) {
	b.t.Helper()
	s, epochs := b.join(member("g", "a", "t")), map[int32]uint64{}
	for _, a := range s.assigned() {
		epochs[a.GetPartition()] = a.GetEpoch()
	}
	return s, epochs
}

// waitAtACut leaves a group with a partition that waits at a cut.
func (b *broker) waitAtACut() {
	b.t.Helper()
	b.topic("grown", 1)
	b.bound("behind", arusv1.GroupMode_GROUP_MODE_STREAM, whole("grown"))
	b.put("grown", 0, "before the cut")
	b.grow("grown", 2)
	b.put("grown", 1, "after it")
}

func TestAStreamGroupWaitsAtACutThroughARestart(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("g", arusv1.GroupMode_GROUP_MODE_STREAM, whole("t"))
	b.put("t", 0, "old")
	b.grow("t", 2)
	b.put("t", 0, "new")
	b.put("t", 1, "moved")
	b = b.afterPowerCut()

	s, epochs := b.joinGrown()
	equal(t, "the records before the cut", s.take(1), []string{"old"})
	group := b.group("g")
	equal(t, "partitions that wait", group.GetSummary().GetPartitionsWaitingAtCut(), 1)
	b.awaitMetrics(map[string]float64{"arus_group_waiting_at_cut g t": 1})
	behind, waiting := group.GetPartitions()[0].GetCut(), group.GetPartitions()[1].GetCut()
	equal(t, "the cut's offsets", []int64{behind.GetOffset(), waiting.GetOffset()}, []int64{1, 0})
	equal(t, "which have reached it", []bool{behind.GetReached(), waiting.GetReached()}, []bool{false, true})
	refused(t, s.do(commit(epochs[0], 2)), errs.OffsetOutOfRange)
	refused(t, s.do(commit(epochs[1], 1)), errs.OffsetOutOfRange)

	s.must(commit(epochs[0], 1))
	equal(t, "how many come after the cut", len(s.take(2)), 2)
	equal(t, "a cut is shown once it is passed", b.group("g").GetPartitions()[0].GetCut() != nil, false)
}

// The partition is cut here as by a controller whose change has not reached this broker's catalog.
func TestACutHoldsBeforeTheCatalogHasIt(t *testing.T) {
	t.Parallel()
	b := start(t)
	topic := b.topic("t", 1)
	b.bound("q", arusv1.GroupMode_GROUP_MODE_QUEUE, whole("t"))
	b.put("t", 0, "old")
	p := must(b.server.Node().Partition(b.ctx, topic.GetId(), 0))(t)
	equal(t, "the cut's offset", must(p.Cut(b.ctx, 2))(t).GetOffset(), 1)
	b.put("t", 0, "new")
	s, epochs := b.joinGrown()
	worker := b.join(member("q", "a", "t"))

	misplaced := writeOf(0, "misplaced")
	misplaced.PartitionCount = 1
	refused(t, appendOne(p, misplaced).err, errs.Unavailable) // It waits for seconds, in which the groups have read.
	refused(t, s.do(commit(epochs[0], 2)), errs.OffsetOutOfRange)
	equal(t, "the queue's records in flight", b.group("q").GetSummary().GetBacklog().GetInFlight(), 0)

	b.grow("t", 2)
	equal(t, "the stream group's records", s.take(1), []string{"old"})
	equal(t, "the queue's records", worker.take(1), []string{"old"})
	equal(t, "the offset of the cut in the catalog", b.group("g").GetPartitions()[0].GetCut().GetOffset(), 1)
}

// In each case, the offsets between the record "old" and the cut have nothing that the group could commit or ack.
var endsBeforeACut = map[string]func(b *broker){
	"an aborted transaction": func(b *broker) {
		txn := b.begin("p")
		b.sendIn(txn, "t", 0, "aborted")
		b.abortAll(txn)
		b.grow("t", 2)
	},
	"a transaction that is open across the cut": func(b *broker) {
		txn := b.begin("p")
		b.sendIn(txn, "t", 0, "aborted")
		b.grow("t", 2)
		b.sendIn(txn, "t", 0, "aborted too")
		b.abortAll(txn)
	},
	"trimmed records": func(b *broker) {
		b.put("t", 0, "trimmed")
		must(b.confirmTrim(b.trimTopic(at(2), true)))(b.t)
		b.grow("t", 2)
	},
}

func TestAGroupPassesACutThatNoRecordEndsAt(t *testing.T) {
	t.Parallel()
	for name, grow := range endsBeforeACut {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := start(t)
			b.topic("t", 1)
			b.put("t", 0, "old")
			for group, mode := range map[string]arusv1.GroupMode{"g": arusv1.GroupMode_GROUP_MODE_STREAM, "q": arusv1.GroupMode_GROUP_MODE_QUEUE} {
				b.bound(group, mode, whole("t"))
				b.seekGroup(group, at(1))
			}
			grow(b)
			b.put("t", 1, "moved")
			s, _ := b.joinGrown()
			equal(t, "the stream group's records", s.take(1), []string{"moved"})
			equal(t, "the queue's records", b.join(member("q", "a", "t")).take(1), []string{"moved"})
		})
	}
}

func TestAnOfflinePartitionIsCutOnceItIsBackAndStopsNoOtherPartitionsProducers(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	topic := brokers[0].topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(2)), Replicas: new(int32(1))})
	lost, others := byRole(brokers, "t")
	b := others[0]
	b.bound("g", arusv1.GroupMode_GROUP_MODE_STREAM, whole("t"))
	b.put("t", 0, "old")
	lost.stop()
	b.eventually("the topic has grown", func() bool { // The controller may have been the broker that stopped.
		return second(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Partitions: new(int32(3))}})) == nil
	})
	placed := func(partition, count int32, w cluster.Write) error {
		w.PartitionCount = count
		return appendOne(must(b.server.Node().Partition(b.ctx, topic.GetId(), partition))(t), w).err
	}
	equal(t, "the error of a batch with the new count", placed(1, 3, writeOf(0, "moved")), nil)
	refused(t, second(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Partitions: new(int32(4))}})), errs.Unavailable)
	uncut := b.group("g").GetPartitions()[0].GetCut()
	equal(t, "the offline partition has a cut with no offset", uncut != nil && uncut.Offset == nil, true)

	s, epochs := b.joinGrown()
	lost.restartOn(lost.disk)
	equal(t, "the records before the cut", s.take(1), []string{"old"})
	refused(t, placed(0, 2, writeOf(0, "misplaced")), errs.StalePartitionCount)
	s.must(commit(epochs[0], 1))
	equal(t, "the records after it", s.take(1), []string{"moved"})
}

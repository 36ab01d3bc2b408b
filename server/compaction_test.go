package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

func compacted(tombstoneAge time.Duration) *arusv1.TopicConfig {
	return &arusv1.TopicConfig{Compact: new(true), TombstoneRetention: durationpb.New(tombstoneAge)}
}

// changes makes a record of each word: "a=1" sets the key "a", and "a" deletes it.
func changes(words ...string) *arusv1.Batch {
	batch := new(arusv1.Batch)
	for _, word := range words {
		key, value, set := strings.Cut(word, "=")
		record := &arusv1.Record{Key: []byte(key)}
		if set {
			record.Value = []byte(value)
		}
		batch.Records = append(batch.Records, record)
	}
	return batch
}

func (b *broker) change(words ...string) {
	b.t.Helper()
	must(b.publish("t", 0, changes(words...)))(b.t)
}

func (b *broker) compact() []*arusv1.PartitionCompaction {
	b.t.Helper()
	return must(b.CompactTopic(b.ctx, &arusv1.CompactTopicRequest{Name: "t"}))(b.t).GetPartitions()
}

// changesIn returns records as the words of changes, each after its offset.
func changesIn(batches []*arusv1.Batch) (words []string) {
	for _, b := range batches {
		for i, r := range b.GetRecords() {
			word := fmt.Sprintf("%d:%s", b.GetBaseOffset()+int64(i), r.GetKey())
			if r.Value != nil {
				word += "=" + string(r.Value)
			}
			words = append(words, word)
		}
	}
	return words
}

// changelog returns all that partition 0 of the topic "t" holds.
func (b *broker) changelog() (words []string, err error) {
	var from *arusv1.Position
	for {
		reply, err := b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Start: from})
		if err != nil {
			return nil, err
		}
		words, from = append(words, changesIn(reply.GetBatches())...), at(reply.GetNextOffset())
		if reply.GetNextOffset() == reply.GetEndOffset() {
			return words, nil
		}
	}
}

func (b *broker) expectChangelog(want string) {
	b.t.Helper()
	equal(b.t, "the log", strings.Join(must(b.changelog())(b.t), " "), want)
}

func (b *broker) awaitChangelog(want string) {
	b.t.Helper()
	b.eventually("the log was "+want, func() bool {
		words, err := b.changelog()
		return err == nil && strings.Join(words, " ") == want
	})
}

func (s *session) expectNoGap() {
	s.t.Helper()
	for _, event := range s.unread {
		if event.GetGap() != nil {
			s.t.Fatalf("got %v", event)
		}
	}
}

// awaitPosition waits until a heartbeat says that the session has passed every offset before this one.
func (s *session) awaitPosition(offset int64) {
	s.t.Helper()
	next(s, func(e *arusv1.Event) *arusv1.Cursor {
		if positions := e.GetHeartbeat().GetPositions(); len(positions) > 0 && positions[0].GetOffset() == offset {
			return positions[0]
		}
		return nil
	})
}

func TestCompactionKeepsEachKeysLastRecordAtItsOffset(t *testing.T) {
	t.Parallel()
	b := start(t)
	topic := b.topicWith("t", &arusv1.TopicConfig{Compact: new(true)})
	equal(t, "its settings", fmt.Sprint(topic.GetConfig().GetRetention().GetForever(), topic.GetConfig().GetTombstoneRetention().AsDuration()), "true 24h0m0s")
	refused(t, second(b.publish("t", 0, jobs("a1", "keyless"))), errs.BatchMalformed)
	b.change("a=1", "b=1", "c=1")
	b.change("a=2")
	numbered := changes("b", "a=3")
	numbered.ProducerId = 7
	must(b.publish("t", 0, numbered))(t)
	b.change("a=4")

	result := b.compact()[0]
	equal(t, "how far", []int64{result.GetCompactedOffset(), result.GetEndOffset()}, []int64{7, 7})
	b.expectChangelog("2:c=1 4:b 6:a=4")
	b.awaitMetrics(map[string]float64{"arus_cleaner_compacted_records_total": 4, "arus_topic_uncompacted_size_bytes t": 0})
	b = b.afterPowerCut()
	b.expectChangelog("2:c=1 4:b 6:a=4")
	equal(t, "a repeated batch", must(b.publish("t", 0, numbered))(t).GetBaseOffset(), 4)
	equal(t, "the compacted offset", b.partition("t", 0).GetCompactedOffset(), 7)
}

func TestATopicIsCompactedUnaided(t *testing.T) {
	t.Parallel()
	b, config := start(t), compacted(0)
	config.SegmentBytes = new(int64(4096))
	b.topicWith("t", config)
	b.change("kept=1", "deleted=1")
	b.change("deleted")
	b.change("filler=" + strings.Repeat("x", 5000))   // It fills a segment.
	filler := "filler=" + strings.Repeat("x", 10_000) // It is over half of the log, even if a compaction has come before it.
	b.change(filler)
	b.change("filler=last")
	b.change("filler=in the active segment")
	b.awaitChangelog("0:kept=1 4:" + filler + " 5:filler=last 6:filler=in the active segment")
}

func TestTurningCompactionOnRemovesTheRetentionUnlessItIsGiven(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{RetentionBytes: new(int64(1 << 30))})
	b.put("t", 0, "keyless")
	b.change("a=1", "a=2", "b=1", "b")
	refused(t, second(b.CompactTopic(b.ctx, &arusv1.CompactTopicRequest{Name: "t"})), errs.InvalidRequest)
	preview := must(b.CompactTopic(b.ctx, &arusv1.CompactTopicRequest{Name: "t", DryRun: true}))(t).GetPreview()
	equal(t, "the preview", fmt.Sprint(preview.Records, preview.Replaced, preview.Tombstones, preview.Keyless, preview.AtLeast), "5 2 1 1 false")

	config := must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Compact: new(true)}}))(t).GetTopic().GetConfig()
	equal(t, "the retention", fmt.Sprint(config.GetRetention().GetForever(), config.GetRetentionBytes()), "true 0")
	b.compact()
	b.expectChangelog("0:=keyless 2:a=2 4:b")

	both := b.topicWith("both", &arusv1.TopicConfig{Compact: new(true), Retention: aSecond})
	equal(t, "a retention that was given", both.GetConfig().GetRetention().GetAge().AsDuration(), time.Second)
	b.enqueue("both", 0, "a1")
	b.awaitStart("both", 1)
}

func TestACompactedTopicCannotGainPartitions(t *testing.T) {
	t.Parallel()
	b := start(t)
	update := func(config *arusv1.TopicConfig) error {
		return second(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: config}))
	}
	b.topic("t", 1)
	refused(t, update(&arusv1.TopicConfig{Partitions: new(int32(2)), Compact: new(true)}), errs.InvalidRequest)
	must(0, update(&arusv1.TopicConfig{Partitions: new(int32(1)), Compact: new(true)}))(t)
	refused(t, update(&arusv1.TopicConfig{Partitions: new(int32(2))}), errs.InvalidRequest)
	must(0, update(&arusv1.TopicConfig{Partitions: new(int32(2)), Compact: new(false)}))(t)
}

func TestThePreviewCountsKeysThatLieInSeveralPartitions(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 3)
	must(b.publish("t", 0, changes("thrice=1", "twice=1", "once=1", "once=2")))(t)
	must(b.publish("t", 1, changes("thrice=2", "thrice=3")))(t)
	must(b.publish("t", 2, changes("thrice=4", "twice")))(t)
	preview := must(b.CompactTopic(b.ctx, &arusv1.CompactTopicRequest{Name: "t", DryRun: true}))(t).GetPreview()
	equal(t, "the records, those replaced and the split keys", []int64{preview.Records, preview.Replaced, preview.SplitKeys}, []int64{8, 2, 2})
}

func TestReadersPassHolesWithNoGap(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", compacted(0))
	b.bound("stream", streamMode, whole("t"))
	b.change("a=1", "b=1", "a=2", "c=1")
	b.change("c=2")
	b.change("c")
	b.compact()
	b.awaitChangelog("1:b=1 2:a=2")
	equal(t, "the lag", b.group("stream").GetPartitions()[0].GetLag(), 2)

	for _, form := range []*arusv1.FetchRequest{{}, {Raw: true}, {Filters: []*arusv1.Filter{{}}}} {
		form.Topic, form.Start = "t", at(2)
		reply := must(b.Fetch(b.ctx, form))(t)
		equal(t, "a fetch", fmt.Sprint(changesIn(reply.GetBatches()), reply.GetNextOffset()), "[2:a=2] 6")
	}
	refused(t, second(b.RejectRecord(b.ctx, &arusv1.RejectRecordRequest{Group: "stream", Topic: "t", Offset: new(int64(0))})), errs.OffsetOutOfRange)

	s := b.join(member("stream", "m", "t"))
	epoch := s.assigned()[0].GetEpoch()
	equal(t, "a stream group's records", changesIn(s.delivery().GetBatches()), []string{"1:b=1", "2:a=2"})
	s.awaitPosition(6)
	s.must(commit(epoch, 3))
	b.eventually("the group had passed the last hole", func() bool { return b.group("stream").GetPartitions()[0].GetCommittedOffset() == 6 })
	s.expectNoGap()

	b.bound("queue", queueMode, &arusv1.Binding{Topic: "t", Start: theStart})
	must(b.RejectRecord(b.ctx, &arusv1.RejectRecordRequest{Group: "queue", Topic: "t", Offset: new(int64(2))}))(t)
	w := b.joined(&arusv1.Join{Group: "queue", MemberId: "w", Mode: queueMode, Topics: []string{"t"}})
	w.must(ack(w.receive(1)...))
	b.awaitLag("queue", 0)
	w.expectNoGap()
}

func TestCompactionPassesNoRecordThatAQueueHasYetToSettle(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", compacted(0))
	b.bound("q", queueMode, whole("t"))
	b.enqueue("t", 0, "a1", "a2", "a3", "a4")
	equal(t, "how far", b.compact()[0].GetCompactedOffset(), 0)
	w := b.joined(worker("w", 10, "t"))
	w.must(ack(w.expectOne("a1")))
	w.must(ack(w.expectOne("a2")))
	b.eventually("the settled records were compacted", func() bool { return b.compact()[0].GetCompactedOffset() == 2 })
	b.expectChangelog("1:a=a2 2:a=a3 3:a=a4")
}

func TestTombstonesOutlastAReplicaThatIsAway(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topicWith("t", compacted(0))
	brokers[0].topicWith("alone", &arusv1.TopicConfig{Compact: new(true), TombstoneRetention: durationpb.New(0), Replicas: new(int32(1))})
	brokers[0].change("a=1", "b=1")
	home := brokers[0].partition("alone", 0).GetLeader()
	b, away := brokers[home-1], brokers[home%3]
	away.awaitChangelog("0:a=1 1:b=1")
	away.crash()
	b.eventually("the key was deleted", func() bool { return second(b.publish("t", 0, withProducer(changes("a"), 7, 0))) == nil })
	b.eventually("the topic was compacted", func() bool { return second(b.CompactTopic(b.ctx, &arusv1.CompactTopicRequest{Name: "t"})) == nil })

	// A later tombstone of a topic with no replica away has gone, so this one would have gone too.
	must(b.publish("alone", 0, changes("a")))(t)
	must(b.CompactTopic(b.ctx, &arusv1.CompactTopicRequest{Name: "alone"}))(t)
	b.eventually("the other tombstone went", func() bool { return len(must(b.values("alone", 0))(t)) == 0 })
	b.expectChangelog("1:b=1 2:a")

	back := away.restartOn(away.disk)
	back.awaitReady()
	b.awaitChangelog("1:b=1")
	back.awaitChangelog("1:b=1")
}

func TestAReplicaWithNoRoomBesideItsOldLogIsRebuilt(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	topic := brokers[0].topicWith("t", compacted(time.Hour))
	large := "a=" + strings.Repeat("x", 100_000)
	brokers[0].change(large, large)
	leader, followers := byRole(brokers, "t")
	away := followers[0]
	away.eventually("it had the records", func() bool { return len(away.filesWith("xxx")) > 0 })
	away.crash()
	leader.eventually("the key was set", func() bool { return second(leader.publish("t", 0, withProducer(changes(large), 7, 0))) == nil })
	leader.eventually("the topic was compacted", func() bool {
		return second(leader.CompactTopic(leader.ctx, &arusv1.CompactTopicRequest{Name: "t"})) == nil
	})
	replicas := func() string {
		return fmt.Sprint(leader.server.Node().Catalog.Placement(stored.Log(topic.GetId(), 0)).GetReplicas())
	}
	before := replicas()

	away.disk.SetFree(256<<20 + 50_000) // A follower stops at half of the reserve.
	back := away.restartOn(away.disk)
	leader.eventually("the replica was replaced", func() bool { return replicas() != before })
	away.disk.SetFree(1 << 40)
	back.eventually("the new one was in sync", func() bool { return len(leader.partition("t", 0).GetInSync()) == 3 })
}

func withProducer(batch *arusv1.Batch, id, sequence uint64) *arusv1.Batch {
	batch.ProducerId, batch.Sequence = id, sequence
	return batch
}

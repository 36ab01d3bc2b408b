package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The times in ListOffsets that stand for positions.
const latest, earliest, newestRecord = -1, -2, -3

// futureEpoch is a leader epoch that no partition has reached.
const futureEpoch = 1000

// fetchRequest does not wait, and opens no fetch session.
func fetchRequest(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.SessionEpoch = -1, -1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

func fetch(s *session) {
	topic := s.topic("t", 3)
	s.store(topic, 0, batchOf("a", "b", "c"), batchOf("d", "e"))
	s.store(topic, 1, batchOf("x"))
	s.ask("from the start", fetchRequest(topic, 0, 0))
	s.ask("from inside a batch", fetchRequest(topic, 0, 4))
	s.ask("from the end", fetchRequest(topic, 0, 5))
	s.ask("past the end", fetchRequest(topic, 0, 6))
	s.ask("a negative offset", fetchRequest(topic, 0, -1))
	s.ask("an empty partition", fetchRequest(topic, 2, 0))
	s.ask("a missing partition", fetchRequest(topic, 3, 0))
	s.ask("a missing topic", fetchRequest(s.name("missing"), 0, 0))
	s.ask("an illegal name", fetchRequest(s.name("a b"), 0, 0))

	changed := func(step string, change func(*kmsg.FetchRequest, *kmsg.FetchRequestTopicPartition)) {
		req := fetchRequest(topic, 0, 0)
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, fetchRequest(topic, 1, 0).Topics[0].Partitions...)
		change(req, &req.Topics[0].Partitions[0])
		s.ask(step, req)
	}
	type (
		request   = kmsg.FetchRequest
		partition = kmsg.FetchRequestTopicPartition
	)
	changed("two partitions", func(*request, *partition) {})
	changed("no topics", func(r *request, _ *partition) { r.Topics = nil })
	changed("a partition twice", func(_ *request, p *partition) { p.Partition = 1 })
	changed("read_committed", func(r *request, _ *partition) { r.IsolationLevel = 1 })
	changed("a partition's limit under one batch", func(_ *request, p *partition) { p.PartitionMaxBytes = 1 })
	changed("a response's limit under one batch", func(r *request, _ *partition) { r.MaxBytes = 1 })
	changed("a response's limit of 0", func(r *request, _ *partition) { r.MaxBytes = 0 })
	changed("a wait for more than there is", func(r *request, _ *partition) { r.MinBytes, r.MaxWaitMillis = 1<<16, 20 })
	changed("a future leader epoch", func(_ *request, p *partition) { p.CurrentLeaderEpoch = futureEpoch })
	changed("a new session", func(r *request, _ *partition) { r.SessionEpoch = 0 })
	changed("an unknown session", func(r *request, _ *partition) { r.SessionID, r.SessionEpoch = 12345, 1 })

	waiting := fetchRequest(topic, 2, 0)
	waiting.MinBytes, waiting.MaxWaitMillis = 1, int32(patience.Milliseconds())
	finish := s.begin("a wait that a record ends", waiting)
	s.store(topic, 2, batchOf("late"))
	finish()
	// If the fetch and the record arrive together, Kafka may send the record with the partition's end from before it.
	s.ignore("HighWatermark", "LastStableOffset")
}

func listOffsetsRequest(topic string, partition int32, time int64) *kmsg.ListOffsetsRequest {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = partition, time
	req := kmsg.NewPtrListOffsetsRequest()
	req.ReplicaID = -1
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	return req
}

func epochRequest(topic string, partition, current, asked int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: current, LeaderEpoch: asked}},
	}}}
}

// timedBatch has a record at each of these times after baseTime.
func timedBatch(times ...int64) kmsg.RecordBatch {
	var records []kmsg.Record
	for _, time := range times {
		records = append(records, kmsg.Record{TimestampDelta64: time})
	}
	return newBatch(records...)
}

// positions looks up offsets by time and by leader epoch.
func positions(s *session) {
	topic := s.topic("t", 2)
	s.store(topic, 0, timedBatch(10, 30, 20), timedBatch(50, 50, 40), timedBatch(5))
	for _, time := range []int64{latest, earliest, newestRecord, -4, -9, 0} {
		s.ask(fmt.Sprint("the time ", time), listOffsetsRequest(topic, 0, time))
		s.ask(fmt.Sprint("the time ", time, " in an empty partition"), listOffsetsRequest(topic, 1, time))
	}
	for _, time := range []int64{10, 15, 30, 35, 50, 51} {
		s.ask(fmt.Sprint("a time ", time, " ms in"), listOffsetsRequest(topic, 0, baseTime+time))
	}
	s.ask("a missing partition", listOffsetsRequest(topic, 2, latest))
	s.ask("a missing topic", listOffsetsRequest(s.name("missing"), 0, latest))
	s.ask("an illegal name", listOffsetsRequest(s.name("a b"), 0, latest))

	req := listOffsetsRequest(topic, 0, latest)
	req.IsolationLevel = 1
	s.ask("read_committed", req)
	req.Topics[0].Partitions[0].CurrentLeaderEpoch = futureEpoch
	s.ask("a future leader epoch", req)
	req = listOffsetsRequest(topic, 0, latest)
	req.Topics = append(req.Topics, req.Topics...)
	s.ask("a partition twice", req)

	epoch := s.describe(topic).Partitions[0].LeaderEpoch
	s.ask("the current epoch", epochRequest(topic, 0, epoch, epoch))
	s.ask("an empty partition", epochRequest(topic, 1, -1, s.describe(topic).Partitions[1].LeaderEpoch))
	s.ask("a future epoch", epochRequest(topic, 0, -1, futureEpoch))
	s.ask("no epoch", epochRequest(topic, 0, -1, -1))
	s.ask("a future leader epoch", epochRequest(topic, 0, futureEpoch, epoch))
	s.ask("a missing partition", epochRequest(topic, 2, -1, epoch))
	s.ask("a missing topic", epochRequest(s.name("missing"), 0, -1, epoch))
}

func deleteRecords(s *session) {
	topic := s.topic("t", 1)
	s.store(topic, 0, timedBatch(1, 2, 3), timedBatch(4, 5))
	trim := func(step, topic string, partition int32, offset int64) {
		s.ask(step, &kmsg.DeleteRecordsRequest{TimeoutMillis: 10_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}},
		}}})
	}
	trim("up to the start", topic, 0, 0)
	trim("up to inside a batch", topic, 0, 2)
	s.ask("the earliest after deleting", listOffsetsRequest(topic, 0, earliest))
	s.ask("the time of a deleted record", listOffsetsRequest(topic, 0, baseTime))
	s.ask("a deleted record", fetchRequest(topic, 0, 1))
	s.ask("the first record left", fetchRequest(topic, 0, 2))
	s.ask("after deleting", produceRequest(topic, 0, seal(batchOf("a"))))
	trim("up to before the start", topic, 0, 1)
	trim("past the end", topic, 0, 7)
	trim("a negative offset", topic, 0, -2)
	trim("a missing partition", topic, 1, 0)
	trim("a missing topic", s.name("missing"), 0, 0)
	trim("everything", topic, 0, -1)
	s.ask("the earliest after deleting everything", listOffsetsRequest(topic, 0, earliest))
	s.ask("after deleting everything", fetchRequest(topic, 0, 6))
}

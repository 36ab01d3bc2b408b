package differential

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// firstBatchProduce is the first version of Produce that has record batches, and not the older message sets.
const firstBatchProduce = 3

// baseTime is the time of the scripts' records, in milliseconds. It is recent, so that retention deletes none.
var baseTime = time.Now().Truncate(time.Hour).UnixMilli()

// newBatch returns a batch from a producer that is not idempotent.
func newBatch(records ...kmsg.Record) kmsg.RecordBatch {
	b := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: baseTime, MaxTimestamp: baseTime,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(len(records)), LastOffsetDelta: int32(len(records) - 1),
	}
	for i, r := range records {
		if r.OffsetDelta == 0 {
			r.OffsetDelta = int32(i)
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1) // A length of 0 takes one byte.
		b.Records = r.AppendTo(b.Records)
		b.MaxTimestamp = max(b.MaxTimestamp, baseTime+r.TimestampDelta64)
	}
	return b
}

func batchOf(values ...string) kmsg.RecordBatch {
	var records []kmsg.Record
	for _, value := range values {
		records = append(records, kmsg.Record{Value: []byte(value)})
	}
	return newBatch(records...)
}

// seal encodes a batch with the right length and checksum.
func seal(b kmsg.RecordBatch) []byte {
	const beforeLength, beforeChecked = 12, 21
	b.Length = int32(len(b.AppendTo(nil)) - beforeLength)
	b.CRC = int32(crc32.Checksum(b.AppendTo(nil)[beforeChecked:], crc32.MakeTable(crc32.Castagnoli)))
	return b.AppendTo(nil)
}

func (s *session) compress(b kmsg.RecordBatch, codec kgo.CompressionCodec) kmsg.RecordBatch {
	compressor, err := kgo.DefaultCompressor(codec)
	s.check(err)
	packed, kind := compressor.Compress(new(bytes.Buffer), b.Records)
	b.Records, b.Attributes = packed, int16(kind)
	return b
}

func produceRequest(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}
}

// store adds batches to a partition.
func (s *session) store(topic string, partition int32, batches ...kmsg.RecordBatch) {
	s.t.Helper()
	for _, b := range batches {
		res := prepare[*kmsg.ProduceResponse](s, produceRequest(topic, partition, seal(b)))
		if code := res.Topics[0].Partitions[0].ErrorCode; code != 0 {
			s.check(fmt.Errorf("producing to %s gives %s", topic, errorName(code)))
		}
	}
}

func produce(s *session) {
	topic, one := s.topic("t", 2), seal(batchOf("a"))
	s.ask("a record", produceRequest(topic, 0, one))
	s.ask("nulls, empties and headers", produceRequest(topic, 0, seal(newBatch(
		kmsg.Record{Key: []byte("k")},
		kmsg.Record{Key: []byte{}, Value: []byte{}, TimestampDelta64: -5},
		kmsg.Record{Value: []byte("v"), TimestampDelta64: 7, Headers: []kmsg.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}, {Key: "e", Value: []byte{}}}},
	))))
	s.ask("an empty header name", produceRequest(topic, 1, seal(newBatch(kmsg.Record{Headers: []kmsg.Header{{Value: []byte("1")}}}))))
	s.ask("the records produced", fetchRequest(topic, 0, 0))

	s.ask("a missing topic", produceRequest(s.name("missing"), 0, one))
	s.ask("an illegal name", produceRequest(s.name("a b"), 0, one))
	s.ask("a missing partition", produceRequest(topic, 2, one))
	s.ask("a negative partition", produceRequest(topic, -1, one))
	s.ask("no topics", &kmsg.ProduceRequest{Acks: -1})
	for _, acks := range []int16{1, 2} {
		req := produceRequest(topic, 0, one)
		req.Acks = acks
		s.ask(fmt.Sprint("acks=", acks), req)
	}
	// With acks=0 there is no response, so the request after it shows what happened.
	for _, partition := range []int32{0, 2} {
		req := produceRequest(topic, partition, one)
		req.Acks, req.Version = 0, s.version(kmsg.Produce)
		s.write(encode(req))
		s.ask(fmt.Sprint("after acks=0 to partition ", partition), produceRequest(topic, 0, one))
	}
	old := produceRequest(topic, 0, (&kmsg.MessageV1{Magic: 1, MessageSize: 23, Value: []byte("v")}).AppendTo(nil))
	old.Version = min(s.pass, firstBatchProduce-1)
	s.askRaw("a version that has message sets", encode(old), old.ResponseKind())

	stamped := s.topic("stamped", 1, "message.timestamp.type", "LogAppendTime")
	s.ask("to a topic with LogAppendTime", produceRequest(stamped, 0, one))
	s.ask("a topic with LogAppendTime", fetchRequest(stamped, 0, 0))

	packed := s.topic("packed", 1)
	for i, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		batch := s.compress(batchOf(string(bytes.Repeat([]byte("tea"), 100))), codec)
		s.ask(fmt.Sprint("codec ", i+1), produceRequest(packed, 0, seal(batch)))
		s.ask(fmt.Sprint("codec ", i+1), fetchRequest(packed, 0, int64(i)))
	}
}

// badBatches sends each batch to a partition of its own, so that one that is stored changes no other's answer. It does not
// send null records, which Kafka never answers.
func badBatches(s *session) {
	changed := func(change func(*kmsg.RecordBatch)) []byte {
		b := batchOf("a", "b")
		change(&b)
		return seal(b)
	}
	good := seal(batchOf("a", "b"))
	wrongCRC := slices.Clone(good)
	wrongCRC[len(wrongCRC)-2] ^= 1
	noise := make([]byte, 600)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)                    // It never fails.
	const appendTime, transactional, control = 1 << 3, 1 << 4, 1 << 5 // attributes
	cases := []struct {
		step  string
		batch []byte
	}{
		{"no bytes", []byte{}},
		{"a wrong CRC", wrongCRC},
		{"a batch cut short", good[:len(good)-3]},
		{"a header cut short", good[:30]},
		{"two batches", slices.Concat(good, good)},
		{"a batch of no records", seal(newBatch())},
		{"an old magic number", changed(func(b *kmsg.RecordBatch) { b.Magic = 1 })},
		{"an unknown magic number", changed(func(b *kmsg.RecordBatch) { b.Magic = 3 })},
		{"too high a count", changed(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 3, 2 })},
		{"too low a count", changed(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 })},
		{"a wrong last offset", changed(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 })},
		{"a gap in the offsets", seal(newBatch(kmsg.Record{}, kmsg.Record{OffsetDelta: 4}))},
		{"a base offset", changed(func(b *kmsg.RecordBatch) { b.FirstOffset = 100 })},
		{"a wrong latest time", changed(func(b *kmsg.RecordBatch) { b.MaxTimestamp = 1 })},
		{"no time", changed(func(b *kmsg.RecordBatch) { b.FirstTimestamp, b.MaxTimestamp = -1, -1 })},
		{"a time next week", seal(newBatch(kmsg.Record{TimestampDelta64: (7 * 24 * time.Hour).Milliseconds()}))},
		{"the flag of LogAppendTime", changed(func(b *kmsg.RecordBatch) { b.Attributes = appendTime })},
		{"a control batch", changed(func(b *kmsg.RecordBatch) { b.Attributes = control })},
		{"a transactional batch", changed(func(b *kmsg.RecordBatch) {
			b.Attributes, b.ProducerID, b.ProducerEpoch, b.FirstSequence = transactional, 1, 0, 0
		})},
		{"a producer id with no sequence", changed(func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch = 1, 0 })},
		{"an unknown codec", changed(func(b *kmsg.RecordBatch) { b.Attributes = 7 })},
		{"bad gzip", changed(func(b *kmsg.RecordBatch) { b.Attributes = 1 })},
		{"a record over the limit", seal(batchOf(string(slices.Concat(noise, noise))))},
		{"a batch over the limit", seal(batchOf(string(noise), string(noise)))},
		{"a record over the limit until it is compressed", seal(s.compress(batchOf(string(make([]byte, 5000))), kgo.GzipCompression()))},
	}
	topic := s.topic("t", int32(len(cases)), "max.message.bytes", "1024")
	for i, c := range cases {
		s.ask(c.step, produceRequest(topic, int32(i), c.batch))
		s.ask("after "+c.step, fetchRequest(topic, int32(i), 0))
	}
}

func idempotence(s *session) {
	topic := s.topic("t", 3)
	init := kmsg.NewPtrInitProducerIDRequest()
	// Kafka has no ids to give until the controller has sent it some.
	first := await(s, init, func(res *kmsg.InitProducerIDResponse) bool { return res.ErrorCode == 0 })
	s.record("a new producer", first, true)
	send := func(step string, partition int32, epoch int16, sequence int32) {
		b := batchOf("a", "b")
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = first.ProducerID, epoch, sequence
		s.ask(step, produceRequest(topic, partition, seal(b)))
	}
	send("a producer's first batch", 0, 0, 0)
	send("its next batch", 0, 0, 2)
	send("a repeat of its last batch", 0, 0, 2)
	send("a repeat of its first batch", 0, 0, 0)
	send("a gap in the sequence", 0, 0, 6)
	send("an overlap in the sequence", 0, 0, 3)
	send("the batch after those", 0, 0, 4)
	send("a new epoch that starts past 0", 0, 1, 6)
	send("a new epoch", 0, 1, 0)
	send("an old epoch", 0, 0, 6)
	s.ask("an idempotent producer's records", fetchRequest(topic, 0, 0))
	send("a first batch that starts past 0", 1, 0, 10)
	s.store(topic, 2, batchOf("a"))
	send("a first batch that starts past 0, after another's", 2, 0, 10)

	s.ask("a producer that has an id", &kmsg.InitProducerIDRequest{ProducerID: first.ProducerID, ProducerEpoch: 1})
	s.ask("an id with no epoch", &kmsg.InitProducerIDRequest{ProducerID: first.ProducerID, ProducerEpoch: -1})
	init.TransactionalID = new("")
	s.ask("an empty transactional id", init)
	init.TransactionalID, init.TransactionTimeoutMillis = new(s.name("x")), 10_000
	await(s.newest(), findCoordinatorRequest(transactionCoordinator, s.name("x")), coordinatorFound)
	s.record("a transactional id", await(s, init, func(res *kmsg.InitProducerIDResponse) bool {
		return res.ErrorCode == 0
	}), true)
}

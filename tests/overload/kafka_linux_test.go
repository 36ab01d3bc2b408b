//go:build !race

package overload

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const largestTopic = "largest"

var overloadedBatches = regexp.MustCompile(`arus_produce_failures_total{error_type="OVERLOADED"\S* [1-9]`)

// A kafkaBehavior is a client of Kafka's protocol that sends one request over and over, without waiting for responses.
type kafkaBehavior struct {
	request kmsg.Request
	// deaf makes it never read.
	deaf bool
}

func TestABrokerStaysWithinItsMemoryUnderKafkasClients(t *testing.T) {
	s := newScene(t, startBroker(t, capMiB))
	const largestRecord = 16 << 20
	_, err := s.healthy.Admin().CreateTopic(t.Context(), largestTopic, &arusv1.TopicConfig{MaxRecordBytes: new(int32(largestRecord))})
	check(t, err)
	if !s.flood.publish(s.flood.dial(false), encode(&arusv1.PublishRequest{Topic: largestTopic, Batch: batchOf(1, largestRecord)})) {
		t.Fatal("the largest record was not stored")
	}
	s.flood.stored = nil

	// Each of these topics takes about 100 times its size to decode.
	tagged := &kmsg.MetadataRequest{Version: 9, Topics: make([]kmsg.MetadataRequestTopic, 30_000)}
	for i := range tagged.Topics {
		tagged.Topics[i].Topic = new("")
		tagged.Topics[i].UnknownTags.Set(1, nil)
	}
	large := kafkaProduce(1, kafkaBatch(t, kgo.NoCompression(), 900<<10))
	s.flood.startKafka(120, kafkaBehavior{request: large}, kafkaBehavior{request: large, deaf: true})
	s.flood.startKafka(300,
		kafkaBehavior{request: kafkaFetch(backlogTopic), deaf: true},
		kafkaBehavior{request: kafkaFetch(largestTopic), deaf: true},
	)
	s.flood.startKafka(60,
		kafkaBehavior{request: kafkaProduce(1, kafkaBatch(t, kgo.ZstdCompression(), 64<<20))},
		kafkaBehavior{request: kafkaProduce(20_000, nil), deaf: true},
		kafkaBehavior{request: tagged, deaf: true},
	)
	time.Sleep(headStart)
	await(t, "the broker was shedding load", func() bool {
		metrics, _ := s.brokers[0].Get("/metrics")
		return overloadedBatches.MatchString(metrics)
	})
	s.kafkaRoundTrip()
	s.roundTrip("healthy", 100)
	if s.flood.ctx.Err() != nil || s.flood.sent.Load() > maxFloodBytes {
		t.Fatal("the healthy clients were served only once the flood had run out")
	}
	s.endFlood()
}

// kafkaRoundTrip has a stock client store a record and read it back.
func (s *scene) kafkaRoundTrip() {
	t, began := s.t, time.Now()
	ctx, cancel := context.WithTimeout(s.brokers[0].alive, patience)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(s.brokers[0].Addr), kgo.ConsumeTopics("heavy"), kgo.MetadataMinAge(100*time.Millisecond))
	check(t, err)
	defer client.Close()
	check(t, client.ProduceSync(ctx, &kgo.Record{Topic: "heavy", Value: []byte("healthy")}).FirstErr())
	stored := time.Since(began)
	fetches := client.PollRecords(ctx, 1)
	check(t, fetches.Err())
	if got := fetches.Records(); len(got) != 1 || string(got[0].Value) != "healthy" {
		t.Fatalf("got %v", got)
	}
	t.Logf("Kafka's client: stored after %.1f s, and read after %.1f s", stored.Seconds(), time.Since(began).Seconds())
}

// startKafka starts n clients, of each behavior in turn. One whose connection is closed makes another, unless it is a
// consumer: like the native ones that never read, that stands for a process which is stuck.
func (f *flood) startKafka(n int, behaviors ...kafkaBehavior) {
	for _, b := range behaviors {
		frame := new(kmsg.RequestFormatter).AppendRequest(nil, b.request, 0)
		for range n / len(behaviors) {
			f.clients.Go(func() {
				for f.ctx.Err() == nil && f.sent.Load() < maxFloodBytes {
					f.repeatKafka(frame, b.deaf)
					if kmsg.Key(b.request.Key()) == kmsg.Fetch {
						return
					}
					time.Sleep(retryPause)
				}
			})
		}
	}
}

func (f *flood) repeatKafka(frame []byte, deaf bool) {
	conn, err := net.Dial("tcp", f.addr)
	if err != nil {
		return // The test finds out by itself if the broker has died.
	}
	socket := conn.(*net.TCPConn)
	defer socket.Close()
	defer context.AfterFunc(f.ctx, func() { _ = socket.Close() })()
	// With default socket buffers, the kernel would hold gigabytes of the flood.
	if errors.Join(socket.SetLinger(0), socket.SetReadBuffer(64<<10), socket.SetWriteBuffer(128<<10)) != nil {
		return
	}
	if !deaf {
		f.clients.Go(func() { _, _ = io.Copy(io.Discard, socket) })
	}
	for err == nil && f.sent.Add(int64(len(frame))) < maxFloodBytes {
		_, err = socket.Write(frame)
	}
}

// kafkaBatch returns a batch of one record.
func kafkaBatch(t testing.TB, codec kgo.CompressionCodec, valueBytes int) []byte {
	record := kmsg.Record{Value: make([]byte, valueBytes)}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // A length of 0 takes one byte.
	b := kmsg.RecordBatch{Magic: 2, ProducerID: -1, NumRecords: 1, Records: record.AppendTo(nil)}
	compressor, err := kgo.DefaultCompressor(codec)
	check(t, err)
	if compressor != nil {
		packed, kind := compressor.Compress(new(bytes.Buffer), b.Records)
		b.Records, b.Attributes = packed, int16(kind)
	}
	const atLength, afterLength, atCRC, afterCRC = 8, 12, 17, 21
	encoded := b.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[atLength:], uint32(len(encoded)-afterLength))
	binary.BigEndian.PutUint32(encoded[atCRC:], crc32.Checksum(encoded[afterCRC:], crc32.MakeTable(crc32.Castagnoli)))
	return encoded
}

func kafkaProduce(batches int, batch []byte) kmsg.Request {
	topic := kmsg.ProduceRequestTopic{Topic: floodTopic}
	for range batches {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Records: batch})
	}
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{topic}}
}

func kafkaFetch(topic string) kmsg.Request {
	req, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 50 << 20
	req.Version, req.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return req
}

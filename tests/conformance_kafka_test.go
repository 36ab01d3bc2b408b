package tests

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// These scenarios are about what Kafka's producers send.

// sendThroughKafka stores records in one batch of an idempotent producer. Each must have a producer time.
func (s *stage) sendThroughKafka(topic string, codec kgo.CompressionCodec, records ...payload) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(s.Addr), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
	check(s.t, err)
	defer client.Close()
	results := kgo.AbortingFirstErrPromise(client)
	for _, r := range records {
		record := &kgo.Record{Key: r.Key, Value: r.Value, Timestamp: time.UnixMilli(*r.ProducerTimeMs)}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
		}
		client.Produce(ctx, record, results.Promise())
	}
	check(s.t, client.Flush(ctx))
	check(s.t, results.Err())
}

// nullHeaderRecord has a null header value among others of the same name.
func nullHeaderRecord() payload {
	return payload{
		Value: []byte("poison"), ProducerTimeMs: new(int64(1_798_191_000_123)),
		Headers: []payloadHeader{{"h", nil}, {"h", []byte{}}, {"h", []byte("v")}, {"", nil}},
	}
}

// nullHeaderJSON is how the command line prints that record's headers.
const nullHeaderJSON = `"headers":[{"name":"h","value":null},{"name":"h","value":""},{"name":"h","value":"v"},{"name":"","value":null}`

func kafkaBatches(s *stage) {
	s.run("topic", "create", "t")
	large := nullHeaderRecord()
	large.Value = bytes.Repeat([]byte("more than one block of LZ4 "), 10_000)
	tombstone := payload{Key: []byte("k"), ProducerTimeMs: new(int64(1))}
	var want []payload
	for _, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.ZstdCompression(), kgo.Lz4Compression(), kgo.GzipCompression(), kgo.SnappyCompression(),
	} {
		s.sendThroughKafka("t", codec, large, tombstone)
		want = append(want, large, tombstone)
	}

	// The libraries must meet what this scenario is for: both of their codecs, and a sequence that has its top bit set.
	s.checkCompression(0, "zstd")
	s.checkCompression(0, "lz4")
	reply, err := call[arusv1.FetchResponse](s.stub(), "BrokerService/Fetch", &arusv1.FetchRequest{Topic: "t", Raw: true})
	check(s.t, err)
	for _, b := range reply.GetBatches() {
		equal(s.t, "the sequence's top bit is set", b.GetSequence()>>63 == 1, b.GetCount() > 0)
	}

	for _, st := range allStyles {
		c := s.consumer(st, "t", st.name)
		for offset, got := range c.await("record", len(want)) {
			equal(s.t, st.name+"'s offset", got.Offset, int64(offset))
			equal(s.t, fmt.Sprint(st.name, "'s record ", offset), got.Record.String(), want[offset].String())
		}
		c.close()
	}
}

func nullHeaders(s *stage) {
	sent := nullHeaderRecord()
	s.run("topic", "create", "kafka")
	s.sendThroughKafka("kafka", kgo.NoCompression(), sent)

	// Each library adds a record of its own making, and sends on all that it reads.
	topic, count := "kafka", 1
	for _, language := range languages {
		p := s.producer(language, topic, "none")
		equal(s.t, p.name+"'s error", p.send(sent)[0].Error, "")
		p.close()
		count++
		s.run("topic", "create", language)
		command := fields{"server": s.Addr, "topic": topic, "to": language, "count": count}
		s.drivers[language].open(s.t, language+"-copier", "copy", command).await("copied", 1)
		topic = language
	}
	s.run("topic", "create", "cli")
	s.produce(s.run("consume", topic, "--output", "json"), "cli", "--input", "jsonl")
	equal(s.t, "records that kept their headers", strings.Count(s.run("consume", "cli", "--output", "json"), nullHeaderJSON+"]"), count)

	s.run("topic", "create", "t")
	s.sendThroughKafka("t", kgo.NoCompression(), sent)
	for _, st := range memberStyles {
		s.run("group", "create", st.name, "--max-attempts", "1")
		c := s.consumer(st, "t", st.name)
		s.awaitGroup(st.name, "has a dead letter", func(g groupStatus) bool { return caughtUp(g) && g.DeadLetters == 1 })
		contains(s.t, s.run("dlq", "list", st.name, "--output", "json"), nullHeaderJSON+`,{"name":"arus-source-topic"`)
		s.run("dlq", "redrive", st.name)
		for _, got := range c.await("record", 2) {
			equal(s.t, st.name+"'s record", got.Record.String(), sent.String())
		}
		c.close()
	}
}

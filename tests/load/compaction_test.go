package load

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/memory"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

const tableTopic = "table"

// BenchmarkCompactionMemory watches the built binary while it compacts one partition in which each key was written twice.
// Another process stored the records. It fails if the broker goes over its --max-memory. Run it with -benchtime 1x.
func BenchmarkCompactionMemory(b *testing.B) {
	for _, limit := range []uint64{memory.Default, memory.Least} {
		for _, keys := range []int{1_000_000, 10_000_000} {
			b.Run(fmt.Sprintf("memory=%dMiB/keys=%d", limit>>20, keys), func(b *testing.B) { compactKeys(b, keys, limit) })
		}
	}
}

func compactKeys(b *testing.B, keys int, limit uint64) {
	daemon := testbroker.StartDaemon(b, "--max-memory", humanize.IBytes(limit))
	connect := func() *arus.Client {
		client, err := arus.NewClient(arus.Config{Servers: []string{daemon.Addr}})
		check(b, err)
		return client
	}
	filling := connect()
	writeEachKeyTwice(b, filling, keys)
	check(b, filling.Close())
	daemon.Terminate()

	daemon.Start()
	client := connect()
	defer client.Close()
	idle := peakResidentBytes(b, daemon.Cmd.Process.Pid)
	began := time.Now()
	_, err := client.Admin().UpdateTopic(b.Context(), tableTopic, &arusv1.TopicConfig{Compact: new(true)})
	check(b, err)
	_, err = client.Admin().CompactTopic(b.Context(), &arusv1.CompactTopicRequest{Name: tableTopic})
	check(b, err)
	took, peak := time.Since(began), peakResidentBytes(b, daemon.Cmd.Process.Pid)

	checkSecondWrites(b, client, keys)
	if peak > float64(limit) {
		b.Errorf("the broker took %.0f bytes, and may have %d", peak, limit)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(idle/(1<<20), "idle-rss-MiB")
	b.ReportMetric(peak/(1<<20), "peak-rss-MiB")
	b.ReportMetric(took.Seconds(), "seconds")
}

// writeEachKeyTwice writes all the keys, and then all of them again. A key is a number, and a value is its record's offset.
func writeEachKeyTwice(b *testing.B, client *arus.Client, keys int) {
	ctx := b.Context()
	// The topic is compacted only later, but has the segments of one that always was.
	_, err := client.Admin().CreateTopic(ctx, tableTopic, &arusv1.TopicConfig{SegmentBytes: new(int64(64 << 20))})
	check(b, err)
	p, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: tableTopic})
	check(b, err)
	record := &arus.Record{Key: make([]byte, 8), Value: make([]byte, 8)}
	for i := range 2 * keys {
		binary.BigEndian.PutUint64(record.Key, uint64(i%keys))
		binary.BigEndian.PutUint64(record.Value, uint64(i))
		if err := p.Send(ctx, record, nil); err != nil {
			b.Fatal(err)
		}
	}
	check(b, p.Close(ctx))
}

// checkSecondWrites fails unless the topic has the second record of each key, at its offset, and no other.
func checkSecondWrites(b *testing.B, client *arus.Client, keys int) {
	reader, err := client.NewReader(b.Context(), arus.ReaderConfig{Topics: []string{tableTopic}, StopAtEnd: true})
	check(b, err)
	defer reader.Close()
	count := 0
	for r, err := range reader.All(b.Context()) {
		if err != nil {
			b.Fatal(err)
		}
		key, value := binary.BigEndian.Uint64(r.Key), binary.BigEndian.Uint64(r.Value)
		if want := keys + count; r.Offset != int64(want) || key != uint64(count) || value != uint64(want) {
			b.Fatalf("record %d has offset %d, key %d and value %d", count, r.Offset, key, value)
		}
		count++
	}
	if count != keys {
		b.Fatalf("%d of %d keys are left", count, keys)
	}
}

package load

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

const (
	timersTopic      = "timers"
	timersPartitions = 8
	timerValueBytes  = 100
)

// BenchmarkScheduledMemory has the built binary keep many scheduled records, and then kills it and starts it again. Each record
// has a key of its own, and their due times are spread over a month in no order. Run it with -benchtime 1x.
func BenchmarkScheduledMemory(b *testing.B) {
	for _, records := range []int{100_000, 1_000_000, 10_000_000} {
		b.Run(fmt.Sprint("records=", records), func(b *testing.B) { keepScheduled(b, records) })
	}
}

func keepScheduled(b *testing.B, records int) {
	daemon := testbroker.StartDaemon(b)
	client := connectToDaemon(b, daemon)
	createTimers(b, client)
	began := time.Now()
	scheduleAll(b, client, records, func(i int) time.Time {
		const spread, stride = 30 * 24 * time.Hour, 1_000_003 * time.Second
		return began.Add(24*time.Hour + time.Duration(uint64(i)*uint64(stride)%uint64(spread)))
	})
	rate, filling := float64(records)/time.Since(began).Seconds(), peakResidentBytes(b, daemon.Cmd.Process.Pid)
	check(b, client.Close())
	daemon.Kill()

	began = time.Now()
	daemon.Start()
	client = connectToDaemon(b, daemon)
	defer client.Close()
	for first, err := range client.Admin().ListScheduledRecords(b.Context(), &arusv1.ListScheduledRecordsRequest{Topic: timersTopic, PageSize: 1}) {
		check(b, err)
		b.Logf("the first record is due at %v", first.GetDueTime().AsTime())
		break
	}
	start := time.Since(began)
	described, err := client.Admin().DescribeTopic(b.Context(), timersTopic)
	check(b, err)
	var kept int64
	for _, p := range described.GetPartitions() {
		kept += p.GetScheduled()
	}
	if kept != int64(records) {
		b.Fatalf("%d of %d records are scheduled", kept, records)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rate, "scheduled/s")
	b.ReportMetric(filling/(1<<20), "filling-rss-MiB")
	b.ReportMetric(peakResidentBytes(b, daemon.Cmd.Process.Pid)/(1<<20), "restarted-rss-MiB")
	b.ReportMetric(start.Seconds(), "start-seconds")
}

// BenchmarkScheduledLateness schedules b.N records that fall due at 10,000 a second. It measures from each one's due time until a
// reader has it, and fails if one is early. Run it with -benchtime 600000x.
func BenchmarkScheduledLateness(b *testing.B) {
	const gap = time.Second / 10_000
	client := connectToDaemon(b, testbroker.StartDaemon(b))
	defer client.Close()
	createTimers(b, client)
	reader, err := client.NewReader(b.Context(), arus.ReaderConfig{Topics: []string{timersTopic}})
	check(b, err)
	defer reader.Close()
	first := time.Now().Add(2*time.Second + time.Duration(b.N)*gap/2) // That leaves time to send them all.
	due := func(i int) time.Time { return first.Add(time.Duration(i) * gap) }
	scheduleAll(b, client, b.N, due)
	if time.Now().After(first) {
		b.Fatal("some records were due before all were sent")
	}

	lateness, seen := make([]time.Duration, 0, b.N), make([]bool, b.N)
	for r, err := range reader.All(b.Context()) {
		check(b, err)
		i := int(binary.BigEndian.Uint64(r.Key))
		late := time.Since(due(i))
		if late < 0 || seen[i] {
			b.Fatalf("record %d came %v after its time, and had come before: %v", i, late, seen[i])
		}
		seen[i], lateness = true, append(lateness, late)
		if len(lateness) == b.N {
			break
		}
	}
	slices.Sort(lateness)
	b.ReportMetric(0, "ns/op")
	for name, place := range map[string]int{"p50-ms": b.N / 2, "p99-ms": b.N * 99 / 100, "max-ms": b.N - 1} {
		b.ReportMetric(lateness[place].Seconds()*1000, name)
	}
}

func connectToDaemon(b *testing.B, daemon *testbroker.Daemon) *arus.Client {
	client, err := arus.NewClient(arus.Config{Servers: []string{daemon.Addr}})
	check(b, err)
	return client
}

func createTimers(b *testing.B, client *arus.Client) {
	_, err := client.Admin().CreateTopic(b.Context(), timersTopic, &arusv1.TopicConfig{Partitions: new(int32(timersPartitions))})
	check(b, err)
}

// scheduleAll sends records whose keys are their numbers.
func scheduleAll(b *testing.B, client *arus.Client, records int, due func(i int) time.Time) {
	ctx := b.Context()
	p, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: timersTopic})
	check(b, err)
	record := &arus.Record{Key: make([]byte, 8), Value: make([]byte, timerValueBytes)}
	random := rand.NewChaCha8([32]byte{})
	for i := range records {
		binary.BigEndian.PutUint64(record.Key, uint64(i))
		_, _ = random.Read(record.Value) // It never fails. Pebble would compress a plainer value.
		record.DeliverAt = due(i)
		if err := p.Send(ctx, record, nil); err != nil {
			b.Fatal(err)
		}
	}
	check(b, p.Close(ctx))
}

package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/partitioner"
)

func TestRecordsComeBackAsSent(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	sent := []arus.Record{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("k")},
		{Value: bytes.Repeat([]byte("compressible "), 10_000)},
		{Value: []byte{0xff, 0}, Route: "orders.eu.paid", ProducerTime: time.UnixMilli(-5)},
		{ProducerTime: time.UnixMilli(0), Headers: []arus.Header{{Name: "a", Value: []byte("1")}, {Name: "a", Value: []byte{}}}},
		{Headers: []arus.Header{{Name: "é", Value: []byte{0xff}}, {Name: "null", Null: true}}},
	}
	sizes := map[string]int64{}
	for topic, compression := range map[string]arus.Compression{"none": arus.CompressionNone, "zstd": arus.CompressionZstd, "lz4": arus.CompressionLZ4} {
		ctx, start := bounded(t), time.Now().Truncate(time.Millisecond)
		p := newProducer(t, client, arus.ProducerConfig{Topic: topic, Compression: compression})
		for i := range sent {
			check(t, p.Send(ctx, &sent[i], nil))
		}
		check(t, p.Close(ctx))

		got := readAll(t, client, topic)
		wantEqual(t, []int{len(got)}, len(sent))
		for i, want := range sent {
			want.Topic, want.Offset, want.Time = topic, int64(i), got[i].Time
			if !reflect.DeepEqual(*got[i], want) || got[i].Time.Before(start) {
				t.Errorf("%s: got %.20v, want %.20v", topic, *got[i], want)
			}
		}
		res, err := client.Admin().DescribeTopic(ctx, topic)
		check(t, err)
		sizes[topic] = res.GetPartitions()[0].GetBytes()
	}
	if 10*max(sizes["zstd"], sizes["lz4"]) > sizes["none"] {
		t.Errorf("the batches are not stored compressed: %v", sizes)
	}
}

func TestAHeaderIsNullOnlyIfItSaysSoAndHasNoValue(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	sent := []arus.Header{{Name: "nil"}, {Name: "null", Value: []byte{}, Null: true}, {Name: "changed", Value: []byte("v"), Null: true}}
	want := []arus.Header{{Name: "nil", Value: []byte{}}, {Name: "null", Null: true}, {Name: "changed", Value: []byte("v")}}
	_, err := newProducer(t, client, arus.ProducerConfig{Topic: "t"}).SendSync(bounded(t), &arus.Record{Headers: sent})
	check(t, err)
	if got := readAll(t, client, "t")[0].Headers; !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestPlacement(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	_, err := client.Admin().CreateTopic(ctx, "t", &arusv1.TopicConfig{
		Partitions: new(int32(2)), Partitioner: arusv1.Partitioner_PARTITIONER_JAVA_HASHCODE.Enum(),
	})
	check(t, err)
	p := newProducer(t, client, arus.ProducerConfig{})
	place := func(key []byte) int32 {
		receipt, err := p.SendSync(ctx, &arus.Record{Topic: "t", Key: key})
		check(t, err)
		return receipt.Partition
	}
	wantEqual(t, []int32{place([]byte("pelanggan-7")), place([]byte("pelanggan-2"))}, 1, 0)
	first := place(nil)
	wantEqual(t, []int32{place(nil), place(nil)}, 1-first, first)

	var receipts collector[arus.Receipt]
	record := &arus.Record{Topic: "t", Key: []byte("pelanggan-7")}
	wantError(t, p.SendTo(ctx, 2, record, nil), arus.ErrPartitionNotFound, false)
	wantError(t, p.SendTo(ctx, -1, record, nil), arus.ErrPartitionNotFound, false)
	updateTopic(t, client, &arusv1.TopicConfig{Partitions: new(int32(5))})
	check(t, p.SendTo(ctx, 4, record, func(r arus.Receipt, _ error) { receipts.add(r) }))
	check(t, p.Flush(ctx))
	wantEqual(t, receipts.all(), arus.Receipt{Topic: "t", Partition: 4, Offset: 0})
}

func TestABadRecordFailsAtOnceAndAlone(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	const limit = 1 << 20
	check(t, p.Send(ctx, &arus.Record{Key: []byte("k"), Value: make([]byte, limit-1)}, nil))
	wantError(t, p.Send(ctx, &arus.Record{Key: []byte("k"), Value: make([]byte, limit)}, nil), arus.ErrRecordTooLarge, false)
	for _, r := range []arus.Record{
		{Route: "\xff"}, {Route: strings.Repeat("r", 256)}, {Headers: []arus.Header{{Name: "\xff"}}}, {Headers: make([]arus.Header, 1025)},
	} {
		wantError(t, p.Send(ctx, &r, nil), arus.ErrInvalidRequest, false)
	}
	wantError(t, p.Send(ctx, &arus.Record{Topic: "no spaces"}, nil), arus.ErrInvalidName, false)

	updateTopic(t, client, &arusv1.TopicConfig{MaxRecordBytes: new(int32(16 << 20))})
	check(t, p.Send(ctx, &arus.Record{Value: make([]byte, 16<<20)}, nil))
	check(t, p.Close(ctx))
	var sizes []int
	for _, r := range readAll(t, client, "t") {
		sizes = append(sizes, len(r.Value))
	}
	wantEqual(t, sizes, limit-1, 16<<20)
}

// heldBack returns a producer for topic "t" whose records wait until open is called.
func heldBack(t *testing.T, broker *arustest.Broker, cfg arus.ProducerConfig) (_ *arus.Producer, open func()) {
	proxy := startProxy(t, broker.Addr())
	cfg.Topic = "t"
	p := newProducer(t, newClient(t, proxy.addr()), cfg)
	proxy.refusing.Store(true)
	return p, func() { proxy.refusing.Store(false) }
}

func TestARecordOverALoweredLimitFailsAlone(t *testing.T) {
	t.Parallel()
	broker, ctx := arustest.Start(t), bounded(t)
	p := newProducer(t, broker.Client(), arus.ProducerConfig{Topic: "t"})
	updateTopic(t, broker.Client(), &arusv1.TopicConfig{MaxRecordBytes: new(int32(1024))})
	broker.Stop() // So that the records share a batch, and no attempt is in doubt.
	var results collector[error]
	for _, r := range []*arus.Record{numbered(0), {Value: make([]byte, 2000)}, numbered(1)} {
		check(t, p.Send(ctx, r, func(_ arus.Receipt, err error) { results.add(err) }))
	}
	broker.Restart()
	check(t, p.Flush(ctx))
	got := results.all()
	check(t, errors.Join(got[0], got[2]))
	wantError(t, got[1], arus.ErrRecordTooLarge, false)
	wantEqual(t, numbersOf(readAll(t, broker.Client(), "t")), 0, 1)
}

// A sendTracker sends keyed, numbered records, and checks them against what was stored.
type sendTracker struct {
	sent     int
	receipts collector[entry]
}

func (l *sendTracker) send(t *testing.T, p *arus.Producer, count int) {
	t.Helper()
	ctx := bounded(t)
	for range count {
		check(t, l.sendOne(ctx, p))
	}
}

func (l *sendTracker) sendOne(ctx context.Context, p *arus.Producer) error {
	n := l.sent
	l.sent++
	r := numbered(n)
	r.Key = fmt.Append(nil, "key-", n%50)
	return p.Send(ctx, r, func(r arus.Receipt, err error) { l.receipts.add(entry{n, r, err}) })
}

// verify checks that each record is stored once, where its receipt says, and
// that each partition has each key's records, and had its callbacks, in order.
func (l *sendTracker) verify(t *testing.T, client *arus.Client) []*arus.Record {
	t.Helper()
	records, stored, latest := readAll(t, client, "t"), map[arus.Receipt]int{}, map[string]int{}
	for _, r := range records {
		stored[arus.Receipt{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}] = numberOf(r)
		key := fmt.Sprintf("%d %s", r.Partition, r.Key)
		if last, ok := latest[key]; ok && last >= numberOf(r) {
			t.Fatalf("record %d is stored after %d", numberOf(r), last)
		}
		latest[key] = numberOf(r)
	}
	entries, next := l.receipts.all(), map[int32]int64{}
	wantEqual(t, []int{len(records), len(entries)}, l.sent, l.sent)
	for _, e := range entries {
		check(t, e.err)
		if stored[e.receipt] != e.number || e.receipt.Offset != next[e.receipt.Partition] {
			t.Fatalf("record %d has the receipt %v, where record %d is", e.number, e.receipt, stored[e.receipt])
		}
		next[e.receipt.Partition]++
	}
	return records
}

func storedCount(t *testing.T, client *arus.Client) (count int) {
	t.Helper()
	res, err := client.Admin().DescribeTopic(bounded(t), "t")
	check(t, err)
	for _, p := range res.GetPartitions() {
		count += int(p.GetEndOffset())
	}
	return count
}

func TestRestartsAndLostRepliesNeitherRepeatNorReorder(t *testing.T) {
	t.Parallel()
	broker, ctx := arustest.Start(t), bounded(t)
	proxy := startProxy(t, broker.Addr())
	createTopic(t, broker.Client(), "t", 3)
	p := newProducer(t, newClient(t, proxy.addr()), arus.ProducerConfig{Topic: "t", Compression: arus.CompressionLZ4})
	var l sendTracker
	for round := range 2 {
		l.send(t, p, 1000)
		check(t, p.Flush(ctx))
		proxy.mute()
		confirmed := l.sent
		l.send(t, p, 12_000)
		eventually(t, "a reply is lost", func() bool { return storedCount(t, broker.Client()) > confirmed })
		if round%2 == 0 {
			proxy.cut()
		} else {
			broker.Restart()
		}
		l.send(t, p, 1000)
	}
	broker.Restart()
	check(t, p.Close(ctx))
	l.verify(t, broker.Client())
}

func TestPartitionsAddedWhileProducing(t *testing.T) {
	t.Parallel()
	broker, ctx := arustest.Start(t), bounded(t)
	proxy := startProxy(t, broker.Addr())
	createTopic(t, broker.Client(), "t", 2)
	p := newProducer(t, newClient(t, proxy.addr()), arus.ProducerConfig{Topic: "t", Compression: arus.CompressionZstd})
	var l sendTracker
	l.send(t, p, 100)
	check(t, p.Flush(ctx))

	// Some batches are stored under the old count but not confirmed, and others are refused.
	proxy.mute()
	l.send(t, p, 10_000)
	eventually(t, "a reply is lost", func() bool { return storedCount(t, broker.Client()) > 100 })
	updateTopic(t, broker.Client(), &arusv1.TopicConfig{Partitions: new(int32(5))})
	l.send(t, p, 10_000)
	dialled := proxy.dialled.Load()
	proxy.cut()
	// A batch in doubt stays where it was placed. What is sent on the next stream must move.
	eventually(t, "it has reconnected", func() bool { return proxy.dialled.Load() > dialled })
	grown := l.sent
	l.send(t, p, 10_000)
	check(t, p.Flush(ctx))

	for _, r := range l.verify(t, broker.Client()) {
		if want := partitioner.Partition(arusv1.Partitioner_PARTITIONER_MURMUR2, r.Key, 5); numberOf(r) >= grown && r.Partition != want {
			t.Fatalf("record %d is in partition %d, want %d", numberOf(r), r.Partition, want)
		}
	}
}

func TestTheBufferIsBoundedWhileTheBrokerIsAway(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	const limit = 64 << 10
	p, open := heldBack(t, broker, arus.ProducerConfig{BufferBytes: limit})
	ended, taken := within(t, 0), 0
	for ; taken <= limit; taken++ {
		if err := p.Send(ended, numbered(taken), nil); err != nil {
			wantError(t, err, context.DeadlineExceeded, false)
			break
		}
	}
	if taken < limit/120 || taken > limit/100 {
		t.Fatalf("a buffer of %d bytes took %d records of 100", limit, taken)
	}
	wantError(t, p.Flush(ended), context.DeadlineExceeded, true)

	ctx, blocked := bounded(t), make(chan error)
	go func() { blocked <- p.Send(ctx, numbered(taken), nil) }()
	open()
	check(t, await(t, blocked))
	check(t, p.Close(ctx))
	wantEqual(t, numbersOf(readAll(t, broker.Client(), "t")), span(0, taken+1)...)
}

func TestATimeoutFailsTheRecordsBehindItToo(t *testing.T) {
	t.Parallel()
	broker, ctx := arustest.Start(t), bounded(t)
	p := newProducer(t, broker.Client(), arus.ProducerConfig{Topic: "t", DeliveryTimeout: 2 * time.Second})
	broker.Stop()
	for n := range 5000 {
		check(t, p.Send(ctx, numbered(n), nil))
	}
	err := p.Flush(ctx)
	wantError(t, err, arus.ErrDeliveryTimeout, false)
	if !strings.Contains(err.Error(), "5000 records") || !strings.Contains(err.Error(), broker.Addr()) {
		t.Errorf("got %q", err)
	}
	check(t, p.Flush(ctx))
	broker.Restart()
	wantEqual(t, numbersOf(readAll(t, broker.Client(), "t")))
}

func TestCloseAtItsDeadlineTellsUnknownFromNotStored(t *testing.T) {
	t.Parallel()
	broker, ctx := arustest.Start(t), bounded(t)
	proxy := startProxy(t, broker.Addr())
	p := newProducer(t, newClient(t, proxy.addr()), arus.ProducerConfig{Topic: "t"})
	_, err := p.SendSync(ctx, numbered(0))
	check(t, err)

	proxy.mute()
	var results collector[error]
	recordInfo := func(_ arus.Receipt, err error) { results.add(err) }
	check(t, p.Send(ctx, numbered(1), recordInfo))
	eventually(t, "the reply is lost", func() bool { return storedCount(t, broker.Client()) == 2 })
	for n := range 20 { // Each fills a batch, so the last ones are beyond what may be in flight.
		check(t, p.Send(ctx, &arus.Record{Value: make([]byte, 300<<10+n)}, recordInfo))
	}
	wantError(t, p.Close(within(t, 50*time.Millisecond)), context.DeadlineExceeded, true)
	got := results.all()
	wantError(t, got[0], arus.ErrClosed, true)
	wantError(t, got[20], arus.ErrClosed, false)
	wantError(t, p.Send(ctx, numbered(2), nil), arus.ErrClosed, false)
}

func TestATopicMadeAgainIsNotWrittenSilently(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	check(t, client.Admin().DeleteTopic(ctx, "t"))
	createTopic(t, client, "t", 1)
	_, err := p.SendSync(ctx, numbered(0))
	wantError(t, err, arus.ErrTopicNotFound, false)
	_, err = p.SendSync(ctx, numbered(1))
	check(t, err)
	wantEqual(t, numbersOf(readAll(t, client, "t")), 1)
}

func TestSendDoesNotAllocatePerRecord(t *testing.T) {
	broker, ctx := arustest.Start(t), bounded(t)
	p, _ := heldBack(t, broker, arus.ProducerConfig{})
	key, value, headers := []byte("key"), make([]byte, 100), []arus.Header{{Name: "h"}}
	done := func(arus.Receipt, error) {}
	if allocs := testing.AllocsPerRun(50_000, func() {
		check(t, p.Send(ctx, &arus.Record{Key: key, Value: value, Headers: headers}, done))
	}); allocs != 0 {
		t.Errorf("Send allocates %v times", allocs)
	}
}

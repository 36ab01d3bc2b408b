package integration

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestReaderPositions(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createTopic(t, client, "t", 2)
	fill(t, client, 0, 100, 105)
	fill(t, client, 1, 0, 5)
	later := time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
	time.Sleep(time.Until(later))
	fill(t, client, 1, 5, 8)
	for from, first := range map[arus.Position]int{arus.Earliest(): 0, arus.AtOffset(3): 3, arus.AtTime(later): 5, arus.Latest(): 8} {
		r := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}, Partitions: []int32{1}, From: from, StopAtEnd: true})
		wantEqual(t, numbersOf(drain(t, r)), span(first, 8)...)
	}
	_, err := client.NewReader(bounded(t), arus.ReaderConfig{Topics: []string{"t"}, From: arus.AtOffset(9)})
	wantError(t, err, arus.ErrOffsetOutOfRange, false)
}

func TestStopAtEndIgnoresLaterRecords(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createTopic(t, client, "t", 3)
	fill(t, client, 0, 0, 20_000)
	fill(t, client, 1, 20_000, 20_010)
	r := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}, StopAtEnd: true, BufferBytes: 1})
	for p := range int32(3) {
		fill(t, client, p, 50_000, 50_100)
	}
	wantEqual(t, slices.Sorted(slices.Values(numbersOf(drain(t, r)))), span(0, 20_010)...)
	if _, err := r.Next(bounded(t)); !errors.Is(err, io.EOF) {
		t.Errorf("after the end, got %v", err)
	}
}

func TestBufferedAndAnEndedContext(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 0)
	r := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}})
	_, err := r.Next(within(t, time.Millisecond))
	wantError(t, err, context.DeadlineExceeded, false)
	fill(t, client, 0, 0, 1)
	eventually(t, "the record is buffered", r.Buffered)
	wantEqual(t, next(t, r, 1), 0)
	wantEqual(t, []bool{r.Buffered()}, false)
	check(t, r.Close())
	_, err = r.Next(bounded(t))
	wantError(t, err, arus.ErrClosed, false)
}

func TestAReaderResumesWithNoGapOrRepeat(t *testing.T) {
	t.Parallel()
	broker, client := withRecords(t, 10)
	proxy := startProxy(t, broker.Addr())
	r := newReader(t, newClient(t, proxy.addr()), arus.ReaderConfig{Topics: []string{"t"}, From: arus.Latest(), BufferBytes: 1})

	proxy.refusing.Store(true)
	proxy.cut() // Before any record, so only the assignment says where "latest" was.
	fill(t, client, 0, 10, 40_000)
	proxy.refusing.Store(false)
	got := next(t, r, 100)
	broker.Restart()
	wantEqual(t, append(got, next(t, r, 40_000-110)...), span(10, 40_000)...)

	proxy.refusing.Store(true)
	proxy.cut()
	updateTopic(t, client, &arusv1.TopicConfig{Partitions: new(int32(2))})
	fill(t, client, 1, 0, 3)
	proxy.refusing.Store(false)
	wantEqual(t, next(t, r, 3), 0, 1, 2)
}

func TestAReaderRefusesATopicMadeAgain(t *testing.T) {
	t.Parallel()
	broker, client := withRecords(t, 1)
	proxy := startProxy(t, broker.Addr())
	away := newReader(t, newClient(t, proxy.addr()), arus.ReaderConfig{Topics: []string{"t"}})
	present := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}})
	wantEqual(t, append(next(t, away, 1), next(t, present, 1)...), 0, 0)

	proxy.refusing.Store(true)
	proxy.cut()
	check(t, client.Admin().DeleteTopic(bounded(t), "t"))
	fill(t, client, 0, 0, 5)
	proxy.refusing.Store(false)
	for _, r := range []*arus.Reader{away, present} {
		_, err := r.Next(bounded(t))
		wantError(t, err, arus.ErrTopicNotFound, false)
	}
}

func TestAReaderThatRetentionOvertakesWhileAwayIsTold(t *testing.T) {
	t.Parallel()
	broker, client := withRecords(t, 1)
	ctx, proxy := bounded(t), startProxy(t, broker.Addr())
	var gaps collector[arus.Gap]
	r := newReader(t, newClient(t, proxy.addr()), arus.ReaderConfig{Topics: []string{"t"}, OnGap: gaps.add})
	wantEqual(t, next(t, r, 1), 0)

	proxy.refusing.Store(true)
	proxy.cut()
	fill(t, client, 0, 1, 100)
	updateTopic(t, client, &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(time.Second)}}})
	eventually(t, "retention has emptied the topic", func() bool {
		res, err := client.Admin().DescribeTopic(ctx, "t")
		check(t, err)
		return res.GetPartitions()[0].GetStartOffset() == 100
	})
	updateTopic(t, client, &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}}})
	fill(t, client, 0, 100, 101)
	proxy.refusing.Store(false)
	wantEqual(t, next(t, r, 1), 100)
	wantEqual(t, gaps.all(), arus.Gap{Topic: "t", StartOffset: 1, EndOffset: 100})
}

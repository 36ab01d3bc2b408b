package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/server"
)

func TestAShutdownEndsLongPolls(t *testing.T) {
	t.Parallel()
	b := startWatched(t, server.Config{})
	idle, polling, unfinished := b.dial(), b.dial(), b.dial()
	must(unfinished.Write(rawFrame(1000, kmsg.Metadata, 1)))(t)
	idle.expectServed("before")
	finish := polling.beginLongPoll(1)
	b.Stop()
	equal(t, "the bytes in the answer to the poll", len(finish().RecordBatches), 0)
	for _, w := range []*wire{idle, polling, unfinished} {
		w.expectHangUp("after the shutdown")
	}
}

func TestAShutdownAnswersEveryBatchThatItStores(t *testing.T) {
	t.Parallel()
	b := startWatched(t, server.Config{})
	w, req := b.dial(), produceRequest("t", 0, batchOf(unnumbered, "x"))
	sending, flowing, acknowledged := make(chan struct{}), make(chan struct{}), make(chan int64, 1)
	go func() {
		defer close(sending)
		for id, err := int32(1), error(nil); err == nil; id++ {
			_, err = w.Write(frameOf(req, id))
		}
	}()
	go func() {
		var count int64
		defer func() { acknowledged <- count }()
		for {
			res, err := w.receive(req)
			if err != nil {
				return
			}
			switch code := res.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode; {
			case code == 0:
				count++
			case code != kerr.NotLeaderForPartition.Code:
				t.Errorf("a batch got %v", kerr.ErrorForCode(code))
			}
			if w.read == 100 {
				close(flowing)
			}
		}
	}()
	select {
	case <-flowing:
	case <-sending:
		t.Fatal("the connection ended early")
	}
	b.Stop()
	<-sending
	want := <-acknowledged
	b.Start()
	equal(t, "the records that are stored", b.dial().fetchFrom(0).HighWatermark, want)
}

func TestKafkasClientsCountInTheMetrics(t *testing.T) {
	t.Parallel()
	b := startLogged(t, server.Config{AutoCreateTopics: true})
	w := b.dial()
	w.produce("t", 0, batchOf(unnumbered, "a", "b", "c"))
	w.produce("t", 0, []byte("not a batch, nor in any format, and too short"))
	w.fetchFrom(0)
	w.fetchFrom(99)
	b.dial().expectRefused("an unknown request", &kmsg.LeaderAndISRRequest{})
	for series, want := range map[string]float64{
		`arus_produce_records_total{messaging_destination_name="t"`: 3,
		`arus_deliver_records_total{messaging_destination_name="t"`: 3,
		`arus_produce_duration_seconds_count`:                       1,
		`arus_produce_failures_total{error_type="BATCH_MALFORMED"`:  1,
		`arus_call_failures_total{error_type="OFFSET_OUT_OF_RANGE"`: 1,
		`arus_call_failures_total{error_type="INVALID_REQUEST"`:     1,
	} {
		equal(t, series, b.metric(series), want)
	}
	// The scrape has a connection too.
	eventually(t, "the connection was counted", func() bool { return b.metric("arus_connections") == 2 })
	w.beginLongPoll(3)
	began := time.Now()
	must(0, w.Close())(t)
	eventually(t, "it was no longer counted", func() bool { return b.metric("arus_connections") == 1 })
	if time.Since(began) > 55*time.Second {
		t.Fatal("the long poll outlasted its client")
	}
}

//go:build !race

package overload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/wire"
)

// defaultCapMiB is what a broker has unless it is told otherwise.
const defaultCapMiB = 4096

// scale gives a new broker work of the usual size, and another ten times that. It reports the processor time and
// the peak memory of each, and their ratios, which are 10 or less if they grow no faster than the work.
// Memory is counted from what the broker had when it was ready. Run these with -benchtime 1x.
func scale(b *testing.B, usual int, work func(broker *broker, size int)) {
	var seconds, mebibytes [2]float64
	for i, size := range []int{usual, 10 * usual} {
		broker := startBroker(b, defaultCapMiB)
		broker.awaitReady()
		idleSeconds, idleMiB := broker.cpuSeconds(), broker.peakMiB()
		first := broker.Process
		if work(broker, size); broker.Process != first { // Only the restarted process is measured.
			idleSeconds, idleMiB = 0, 0
		}
		seconds[i], mebibytes[i] = broker.cpuSeconds()-idleSeconds, broker.peakMiB()-idleMiB
		broker.stop()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(seconds[0], "1x-cpu-s")
	b.ReportMetric(seconds[1], "10x-cpu-s")
	b.ReportMetric(seconds[1]/seconds[0], "cpu-ratio")
	b.ReportMetric(mebibytes[0], "1x-MiB")
	b.ReportMetric(mebibytes[1], "10x-MiB")
	b.ReportMetric(mebibytes[1]/mebibytes[0], "memory-ratio")
}

// fill makes the backlog's topic, and stores records of 100 bytes in each partition in turn.
func fill(b *testing.B, c *arus.Client, partitions, records int) {
	createTopic(b, c, backlogTopic, partitions)
	producer, err := c.NewProducer(b.Context(), arus.ProducerConfig{Topic: backlogTopic})
	check(b, err)
	record := &arus.Record{Value: make([]byte, 100)}
	for i := range records {
		if err := producer.SendTo(b.Context(), int32(i%partitions), record, nil); err != nil {
			b.Fatal(err)
		}
	}
	check(b, producer.Close(b.Context()))
}

// consume has members, spread over groups, handle the backlog until they have seen so many records in all.
func consume(b *testing.B, c *arus.Client, mode arus.Mode, groups, members, records int, verdict error) {
	var handled atomic.Int64
	var consumers []*arus.Consumer
	for i := range members {
		config := arus.ConsumerConfig{Group: fmt.Sprint("g", i%groups), Topics: []string{backlogTopic}, Mode: mode}
		consumer, err := c.NewConsumer(b.Context(), config, func(context.Context, *arus.Record) error {
			handled.Add(1)
			return verdict
		})
		check(b, err)
		consumers = append(consumers, consumer)
	}
	await(b, "all were handled", func() bool { return handled.Load() >= int64(records) })
	for _, consumer := range consumers {
		check(b, consumer.Close(b.Context()))
	}
}

// Each of 200 or 2,000 connections has 20 records stored, one at a time.
func BenchmarkScaleProducers(b *testing.B) {
	const each = 20
	request := encode(&arusv1.PublishRequest{Topic: floodTopic, Batch: tinyBatch})
	scale(b, 200, func(broker *broker, connections int) {
		createTopic(b, broker.client(), floodTopic, 1)
		f := newFlood(b, broker.Addr)
		defer f.stop()
		var done atomic.Int64
		f.start(connections, behavior{use: func(f *flood, conn *http.ClientConn, _ int) {
			for range each {
				if !f.publish(conn, request) {
					b.Error("a record was not stored")
					return
				}
			}
			done.Add(1)
		}})
		await(b, "all were stored", func() bool { return done.Load() == int64(connections) })
	})
}

// Each of 200 or 2,000 connections reads 1 MB from one partition, and stays.
func BenchmarkScaleReaders(b *testing.B) {
	const each = 10_000
	request := envelope(&arusv1.SubscribeRequest{Open: reading(0)})
	scale(b, 200, func(broker *broker, connections int) {
		fill(b, broker.client(), 1, each)
		f := newFlood(b, broker.Addr)
		defer f.stop()
		var done atomic.Int64
		f.start(connections, behavior{use: func(f *flood, conn *http.ClientConn, _ int) {
			reply, _ := f.call(conn, arusv1connect.BrokerServiceSubscribeProcedure, streaming, bytes.NewReader(request))
			if err := readRecords(reply, each); err != nil && f.ctx.Err() == nil {
				b.Error(err)
			}
			done.Add(1)
		}})
		await(b, "all had read", func() bool { return done.Load() == int64(connections) })
	})
}

func readRecords(reply io.Reader, records int) error {
	for reply != nil && records > 0 {
		var res arusv1.SubscribeResponse
		message, _, err := readEnvelope(reply)
		if err == nil {
			err = wire.Binary().UnmarshalRead(context.Background(), bytes.NewReader(message), &res)
		}
		if err != nil {
			return err
		}
		if delivery := res.GetEvent().GetDelivery(); delivery != nil {
			for f := range batch.Frames(wire.Batches(delivery)) {
				records -= f.Header().Count
			}
		}
	}
	if records != 0 {
		return fmt.Errorf("a reader is %d records short", records)
	}
	return nil
}

// A topic of 200 or 2,000 partitions is made, and 100 records pass through each.
func BenchmarkScalePartitions(b *testing.B) {
	scale(b, 200, func(broker *broker, partitions int) {
		c := broker.client()
		fill(b, c, partitions, 100*partitions)
		consume(b, c, arus.Stream, 1, 1, 100*partitions, nil)
	})
}

// Each of 100 or 1,000 groups has one member, which handles 1,000 records.
func BenchmarkScaleGroups(b *testing.B) {
	eachMode(b, func(b *testing.B, mode arus.Mode) {
		scale(b, 100, func(broker *broker, groups int) {
			c := broker.client()
			fill(b, c, 1, 1000)
			consume(b, c, mode, groups, groups, 1000*groups, nil)
		})
	})
}

// 100 or 1,000 members join one group one by one, share 1,000 records each in 100 partitions, and leave.
func BenchmarkScaleMembers(b *testing.B) {
	eachMode(b, func(b *testing.B, mode arus.Mode) {
		scale(b, 100, func(broker *broker, members int) {
			c := broker.client()
			fill(b, c, 100, 1000*members)
			consume(b, c, mode, 1, members, 1000*members, nil)
		})
	})
}

// A backlog of half a million or five million records is stored, and then consumed.
func BenchmarkScaleBacklog(b *testing.B) {
	eachMode(b, func(b *testing.B, mode arus.Mode) {
		scale(b, 500_000, func(broker *broker, records int) {
			c := broker.client()
			fill(b, c, 1, records)
			consume(b, c, mode, 1, 1, records, nil)
		})
	})
}

// A broker that was killed with half a million or five million records, in 20 or 200 partitions, starts again.
func BenchmarkScaleRestart(b *testing.B) {
	scale(b, 20, func(broker *broker, partitions int) {
		fill(b, broker.client(), partitions, 25_000*partitions)
		broker.stop()
		broker.start()
		broker.awaitReady()
	})
}

// 500 or 5,000 records are rejected, listed as dead letters, redriven and handled.
func BenchmarkScaleDeadLetters(b *testing.B) {
	eachMode(b, func(b *testing.B, mode arus.Mode) {
		scale(b, 500, func(broker *broker, records int) {
			c := broker.client()
			fill(b, c, 10, records)
			consume(b, c, mode, 1, 1, records, arus.Reject(errors.New("no")))
			await(b, "all were dead letters", func() bool {
				letters := 0
				for _, err := range c.Admin().ListDeadLetters(b.Context(), "g0") {
					check(b, err)
					letters++
				}
				return letters == records
			})
			_, err := c.Admin().RedriveDeadLetters(b.Context(), &arusv1.RedriveDeadLettersRequest{Group: "g0", All: true})
			check(b, err)
			consume(b, c, mode, 1, 1, records, nil)
		})
	})
}

func eachMode(b *testing.B, run func(*testing.B, arus.Mode)) {
	b.Run("stream", func(b *testing.B) { run(b, arus.Stream) })
	b.Run("queue", func(b *testing.B) { run(b, arus.Queue) })
}

// A kafkaactor is a program that uses franz-go, a client of Kafka's protocol, under faults, and writes down what it does.
// It takes the arguments and the commands of ../actor, but ignores MEMBER.
//
// It sends to both topics as an idempotent producer, and reads the log three times: with no group, as a member of a
// classic group, and as a member of a KIP-848 group. It also works in the queue group, as a share consumer.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/tests/chaos/history"
)

const (
	ballast = 400 // the most bytes that a header adds to a record
	burst   = 5   // records that are sent at once

	sharePrefetch = 20 // the most records in one fetch of the share consumer

	commitPause = 100 * time.Millisecond
)

type actor struct {
	*history.Writer
	name    string
	servers []string
	stalls  map[string]*atomic.Int64 // in milliseconds, by group
}

func main() {
	a := &actor{
		Writer: must(history.Open(os.Args[1])), name: os.Args[2], servers: strings.Split(os.Args[4], ","),
		stalls: map[string]*atomic.Int64{history.ClassicGroup: {}, history.KIP848Group: {}, history.QueueGroup: {}},
	}
	rate, timeout := must(strconv.Atoi(os.Args[5])), must(time.ParseDuration(os.Args[6]+"ms"))

	running, stop := context.WithCancel(context.Background())
	sending, flush := context.WithCancel(running)
	defer flush()
	var parts sync.WaitGroup
	parts.Go(func() { a.produce(sending, rate, timeout) })
	parts.Go(func() { a.consume(running, history.ClassicGroup) })
	parts.Go(func() { a.consume(running, history.KIP848Group, kgo.ServerSideBalancer()) })
	parts.Go(func() { a.work(running) })
	parts.Go(func() { a.read(running) })
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		if ms, ok := strings.CutPrefix(in.Text(), "stall "); ok {
			for _, stall := range a.stalls {
				stall.Store(must(strconv.ParseInt(ms, 10, 64)))
			}
		} else {
			flush()
		}
	}
	stop()
	// In an outage, franz-go waits without limit for the outcome of a batch that it has sent.
	time.AfterFunc(history.SessionTimeout, func() { os.Exit(0) })
	parts.Wait()
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func (a *actor) broke(what string, cause any) {
	a.Add(history.Event{Op: history.Broke, Who: a.name, Text: fmt.Sprint(what, ": ", cause)})
}

// newClient returns a client with short timeouts, so that it gives up and retries within one fault.
func (a *actor) newClient(role string, options ...kgo.Opt) *kgo.Client {
	prefix := func() string { return fmt.Sprint(time.Now().Format("15:04:05.000 "), a.name, " ", role, " ") }
	return must(kgo.NewClient(append(options,
		kgo.SeedBrokers(a.servers...),
		kgo.ClientID(a.name),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, prefix)),
		kgo.RequestTimeoutOverhead(2*time.Second),
		kgo.ProduceRequestTimeout(time.Second),
		kgo.FetchMaxWait(time.Second),
		kgo.MetadataMinAge(200*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100*time.Millisecond + rand.N(100*time.Millisecond) }),
	)...))
}

func (a *actor) produce(ctx context.Context, rate int, timeout time.Duration) {
	codecs := []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	producer := a.newClient("producer",
		kgo.ProducerBatchCompression(codecs[rand.N(len(codecs))]),
		kgo.ProducerLinger(0),
		kgo.RecordDeliveryTimeout(timeout),
		kgo.ProducerOnDataLossDetected(func(topic string, partition int32) {
			a.broke("the producer's sequence was refused", fmt.Sprint(topic, "-", partition))
		}),
	)
	defer producer.Close()
	for n := 0; ctx.Err() == nil; time.Sleep(a.Pace(burst * time.Second / time.Duration(2*rate))) {
		for range burst {
			a.send(producer, []string{history.Log, history.Jobs}[n%2], history.Value(a.name, n))
			n++
		}
	}
	if err := producer.Flush(context.Background()); err != nil {
		a.broke("flushing", err)
	}
	a.Add(history.Event{Op: history.Flushed, Who: a.name})
}

// send counts every failure as unknown, since Kafka's clients do not promise that a failed record is not stored.
func (a *actor) send(producer *kgo.Client, topic, value string) {
	key := fmt.Sprint("k", rand.N(history.Keys))
	headers := []kgo.RecordHeader{{Key: "ballast", Value: make([]byte, rand.N(ballast))}, {Key: "null"}}
	a.Add(history.Event{Op: history.Send, Who: a.name, Topic: topic, Key: key, Value: value})
	record := &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Headers: headers}
	producer.Produce(context.Background(), record, func(r *kgo.Record, err error) {
		if err != nil {
			a.Add(history.Event{Op: history.Unknown, Who: a.name, Topic: topic, Value: value, Text: err.Error()})
			return
		}
		a.Add(history.Event{Op: history.Stored, Who: a.name, Topic: topic, Value: value, Partition: r.Partition, Offset: r.Offset})
	})
}

// consume commits a record only after it has written it down. The run reads the commits off the wire.
func (a *actor) consume(ctx context.Context, group string, options ...kgo.Opt) {
	member := a.newClient(group, append(options,
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(history.Log),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.SessionTimeout(history.SessionTimeout),
		kgo.RebalanceTimeout(history.ProgressTimeout),
		kgo.HeartbeatInterval(history.SessionTimeout/10),
		kgo.BlockRebalanceOnPoll(),
		// Frequent automatic commits would queue up without limit when a broker is slower than their interval.
		kgo.DisableAutoCommit(),
	)...)
	defer member.CloseAllowingRebalance()
	for ; ctx.Err() == nil; time.Sleep(commitPause) {
		// A poll ends even if no record comes, so that a commit that failed is tried again.
		polling, cancel := context.WithTimeout(ctx, time.Second)
		records := a.poll(polling, member)
		cancel()
		time.Sleep(time.Duration(a.stalls[group].Swap(0)) * time.Millisecond)
		for _, r := range records {
			a.note(history.Polled, group, r)
		}
		if err := member.CommitUncommittedOffsets(ctx); err != nil {
			log.Print("committing: ", err)
		}
		member.AllowRebalance()
	}
}

// work settles a job only after it has written it down.
func (a *actor) work(ctx context.Context) {
	worker := a.newClient("share", kgo.ShareGroup(history.QueueGroup), kgo.ConsumeTopics(history.Jobs), kgo.ShareMaxRecords(sharePrefetch))
	defer worker.Close()
	for ctx.Err() == nil {
		for _, r := range a.poll(ctx, worker) {
			time.Sleep(time.Duration(a.stalls[history.QueueGroup].Swap(0)) * time.Millisecond)
			op, outcome := history.Processed, kgo.AckAccept
			switch value := string(r.Value); {
			case strings.HasSuffix(value, history.Rejected):
				op, outcome = history.Failed, kgo.AckReject
			case history.Fails(value, int(r.DeliveryCount())):
				op, outcome = history.Failed, kgo.AckRelease
			}
			a.note(op, history.QueueGroup, r)
			r.Ack(outcome)
		}
	}
}

func (a *actor) read(ctx context.Context) {
	reader := a.newClient("reader",
		kgo.ConsumeTopics(history.Log),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	)
	defer reader.Close()
	for ctx.Err() == nil {
		for _, r := range a.poll(ctx, reader) {
			a.note(history.Read, "", r)
		}
	}
}

// poll fails the run if the client is told that the log has lost records. franz-go recovers from other errors by itself.
func (a *actor) poll(ctx context.Context, client *kgo.Client) []*kgo.Record {
	fetches := client.PollFetches(ctx)
	fetches.EachError(func(topic string, partition int32, err error) {
		_, truncated := errors.AsType[*kgo.ErrDataLoss](err)
		if truncated || errors.Is(err, kerr.OffsetOutOfRange) {
			a.broke(fmt.Sprint("reading ", topic, "-", partition), err)
		} else if ctx.Err() == nil {
			log.Print("polling: ", err)
		}
	})
	return fetches.Records()
}

func (a *actor) note(op history.Op, group string, r *kgo.Record) {
	a.Add(history.Event{
		Op: op, Who: a.name, Member: a.name, Group: group,
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: string(r.Key), Value: string(r.Value),
	})
}

// An actor is a program that uses the Go client under faults, and appends what it does to the history file.
// io.arusmq.programs.Actor is the same program for the Java client.
//
//	actor HISTORY NAME MEMBER SERVERS RATE DELIVERY_TIMEOUT_MS
//
// It sends RATE records a second to each topic, joins the stream group and the queue group with the member id MEMBER,
// and follows the topic "log" with a reader. It takes commands on stdin: "stall MS" delays the handler of each group's
// next record, and "flush" ends the sending. When stdin ends, it closes in good order.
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

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/tests/chaos/history"
)

const (
	ballast = 400 // the most bytes that a header adds to a record
	burst   = 5   // records that are sent at once
)

type actor struct {
	*history.Writer
	name, member string
	client       *arus.Client
	stalls       map[string]*atomic.Int64 // in milliseconds, by group
}

func main() {
	a := &actor{
		Writer: must(history.Open(os.Args[1])), name: os.Args[2], member: os.Args[3],
		client: must(arus.NewClient(arus.Config{Servers: strings.Split(os.Args[4], ",")})),
		stalls: map[string]*atomic.Int64{history.StreamGroup: {}, history.QueueGroup: {}},
	}
	rate, timeout := must(strconv.Atoi(os.Args[5])), must(time.ParseDuration(os.Args[6]+"ms"))

	running, stop := context.WithCancel(context.Background())
	sending, flush := context.WithCancel(running)
	defer flush()
	var parts sync.WaitGroup
	parts.Go(func() { a.produce(sending, rate, timeout) })
	parts.Go(func() { a.consume(running, history.StreamGroup) })
	parts.Go(func() { a.consume(running, history.QueueGroup) })
	parts.Go(func() {
		for n := 1; running.Err() == nil; n++ {
			a.read(running, fmt.Sprint(a.name, "/", n))
		}
	})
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

// open tries until a broker answers, as a program that starts during an outage would.
func open[T any](ctx context.Context, try func() (*T, error)) *T {
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		opened, err := try()
		if err == nil {
			return opened
		}
		log.Print("cannot start: ", err)
	}
	return nil
}

func (a *actor) produce(ctx context.Context, rate int, timeout time.Duration) {
	defer a.Add(history.Event{Op: history.Flushed, Who: a.name})
	config := arus.ProducerConfig{Topic: history.Log, DeliveryTimeout: timeout, Compression: arus.Compression(rand.N(3))}
	producer := open(ctx, func() (*arus.Producer, error) { return a.client.NewProducer(ctx, config) })
	if producer == nil {
		return
	}
	for n := 0; ctx.Err() == nil; time.Sleep(a.Pace(burst * time.Second / time.Duration(2*rate))) {
		for range burst {
			a.send(ctx, producer, []string{history.Log, history.Jobs}[n%2], history.Value(a.name, n))
			n++
		}
	}
	if err := producer.Close(context.Background()); err != nil {
		a.broke("closing the producer", err)
	}
}

func (a *actor) send(ctx context.Context, producer *arus.Producer, topic, value string) {
	key := fmt.Sprint("k", rand.N(history.Keys))
	done := func(r arus.Receipt, err error) {
		e := history.Event{Op: history.Refused, Who: a.name, Topic: topic, Value: value}
		if err == nil {
			e.Op, e.Partition, e.Offset = history.Stored, r.Partition, r.Offset
		} else if e.Text = err.Error(); errors.Is(err, arus.ErrOutcomeUnknown) {
			e.Op = history.Unknown
		}
		a.Add(e)
	}
	a.Add(history.Event{Op: history.Send, Who: a.name, Topic: topic, Key: key, Value: value})
	headers := []arus.Header{{Name: "ballast", Value: make([]byte, rand.N(ballast))}}
	if err := producer.Send(ctx, &arus.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Headers: headers}, done); err != nil {
		done(arus.Receipt{}, err)
	}
}

func (a *actor) consume(ctx context.Context, group string) {
	config := arus.ConsumerConfig{
		Group: group, MemberID: a.member, Concurrency: 8, BufferBytes: 512 << 10,
		SessionTimeout: history.SessionTimeout, ProgressTimeout: history.ProgressTimeout,
		OnGap: func(gap arus.Gap) { a.broke("a gap", gap) },
	}
	handle := func(_ context.Context, r *arus.Record) error {
		time.Sleep(time.Duration(a.stalls[group].Swap(0)) * time.Millisecond)
		if !history.Fails(string(r.Value), r.Attempt) {
			a.note(history.Processed, a.name, group, r)
			return nil
		}
		a.note(history.Failed, a.name, group, r)
		if strings.HasSuffix(string(r.Value), history.Rejected) {
			return arus.Reject(errors.New("rejected"))
		}
		return errors.New("failed")
	}
	consumer := open(ctx, func() (*arus.Consumer, error) { return a.client.NewConsumer(ctx, config, handle) })
	if consumer == nil {
		return
	}
	select {
	case <-consumer.Done():
		a.broke("the member of "+group, consumer.Err())
	case <-ctx.Done():
		closing, cancel := context.WithTimeout(context.Background(), history.SessionTimeout)
		defer cancel()
		if err := consumer.Close(closing); err != nil { // In an outage, its last commits may go unconfirmed.
			log.Print("closing: ", err)
		}
	}
}

// read follows the topic "log" with one reader. It returns when ctx ends, or when the reader fails, as it does if a
// partition is damaged.
func (a *actor) read(ctx context.Context, name string) {
	config := arus.ReaderConfig{Topics: []string{history.Log}, From: arus.Latest(), OnGap: func(gap arus.Gap) { a.broke("a gap", gap) }}
	reader := open(ctx, func() (*arus.Reader, error) { return a.client.NewReader(ctx, config) })
	if reader == nil {
		return
	}
	defer reader.Close()
	for r, err := range reader.All(ctx) {
		switch {
		case err == nil:
			a.note(history.Read, name, "", r)
		case errors.Is(err, arus.ErrStorageFailed):
			log.Print("reading: ", err)
		case ctx.Err() == nil:
			a.broke("the reader", err)
		}
	}
}

func (a *actor) note(op history.Op, who, group string, r *arus.Record) {
	a.Add(history.Event{
		Op: op, Who: who, Member: a.member, Group: group,
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: string(r.Key), Value: string(r.Value),
	})
}

// The conformance driver of the Go client. ../README.md describes what it does.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	arus "github.com/arusmq/arus/clients/go"
)

type command struct {
	Op                                            string
	ID                                            int
	Server, Topic, Compression, Group, Member, To string
	SessionTimeoutMs                              int `json:"session_timeout_ms"`
	TimeoutMs                                     int `json:"timeout_ms"`
	Mode                                          string
	Concurrency, Prefetch, Count                  int
	Hang, Mandatory, Reply                        bool
	Records                                       []record
	Filters                                       []filter
}

type filter struct {
	Key       []byte
	Route     string
	Headers   []arus.HeaderMatch
	AnyHeader bool `json:"any_header"`
}

type record struct {
	Key            []byte   `json:"key"`
	Value          []byte   `json:"value"`
	Headers        []header `json:"headers"`
	Route          string   `json:"route"`
	ProducerTimeMs *int64   `json:"producer_time_ms"`
}

type header struct {
	Name  string `json:"name"`
	Value []byte `json:"value"`
}

type object = map[string]any

var (
	ctx       = context.Background()
	producers = map[int]*arus.Producer{}
	closers   = map[int]func(context.Context) error{}
	gates     = map[int]func(){} // each opens a member's
	output    sync.Mutex
)

func emit(id int, event string, fields object) {
	fields["id"], fields["event"] = id, event
	output.Lock()
	err := json.NewEncoder(os.Stdout).Encode(fields)
	output.Unlock()
	if err != nil {
		log.Fatal(err)
	}
}

func describe(err error) object {
	fields := object{"error": "", "message": err.Error(), "unknown": errors.Is(err, arus.ErrOutcomeUnknown)}
	if e, ok := errors.AsType[*arus.Error](err); ok {
		fields["error"] = e.Reason
	}
	return fields
}

func main() {
	emit(0, "ready", object{})
	for in := json.NewDecoder(os.Stdin); ; {
		var c command
		if err := in.Decode(&c); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if err := run(c); err != nil {
			emit(c.ID, "failed", describe(err))
		}
	}
}

func run(c command) error {
	switch c.Op {
	case "send":
		send(c)
		return nil
	case "open":
		gates[c.ID]()
		return nil
	case "close":
		go finish(c.ID, closers[c.ID]) // It may wait for a gate that a later command opens.
		return nil
	}
	client, err := arus.NewClient(arus.Config{Servers: []string{c.Server}})
	if err != nil {
		return err
	}
	open := map[string]func(*arus.Client, command) error{"produce": produce, "read": read, "copy": copyRecords, "join": join, "request": request}
	return open[c.Op](client, c)
}

func finish(id int, closer func(context.Context) error) {
	if err := closer(ctx); err != nil {
		emit(id, "failed", describe(err))
	}
	emit(id, "closed", object{})
}

func produce(client *arus.Client, c command) error {
	compression := map[string]arus.Compression{"zstd": arus.CompressionZstd, "lz4": arus.CompressionLZ4}[c.Compression]
	p, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: c.Topic, Compression: compression, Mandatory: c.Mandatory})
	if err == nil {
		producers[c.ID], closers[c.ID] = p, p.Close
		emit(c.ID, "opened", object{})
	}
	return err
}

func (r record) outgoing() *arus.Record {
	out := &arus.Record{Key: r.Key, Value: r.Value, Route: r.Route}
	if r.ProducerTimeMs != nil {
		out.ProducerTime = time.UnixMilli(*r.ProducerTimeMs)
	}
	for _, h := range r.Headers {
		out.Headers = append(out.Headers, arus.Header{Name: h.Name, Value: h.Value, Null: h.Value == nil})
	}
	return out
}

func request(client *arus.Client, c command) error {
	results := make([]object, len(c.Records))
	var pending sync.WaitGroup
	for i, r := range c.Records {
		pending.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, time.Duration(c.TimeoutMs)*time.Millisecond)
			defer cancel()
			out := r.outgoing()
			out.Topic = c.Topic
			if reply, err := client.Request(ctx, out); err != nil {
				results[i] = describe(err)
			} else {
				results[i] = object{"record": incoming(reply)}
			}
		})
	}
	go func() {
		pending.Wait()
		emit(c.ID, "replied", object{"results": results})
	}()
	return nil
}

// replying returns a handler that calls handle, and then replies.
func replying(handle arus.Handler) arus.ReplyHandler {
	return func(ctx context.Context, r *arus.Record) (*arus.Record, error) {
		err := handle(ctx, r)
		reply := &arus.Record{Value: r.Value}
		reply.Headers = slices.DeleteFunc(r.Headers, func(h arus.Header) bool { return strings.HasPrefix(h.Name, "arus-") })
		if string(r.Value) == "large" {
			reply.Value = make([]byte, 2048)
		}
		return reply, err
	}
}

func send(c command) {
	results := make([]object, len(c.Records))
	var pending sync.WaitGroup
	pending.Add(len(results))
	for i, r := range c.Records {
		done := func(receipt arus.Receipt, err error) {
			if results[i] = (object{"partition": receipt.Partition, "offset": receipt.Offset}); err != nil {
				results[i] = describe(err)
			}
			pending.Done()
		}
		if err := producers[c.ID].Send(ctx, r.outgoing(), done); err != nil {
			done(arus.Receipt{}, err)
		}
	}
	go func() {
		pending.Wait()
		emit(c.ID, "sent", object{"results": results})
	}()
}

func incoming(r *arus.Record) record {
	in := record{Key: r.Key, Value: r.Value, Route: r.Route}
	if !r.ProducerTime.IsZero() {
		in.ProducerTimeMs = new(r.ProducerTime.UnixMilli())
	}
	for _, h := range r.Headers {
		reported := header{Name: h.Name}
		if !h.Null {
			reported.Value = append([]byte{}, h.Value...)
		}
		in.Headers = append(in.Headers, reported)
	}
	return in
}

func report(id int, r *arus.Record) {
	emit(id, "record", object{"record": incoming(r), "topic": r.Topic, "partition": r.Partition, "offset": r.Offset, "attempt": r.Attempt})
}

func read(client *arus.Client, c command) error {
	config := arus.ReaderConfig{Topics: []string{c.Topic}}
	for _, f := range c.Filters {
		config.Filters = append(config.Filters, arus.Filter(f))
	}
	reader, err := client.NewReader(ctx, config)
	if err != nil {
		return err
	}
	closers[c.ID] = func(context.Context) error { return reader.Close() }
	go func() {
		for r, err := range reader.All(ctx) {
			if err == nil {
				report(c.ID, r)
			} else if !errors.Is(err, arus.ErrClosed) {
				emit(c.ID, "failed", describe(err))
			}
		}
	}()
	return nil
}

func copyRecords(client *arus.Client, c command) error {
	reader, err := client.NewReader(ctx, arus.ReaderConfig{Topics: []string{c.Topic}})
	if err != nil {
		return err
	}
	defer reader.Close()
	p, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: c.To})
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	for range c.Count {
		r, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		if _, err := p.SendSync(ctx, &arus.Record{Key: r.Key, Value: r.Value, Headers: r.Headers}); err != nil {
			return err
		}
	}
	emit(c.ID, "copied", object{})
	return nil
}

func join(client *arus.Client, c command) error {
	opened := make(chan struct{})
	gates[c.ID] = sync.OnceFunc(func() { close(opened) })
	config := arus.ConsumerConfig{
		Group: c.Group, Topics: []string{c.Topic}, MemberID: c.Member, SessionTimeout: time.Duration(c.SessionTimeoutMs) * time.Millisecond,
		Mode: map[string]arus.Mode{"queue": arus.Queue}[c.Mode], Concurrency: c.Concurrency, Prefetch: c.Prefetch,
	}
	handle := func(_ context.Context, r *arus.Record) error {
		report(c.ID, r)
		if c.Hang && string(r.Value) == "hang" {
			select {}
		}
		if string(r.Value) == "gate" {
			<-opened
		}
		if string(r.Value) == "poison" {
			return errors.New("poisoned")
		}
		return nil
	}
	var consumer *arus.Consumer
	var err error
	if c.Reply {
		consumer, err = client.NewReplyingConsumer(ctx, config, replying(handle))
	} else {
		consumer, err = client.NewConsumer(ctx, config, handle)
	}
	if err != nil {
		return err
	}
	closers[c.ID] = consumer.Close
	go func() {
		if <-consumer.Done(); consumer.Err() != nil {
			emit(c.ID, "failed", describe(consumer.Err()))
		}
	}()
	return nil
}

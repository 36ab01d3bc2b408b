package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

// natsRun is how many consecutive records go to one stream. natsFlow is how many records share an acknowledgement.
const (
	natsRun  = 2048
	natsFlow = 1000
)

// A natsBroker has a JetStream stream on disk for each partition, which is how the NATS docs advise scaling writes.
type natsBroker struct{ servers Servers }

// NATS starts one server. syncInterval is how often it calls fsync: a duration such as the default of "2m", or
// "always".
func NATS(syncInterval string) Start {
	return func(ctx context.Context, dir string) (Broker, error) {
		addrs, err := freeAddrs(1)
		if err != nil {
			return nil, err
		}
		servers, err := launchAll(ctx, dir, addrs, func(_ int, dir string) (*exec.Cmd, error) {
			file := filepath.Join(dir, "server.conf")
			settings := fmt.Appendf(nil, "listen: %q\njetstream {store_dir: %q, sync_interval: %q}\n", addrs[0], dir, syncInterval)
			return exec.Command("bin/nats-server", "--config", file), os.WriteFile(file, settings, 0o644)
		})
		return natsBroker{servers}, err
	}
}

func (b natsBroker) Servers() Servers { return b.servers }

func (b natsBroker) connect() (jetstream.JetStream, error) {
	conn, err := nats.Connect(b.servers[0].Addr)
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

// streams returns the names of a topic's streams, which are their subjects too.
func streams(t Topic) (names []string) {
	for i := range t.Partitions {
		names = append(names, fmt.Sprint(t.Name, "-", i))
	}
	return names
}

func (b natsBroker) eachStream(t Topic, do func(js jetstream.JetStream, name string) error) error {
	js, err := b.connect()
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	for _, name := range streams(t) {
		err = errors.Join(err, do(js, name))
	}
	return err
}

func (b natsBroker) Create(ctx context.Context, t Topic) error {
	return b.eachStream(t, func(js jetstream.JetStream, name string) error {
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage, AllowBatchPublish: true})
		return err
	})
}

func (b natsBroker) Delete(ctx context.Context, t Topic) error {
	return b.eachStream(t, func(js jetstream.JetStream, name string) error { return js.DeleteStream(ctx, name) })
}

func (b natsBroker) Producer(_ context.Context, t Topic, eager bool) (Producer, error) {
	js, err := b.connect()
	if err != nil {
		return nil, err
	}
	p := &natsProducer{js: js, streams: streams(t)}
	if eager {
		return p, nil
	}
	for range p.streams {
		batch, err := jetstreamext.NewFastPublisher(js, jetstreamext.FastPublishFlowControl{Flow: natsFlow, MaxOutstandingAcks: 3})
		if err != nil {
			return nil, err
		}
		p.batches = append(p.batches, batch)
	}
	return p, nil
}

// A natsProducer that is eager waits for each record's acknowledgement. Otherwise it uses fast-ingest batches, which do
// not acknowledge single records.
type natsProducer struct {
	js      jetstream.JetStream
	streams []string
	batches []jetstreamext.FastPublisher
	sent    int
}

func (p *natsProducer) Send(ctx context.Context, _, value []byte, done func(error)) (err error) {
	defer func() { p.sent++ }()
	if p.batches != nil {
		i := p.sent / natsRun % len(p.streams)
		_, err = p.batches[i].Add(p.streams[i], value)
	} else if _, err = p.js.Publish(ctx, p.streams[p.sent%len(p.streams)], value); err == nil {
		done(nil)
	}
	return err
}

func (p *natsProducer) Flush(ctx context.Context) error {
	for _, batch := range p.batches[:min(len(p.batches), (p.sent+natsRun-1)/natsRun)] {
		if _, err := batch.Close(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *natsProducer) Close(context.Context) error {
	p.js.Conn().Close()
	return nil
}

// Consume is used only to check that every record was stored. The comparison does not report its speed.
func (b natsBroker) Consume(ctx context.Context, t Topic, handle Handler) (func() error, error) {
	js, err := b.connect()
	if err != nil {
		return nil, err
	}
	for i, name := range streams(t) {
		consumer, err := js.CreateConsumer(ctx, name, jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy})
		if err == nil {
			_, err = consumer.Consume(func(m jetstream.Msg) { handle(int32(i), m.Data()) }, jetstream.PullMaxMessages(natsRun))
		}
		if err != nil {
			return nil, err
		}
	}
	return js.Conn().Drain, nil
}

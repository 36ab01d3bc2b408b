package broker

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/load"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// queueHandlers is how many records a queue's consumer works on at once.
const queueHandlers = 32

type arusBroker struct {
	servers Servers
	client  *arus.Client
}

// Arus starts n brokers. The brokers and their clients use the default settings.
func Arus(n int) Start {
	return func(ctx context.Context, dir string) (Broker, error) {
		addrs, err := freeAddrs(2 * n)
		if err != nil {
			return nil, err
		}
		var peers []string
		for i, addr := range addrs[n:] {
			peers = append(peers, fmt.Sprint(i+1, "=", addr))
		}
		b := new(arusBroker)
		if b.client, err = arus.NewClient(arus.Config{Servers: addrs[:n]}); err != nil {
			return nil, err
		}
		b.servers, err = launchAll(ctx, dir, addrs[:n], func(i int, dir string) (*exec.Cmd, error) {
			cmd := exec.Command("bin/arus", "serve", "--pprof", "--data-dir", filepath.Join(dir, "data"), "--listen", addrs[i])
			if n > 1 {
				cmd.Args = append(cmd.Args, "--node-id", fmt.Sprint(i+1), "--peers", strings.Join(peers, ","))
			}
			return cmd, nil
		})
		return b, err
	}
}

func (b *arusBroker) Servers() Servers { return b.servers }

func (b *arusBroker) Create(ctx context.Context, t Topic) error {
	config := &arusv1.TopicConfig{Partitions: new(int32(t.Partitions)), Replicas: new(int32(len(b.servers)))}
	if t.Table {
		config.SegmentBytes = new(int64(arusTableSegmentBytes))
	}
	return b.servers.until(ctx, func() error {
		_, err := b.client.Admin().CreateTopic(ctx, t.Name, config)
		return err
	})
}

func (b *arusBroker) Delete(ctx context.Context, t Topic) error {
	err := b.client.Admin().DeleteGroup(ctx, t.Name)
	if errors.Is(err, arus.ErrGroupNotFound) { // The topic was not read.
		err = nil
	}
	return errors.Join(err, b.client.Admin().DeleteTopic(ctx, t.Name))
}

func (b *arusBroker) Producer(ctx context.Context, t Topic, _ bool) (Producer, error) {
	p, err := b.client.NewProducer(ctx, arus.ProducerConfig{Topic: t.Name})
	return load.Arus{Producer: p}, err
}

func (b *arusBroker) Consume(ctx context.Context, t Topic, handle Handler) (func() error, error) {
	config := arus.ConsumerConfig{Group: t.Name, Topics: []string{t.Name}}
	if t.Queue {
		config.Mode, config.Concurrency = arus.Queue, queueHandlers
	}
	c, err := b.client.NewConsumer(ctx, config, func(_ context.Context, r *arus.Record) error {
		handle(r.Partition, r.Value)
		return nil
	})
	return func() error { return c.Close(ctx) }, err
}

package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/load"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
)

// benchHandlers is how many records a queue's consumer works on at once.
const benchHandlers = 32

type benchFlags struct {
	size, producers, keys, rate *flagval.Value[int]
	partitions, replicas        *flagval.Value[int32]
	duration                    *flagval.Value[time.Duration]
	consume, mode               *flagval.Value[string]
	wait                        bool
}

func (a *app) benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure a broker's throughput and latency",
		Long: `Send random records to a new topic, count them back through a group, and print
the rates and the latencies. The topic and the group are named bench-*, and are
deleted at the end. Ctrl-C ends the sending early.

At full speed, latency is mostly the wait in the producer's buffer. To measure
the broker's, give --rate or --wait.`,
		Example: `  arus bench
  arus bench --size 100 --consume after
  arus bench --rate 20000
  arus bench --producers 64 --wait`,
		Args: arguments(),
	}
	f := &benchFlags{
		size:       flagval.New("SIZE", "1KiB", parseBenchSize),
		producers:  flagval.New("N", "1", flagval.Between(1, 1000)),
		keys:       flagval.New("N", "0", flagval.Between(0, 1_000_000)),
		rate:       flagval.New("N", "0", flagval.Between(0, 100_000_000)),
		partitions: flagval.New("N", "16", flagval.AtLeast[int32](1)),
		replicas:   flagval.New("N", "", flagval.AtLeast[int32](1)),
		duration:   flagval.New("DURATION", "10s", flagval.PositiveDuration),
	}
	flags := cmd.Flags()
	flags.Var(f.size, "size", "the size of each value")
	flags.Var(f.duration, "duration", "how long to send; the records stay on disk until the end")
	flags.Var(f.rate, "rate", "records a second, over all producers; 0 is full speed")
	flags.Var(f.producers, "producers", "how many send at once, each on its own connection")
	flags.BoolVar(&f.wait, "wait", false, "each producer waits for an acknowledgement before it sends again")
	flags.Var(f.keys, "keys", "how many different keys; 0 is none")
	flags.Var(f.partitions, "partitions", "of the topic")
	flags.Var(f.replicas, "replicas", "of each partition, if not 3 or the number of brokers")
	f.consume = choiceFlag(cmd, flags, "consume", "along", "read while sending, or after it, or not at all", "along", "after", "never")
	f.mode = choiceFlag(cmd, flags, "mode", "stream", "the mode of the group", "stream", "queue")
	cmd.RunE = a.withClient(func(ctx context.Context, client *arus.Client, _ []string) error { return a.bench(ctx, client, f) })
	return cmd
}

func parseBenchSize(s string) (int, error) {
	size, err := flagval.Size[int64](s)
	if err == nil && (size < load.MinSize || size > batch.MaxRecordBytes/2) {
		return 0, fmt.Errorf("use from %d bytes to 8MiB", load.MinSize)
	}
	return int(size), err
}

// A benchmark is one run of the command. Its topic and its group have the same name.
type benchmark struct {
	*benchFlags
	*load.Run
	client *arus.Client
	name   string

	producing, consuming time.Duration
}

func (a *app) bench(ctx context.Context, client *arus.Client, f *benchFlags) (err error) {
	stop, abort, release := interrupts(ctx)
	defer release()
	plan := load.Plan{Size: f.size.Get(), Keys: f.keys.Get(), Duration: f.duration.Get(), Rate: f.rate.Get(), Wait: f.wait}
	b := &benchmark{benchFlags: f, Run: load.New(plan), client: client, name: "bench-" + strings.ToLower(rand.Text()[:8])}

	created := a.working("Creating topic " + b.name)
	_, err = client.Admin().CreateTopic(abort, b.name, &arusv1.TopicConfig{
		Partitions: new(f.partitions.Get()), Replicas: f.replicas.Given(),
		MaxRecordBytes: new(int32(max(2*plan.Size, batch.DefaultMaxRecordBytes))),
	})
	created()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.cleanUp(ctx)) }()

	endProgress := a.console.LongProgress(b.progress())
	err = b.measure(abort, stop.Done())
	endProgress()
	if err != nil {
		return cmp.Or(context.Cause(abort), err)
	}
	return a.printBenchmark(b)
}

func (b *benchmark) measure(ctx context.Context, stop <-chan struct{}) error {
	produce := func() error { return b.produce(ctx, stop) }
	switch b.consume.Get() {
	case "never":
		return produce()
	case "along":
		return b.consumeDuring(ctx, produce)
	}
	if err := produce(); err != nil {
		return err
	}
	return b.consumeDuring(ctx, func() error { return nil })
}

func (b *benchmark) produce(ctx context.Context, stop <-chan struct{}) (err error) {
	const allBuffers, leastBuffer = 32 << 20, 256 << 10
	config := arus.ProducerConfig{Topic: b.name, BufferBytes: max(allBuffers/b.producers.Get(), leastBuffer)}
	producers := make([]load.Producer, b.producers.Get())
	for i := range producers {
		p, err := b.client.NewProducer(ctx, config)
		if err != nil {
			return err
		}
		defer p.Close(ctx)
		producers[i] = load.Arus{Producer: p}
	}
	b.producing, err = b.Produce(ctx, stop, producers...)
	return err
}

// consumeDuring runs a group until work has returned and every record is back and committed.
func (b *benchmark) consumeDuring(ctx context.Context, work func() error) error {
	config := arus.ConsumerConfig{Group: b.name, Topics: []string{b.name}}
	if b.mode.Get() == "queue" {
		config.Mode, config.Concurrency = arus.Queue, benchHandlers
	}
	began := time.Now()
	consumer, err := b.client.NewConsumer(ctx, config, func(_ context.Context, r *arus.Record) error {
		b.Receive(r.Partition, r.Value)
		return nil
	})
	if err != nil {
		return err
	}
	if err = work(); err == nil {
		err = b.AwaitAll(ctx)
	}
	closeErr := consumer.Close(ctx)
	b.consuming = time.Since(began)
	return cmp.Or(closeErr, err, b.Verify())
}

func (b *benchmark) cleanUp(ctx context.Context) error {
	var err error
	if b.consume.Get() != "never" {
		if err = b.client.Admin().DeleteGroup(ctx, b.name); errors.Is(err, arus.ErrGroupNotFound) {
			err = nil
		}
	}
	if err = cmp.Or(b.client.Admin().DeleteTopic(ctx, b.name), err); err != nil {
		return fmt.Errorf("the topic or the group %s is left to delete: %w", b.name, err)
	}
	return nil
}

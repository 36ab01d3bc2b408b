package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// kafkaJVM is the JVM options that Kafka's own start script uses.
var kafkaJVM = []string{
	"-Xms1G", "-Xmx1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
}

// cleanerLogging has Kafka print when a compaction begins and ends.
var cleanerLogging = []string{
	"-Dorg.slf4j.simpleLogger.log.org.apache.kafka.storage.internals.log.Cleaner=info",
	"-Dorg.slf4j.simpleLogger.log.org.apache.kafka.storage.internals.log.LogCleaner$CleanerThread=info",
}

// kafkaSettings is the template of server.properties. It lets the kernel size the socket buffers, which makes them
// larger than Kafka's default of 100 KiB. A share group may have twice the default of records in flight, so that its consumers
// never wait for that limit. The last five settings only spare the benchmark some waiting.
const kafkaSettings = `process.roles=broker,controller
node.id=%d
listeners=PLAINTEXT://%s,CONTROLLER://%s
controller.listener.names=CONTROLLER
controller.quorum.voters=%s
log.dirs=%s
offsets.topic.replication.factor=%[6]d
transaction.state.log.replication.factor=%[6]d
min.insync.replicas=%[7]d
transaction.state.log.min.isr=%[7]d
share.coordinator.state.topic.replication.factor=%[6]d
share.coordinator.state.topic.min.isr=%[7]d
group.share.partition.max.record.locks=4000
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
replica.socket.receive.buffer.bytes=-1
group.initial.rebalance.delay.ms=0
group.share.assignment.interval.ms=0
log.segment.delete.delay.ms=0
log.initial.task.delay.ms=0
log.cleaner.backoff.ms=500
`

type kafkaBroker struct{ servers Servers }

// Kafka starts n brokers in KRaft mode, each of them a controller too.
func Kafka(n int) Start {
	return func(ctx context.Context, dir string) (Broker, error) {
		addrs, err := freeAddrs(2 * n)
		if err != nil {
			return nil, err
		}
		var voters []string
		for i, addr := range addrs[n:] {
			voters = append(voters, fmt.Sprint(i+1, "@", addr))
		}
		servers, err := launchAll(ctx, dir, addrs[:n], func(i int, dir string) (*exec.Cmd, error) {
			file := filepath.Join(dir, "server.properties")
			settings := fmt.Appendf(nil, kafkaSettings, i+1, addrs[i], addrs[n+i], strings.Join(voters, ","), filepath.Join(dir, "data"), n, n/2+1)
			if err := os.WriteFile(file, settings, 0o644); err != nil {
				return nil, err
			}
			format := Java("kafka.tools.StorageTool", "format", "--config", file, "--cluster-id", "QXJ1cyBiZW5jaG1hcmsuLg")
			if output, err := format.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("format Kafka's folder: %w\n%s", err, output)
			}
			return Java(slices.Concat(kafkaJVM, cleanerLogging, []string{"kafka.Kafka", file})...), nil
		})
		return kafkaBroker{servers}, err
	}
}

// AsKafka returns brokers that are used only through Kafka's protocol, by the same client code as Kafka is.
func AsKafka(start Start) Start {
	return func(ctx context.Context, dir string) (Broker, error) {
		b, err := start(ctx, dir)
		if err != nil {
			return nil, err
		}
		return kafkaBroker{b.Servers()}, nil
	}
}

// Java returns a java command. Its class path has Kafka, the Java clients of Arus and Kafka, and the benchmark's
// driver.
func Java(args ...string) *exec.Cmd {
	const classes = "bench/java/target/classes:bench/java/target/dependency/*"
	return exec.Command("java", append([]string{"-cp", classes, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}, args...)...)
}

func (b kafkaBroker) Servers() Servers { return b.servers }

func (b kafkaBroker) client(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(b.servers.addrs()...))...)
}

func (b kafkaBroker) withAdmin(do func(*kadm.Client) error) error {
	client, err := b.client()
	if err != nil {
		return err
	}
	defer client.Close()
	return do(kadm.NewClient(client))
}

// Create returns once every partition answers, so that no run has to wait for a partition.
func (b kafkaBroker) Create(ctx context.Context, t Topic) error {
	config := map[string]*string{}
	if t.Flush {
		config["flush.messages"] = new("1")
	}
	if t.Table {
		config["segment.ms"] = new(fmt.Sprint(kafkaTableSegmentAge.Milliseconds()))
	}
	err := b.servers.until(ctx, func() error {
		return b.withAdmin(func(admin *kadm.Client) error {
			_, err := admin.CreateTopic(ctx, int32(t.Partitions), int16(len(b.servers)), config, t.Name)
			return err
		})
	})
	if err != nil {
		return err
	}
	return b.servers.until(ctx, func() error {
		return b.withAdmin(func(admin *kadm.Client) error {
			ends, err := admin.ListEndOffsets(ctx, t.Name)
			if err == nil && len(ends[t.Name]) != t.Partitions {
				return errors.New("some partitions do not answer")
			}
			return cmp.Or(err, ends.Error())
		})
	})
}

func (b kafkaBroker) Delete(ctx context.Context, t Topic) error {
	return b.withAdmin(func(admin *kadm.Client) error {
		_, err := admin.DeleteTopic(ctx, t.Name)
		return err
	})
}

type kafkaProducer struct {
	*kgo.Client
	failure atomic.Pointer[error]
	note    func(*kgo.Record, error)
}

// Producer has franz-go's defaults of idempotence, acks from all replicas, batches of 1 MB and a linger of 10 ms.
func (b kafkaBroker) Producer(ctx context.Context, t Topic, eager bool) (Producer, error) {
	if eager {
		return b.producer(ctx, t, kgo.ProducerLinger(0))
	}
	return b.producer(ctx, t)
}

func (b kafkaBroker) producer(ctx context.Context, t Topic, options ...kgo.Opt) (*kafkaProducer, error) {
	client, err := b.client(append(options,
		kgo.DefaultProduceTopic(t.Name), kgo.ProducerBatchCompression(t.Codec),
		kgo.MaxBufferedBytes(bufferBytes), kgo.MaxBufferedRecords(bufferBytes),
	)...)
	if err != nil {
		return nil, err
	}
	p := &kafkaProducer{Client: client}
	p.note = func(_ *kgo.Record, err error) {
		if err != nil {
			p.failure.CompareAndSwap(nil, new(err))
		}
	}
	return p, b.servers.until(ctx, func() error {
		_, _, err := client.ProducerID(ctx)
		return err
	})
}

func (p *kafkaProducer) Send(ctx context.Context, key, value []byte, done func(error)) error {
	promise := p.note
	if done != nil {
		promise = func(_ *kgo.Record, err error) { done(err) }
	}
	p.Produce(ctx, &kgo.Record{Key: key, Value: value}, promise)
	return nil
}

func (p *kafkaProducer) Flush(ctx context.Context) error {
	err := p.Client.Flush(ctx)
	return cmp.Or(err, *cmp.Or(p.failure.Load(), new(error)))
}

func (p *kafkaProducer) Close(context.Context) error {
	p.Client.Close()
	return nil
}

// Consume commits every 5 s, which is franz-go's default, and again at the end.
func (b kafkaBroker) Consume(ctx context.Context, t Topic, handle Handler) (func() error, error) {
	if t.Queue {
		return b.consumeShared(ctx, t, handle)
	}
	client, err := b.client(kgo.ConsumerGroup(t.Name), kgo.ConsumeTopics(t.Name))
	if err != nil {
		return nil, err
	}
	polling, stopPolling := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		for {
			fetches := client.PollFetches(polling)
			fetches.EachRecord(func(r *kgo.Record) { handle(r.Partition, r.Value) })
			if err := fetches.Err(); err != nil {
				ended <- err
				return
			}
		}
	}()
	return func() error {
		defer func() { go client.Close() }() // Leaving the group waits for a pending fetch, which should not be timed.
		stopPolling()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			return err
		}
		return client.CommitUncommittedOffsets(ctx)
	}, nil
}

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/arusmq/arus/tests/chaos/history"
)

// A kafkaFlow is one of the two ways in which Kafka's protocol runs a transaction.
type kafkaFlow string

const (
	// oldFlow adds each partition with a request of its own, and keeps one epoch for all of a producer's transactions.
	oldFlow kafkaFlow = "old"
	// kip890Flow adds a partition with its first batch, and has a new epoch for each transaction.
	kip890Flow kafkaFlow = "kip-890"
)

var kafkaFlows = []kafkaFlow{oldFlow, kip890Flow}

// kafkaOptions returns the options of a client with short timeouts, so that it gives up and retries within one fault.
func (w *transactional) kafkaOptions(name string, more ...kgo.Opt) []kgo.Opt {
	var servers []string
	for _, i := range rand.Perm(w.size) {
		servers = append(servers, w.brokers[i].front.Addr())
	}
	prefix := func() string { return time.Now().Format("15:04:05.000 ") + name + " " }
	return append(more,
		kgo.SeedBrokers(servers...),
		kgo.ClientID(name),
		kgo.WithLogger(kgo.BasicLogger(w.clientLog, kgo.LogLevelInfo, prefix)),
		kgo.RequestTimeoutOverhead(2*time.Second),
		kgo.ProduceRequestTimeout(time.Second),
		kgo.ProducerLinger(0),
		kgo.FetchMaxWait(time.Second),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.MetadataMinAge(200*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100*time.Millisecond + rand.N(100*time.Millisecond) }),
	)
}

// A flowWatch follows the requests of a transactional client.
type flowWatch struct {
	*run
	flow kafkaFlow
	// unanswered is set once a transaction's offsets have got no answer, and so may still be on their way.
	unanswered atomic.Bool
}

func (f *flowWatch) options(name string) []kgo.Opt {
	options := []kgo.Opt{kgo.TransactionalID(name), kgo.TransactionTimeout(transactionTimeout), kgo.WithHooks(f)}
	if f.flow == oldFlow {
		options = append(options, kgo.MaxVersions(kversion.V3_9_0()))
	}
	return options
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (f *flowWatch) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, request kgo.BrokerE2E) {
	if f.flow == kip890Flow && kmsg.Key(key) == kmsg.AddPartitionsToTxn { // franz-go falls back to the old flow without an error.
		f.broke("a client of KIP-890", "it uses the old flow")
	}
	if kmsg.Key(key) == kmsg.TxnOffsetCommit && request.Err() != nil {
		f.unanswered.Store(true)
	}
}

// mayBegin fails if a member's client must be replaced. The old flow's offsets do not say which transaction they are for, so
// only a new epoch keeps late ones out of the next.
func (f *flowWatch) mayBegin() error {
	return unless(f.flow != oldFlow || !f.unanswered.Load(), "the offsets of the last transaction may still be on their way")
}

// A kafkaClient is a transactional producer of franz-go.
type kafkaClient struct {
	*kgo.Client
	id uint64 // of the transaction that it has begun
}

func (w *transactional) kafkaProducer(flow kafkaFlow) *namedProducer {
	name := fmt.Sprint("kafka-", flow, "-producer")
	return &namedProducer{transactional: w, name: name, connect: func(ctx context.Context) (transactionalClient, []uint64, error) {
		watch := &flowWatch{run: w.run, flow: flow}
		client, err := kgo.NewClient(w.kafkaOptions(name, append(watch.options(name), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)...)
		if err != nil {
			return nil, nil, err
		}
		if _, _, err := client.ProducerID(ctx); err != nil {
			client.Close()
			return nil, nil, err
		}
		return &kafkaClient{Client: client}, nil, nil
	}}
}

func (c *kafkaClient) send(ctx context.Context, t *transaction, records []*history.Event) error {
	// franz-go waits without limit for the outcome of a batch that it has sent.
	defer context.AfterFunc(ctx, c.close)()
	if c.id != t.id {
		if err := c.BeginTransaction(); err != nil {
			return err
		}
		c.id = t.id
	}
	var batch []*kgo.Record
	for _, e := range records {
		batch = append(batch, &kgo.Record{Topic: e.Topic, Partition: e.Partition, Value: []byte(e.Value)})
	}
	err := c.ProduceSync(ctx, batch...).FirstErr()
	for i, record := range batch {
		records[i].Offset = record.Offset
	}
	return err
}

// commit counts every failure as in doubt, since franz-go may have repeated a request whose first try committed.
func (c *kafkaClient) commit(ctx context.Context, _ *transaction) outcome {
	if err := c.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return outcome{history.InDoubt, err}
	}
	return outcome{history.DidCommit, nil}
}

func (c *kafkaClient) abort(ctx context.Context) outcome {
	if err := errors.Join(c.EndTransaction(ctx, kgo.TryAbort), ctx.Err()); err != nil {
		return outcome{history.InDoubt, err}
	}
	return outcome{history.DidAbort, nil}
}

func (c *kafkaClient) close() { c.Close() }

// readWithKafka is a read_committed reader with no group.
func (w *transactional) readWithKafka(f *trackedReader) {
	reader, err := kgo.NewClient(w.kafkaOptions(f.name, kgo.ConsumeTopics(transactionalTopics...))...)
	if err != nil {
		w.broke(f.name, err)
		return
	}
	defer reader.Close()
	for w.ctx.Err() == nil {
		for _, r := range w.recordsOf(f.name, reader.PollFetches(w.ctx)) {
			f.got(topicPartition{r.Topic, r.Partition}, r.Offset, r.Value)
		}
	}
}

// recordsOf fails the run if a client is told that a log has lost records. franz-go recovers from other errors by itself.
func (w *transactional) recordsOf(who string, fetches kgo.Fetches) []*kgo.Record {
	fetches.EachError(func(topic string, partition int32, err error) {
		if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); truncated || errors.Is(err, kerr.OffsetOutOfRange) {
			w.broke(who, fmt.Sprint("reading ", topic, "-", partition, ": ", err))
		}
	})
	return fetches.Records()
}

// addKafkaWorkers adds a group with two members. The old flow has a classic group, and KIP-890's has one of KIP-848.
func (w *transactional) addKafkaWorkers(flow kafkaFlow) {
	for _, name := range []string{"a", "b"} {
		w.addWorker(fmt.Sprint("once-kafka-", flow), name, func(one *worker) (func(bool), error) {
			return one.startKafka(flow), nil
		})
	}
}

// startKafka runs one session after another, since a session that has returned an error cannot go on.
func (w *worker) startKafka(flow kafkaFlow) (stop func(orderly bool)) {
	alive, crash := context.WithCancel(w.ctx)
	polling, finish := context.WithCancel(alive)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ; polling.Err() == nil; sleep(polling, 100*time.Millisecond) {
			if err := w.runSession(alive, polling, flow); err != nil {
				w.logger(w.name).Warn("its session has ended", "error", err)
			}
		}
	}()
	return func(orderly bool) {
		defer crash()
		if finish(); !orderly {
			crash()
		}
		<-stopped
	}
}

// runSession transacts until polling ends. If alive ends, the client stops at once, and tells no broker.
func (w *worker) runSession(alive, polling context.Context, flow kafkaFlow) error {
	watch := &flowWatch{run: w.run, flow: flow}
	options := append(watch.options(w.name),
		kgo.WithContext(alive),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			link := w.links[address]
			if link == nil {
				return nil, fmt.Errorf("%s is no broker's address", address)
			}
			return new(net.Dialer).DialContext(ctx, network, link.Addr())
		}),
		kgo.ConsumerGroup(w.group),
		kgo.ConsumeTopics(history.Inputs),
		kgo.SessionTimeout(history.SessionTimeout),
		kgo.RebalanceTimeout(history.ProgressTimeout),
		kgo.HeartbeatInterval(history.SessionTimeout/10),
	)
	if flow == kip890Flow {
		options = append(options, kgo.ServerSideBalancer())
	}
	session, err := kgo.NewGroupTransactSession(w.kafkaOptions(w.name, options...)...)
	if err != nil {
		w.broke(w.name, err)
		return err
	}
	defer session.Close()
	// This aborts the transaction that its last life left open, and so lets the group's offsets be fetched.
	if _, _, err := session.Client().ProducerID(polling); err != nil {
		return err
	}
	for ; polling.Err() == nil; sleep(polling, 200*time.Millisecond) {
		if inputs := w.recordsOf(w.name, session.PollFetches(polling)); len(inputs) > 0 {
			if err := w.transform(alive, session, watch, inputs); err != nil {
				return err
			}
		}
	}
	return nil
}

// transform turns some inputs into outputs in one transaction. At times it fails after it has sent them.
func (w *worker) transform(alive context.Context, session *kgo.GroupTransactSession, watch *flowWatch, inputs []*kgo.Record) error {
	ctx, cancel := context.WithTimeout(alive, callTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, session.Close)()
	if err := watch.mayBegin(); err != nil {
		return err
	}
	if err := session.Begin(); err != nil {
		return err
	}
	fails := rand.N(10) == 0
	var outputs []*kgo.Record
	for _, input := range inputs {
		outputs = append(outputs, &kgo.Record{Topic: history.Outputs, Key: input.Value, Value: w.emit(input.Value, fails)})
	}
	stored := session.ProduceSync(ctx, outputs...).FirstErr() == nil
	_, err := session.End(ctx, kgo.TransactionEndTry(stored && !fails))
	return err
}

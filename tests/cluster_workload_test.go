package tests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/partitioner"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

const loadTopic, loadGroup = "load", "loaders"

// A load says what a workload does. The zero value is a light load that tolerates no error.
type load struct {
	pace    time.Duration // between records; 20 ms by default
	through []*node       // the brokers that clients are told of; all by default
	stalls  bool          // the group may be told that a partition is unavailable for now
}

// A workload is producers and a group that run throughout a scenario, and the history of what they saw.
type workload struct {
	load
	cluster    *cluster
	partitions int32
	feeds      []feed
	log        testbroker.Output

	producers []*arus.Producer
	members   []*arus.Consumer
	stop      func() // ends the sending and the polling

	mu        sync.Mutex
	sent      []sent               // a record's value is its place here
	handled   map[int32][]handling // by partition, in the order of the handlers' calls
	next      map[int32]int64      // by partition, the first offset that no handler has had
	committed map[int32]int64      // by partition, the highest committed offset that a broker has shown
	faults    []error
}

// A feed is one producer's key in one partition. Records go to each feed in turn.
type feed struct {
	producer  *arus.Producer
	key       string
	partition int32
}

type sent struct {
	offset int64
	acked  time.Time // zero until then
}

type handling struct {
	offset int64
	value  string
	at     time.Time
}

// startWorkload makes a topic of three partitions and a group, and returns once records flow through both.
func (c *cluster) startWorkload(l load) *workload {
	c.t.Helper()
	c.createTopic(loadTopic, &arusv1.TopicConfig{Partitions: new(int32(3))})
	return c.startWorkloadOnItsTopic(l)
}

// startWorkloadOnItsTopic is for a test that has made loadTopic itself.
func (c *cluster) startWorkloadOnItsTopic(l load) *workload {
	c.t.Helper()
	l.pace = cmp.Or(l.pace, 20*time.Millisecond)
	if l.through == nil {
		l.through = c.nodes
	}
	w := &workload{load: l, cluster: c, handled: map[int32][]handling{}, next: map[int32]int64{}, committed: map[int32]int64{}}
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.t.Logf("the clients' log:\n%s", testbroker.Abridged(w.log.String()))
		}
	})
	w.partitions = int32(len(c.partitions(loadTopic)))
	// Each client tries another broker first, so that whichever fails has one connected to it.
	for first := range 3 {
		w.addProducer(first)
		w.addMember(first)
	}

	ctx, cancel := context.WithCancel(c.t.Context())
	var tasks sync.WaitGroup
	w.stop = func() {
		cancel()
		tasks.Wait()
	}
	c.t.Cleanup(w.stop)
	tasks.Go(func() { every(ctx, l.pace, w.send) })
	for _, n := range c.nodes {
		tasks.Go(func() { every(ctx, 250*time.Millisecond, func() { w.pollCommits(ctx, n) }) })
	}
	w.flows()
	return w
}

func (c *cluster) createTopic(name string, config *arusv1.TopicConfig) {
	c.t.Helper()
	demand(c.t, c.anyLive().admin.CreateTopic, &arusv1.CreateTopicRequest{Name: name, Config: config})
}

func every(ctx context.Context, interval time.Duration, do func()) {
	for ticks := time.Tick(interval); ; do() {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// client returns a client of the library that tries these brokers in order.
func (w *workload) client(servers ...*node) *arus.Client {
	config := arus.Config{Logger: slog.New(slog.NewTextHandler(&w.log, nil))}
	for _, n := range servers {
		config.Servers = append(config.Servers, n.Addr)
	}
	client, err := arus.NewClient(config)
	check(w.cluster.t, err)
	w.cluster.t.Cleanup(func() { client.Close() })
	return client
}

func (w *workload) clientFrom(first int) *arus.Client {
	first %= len(w.through)
	return w.client(slices.Concat(w.through[first:], w.through[:first])...)
}

func (w *workload) addProducer(first int) {
	t := w.cluster.t
	producer, err := w.clientFrom(first).NewProducer(t.Context(), arus.ProducerConfig{Topic: loadTopic, DeliveryTimeout: 5 * patience})
	check(t, err)
	w.producers = append(w.producers, producer)
	for n, partition := 0, int32(0); partition < w.partitions; n++ {
		key := fmt.Sprintf("key-%d-%d", first, n)
		if partitioner.Partition(arusv1.Partitioner_PARTITIONER_MURMUR2, []byte(key), w.partitions) == partition {
			w.feeds = append(w.feeds, feed{producer, key, partition})
			partition++
		}
	}
}

func (w *workload) addMember(first int) {
	t := w.cluster.t
	member, err := w.clientFrom(first).NewConsumer(t.Context(), arus.ConsumerConfig{
		Group: loadGroup, Topics: []string{loadTopic}, SessionTimeout: patience,
		OnGap: func(gap arus.Gap) { w.fault(fmt.Errorf("the group met a gap: %+v", gap)) },
		OnRevoked: func(p arus.TopicPartition, lost bool) {
			w.fault(unless(!lost, "a member lost partition %d", p.Partition))
		},
		OnStalled: func(p arus.TopicPartition, err error) {
			w.fault(unless(w.stalls && errors.Is(err, arus.ErrUnavailable), "partition %d stalled: %w", p.Partition, err))
		},
	}, w.handle)
	check(t, err)
	w.members = append(w.members, member)
}

// fault records a broken guarantee, unless err is nil.
func (w *workload) fault(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faultLocked(err)
}

func (w *workload) faultLocked(err error) {
	if err != nil && len(w.faults) < 10 {
		w.faults = append(w.faults, fmt.Errorf("%s: %w", time.Now().Format("15:04:05.000"), err))
	}
}

func (w *workload) feedOf(n int) feed { return w.feeds[n%len(w.feeds)] }

func (w *workload) send() {
	w.mu.Lock()
	n := len(w.sent)
	w.sent = append(w.sent, sent{})
	w.mu.Unlock()

	l := w.feedOf(n)
	record := &arus.Record{Key: []byte(l.key), Value: []byte(strconv.Itoa(n))}
	w.fault(l.producer.Send(w.cluster.t.Context(), record, func(receipt arus.Receipt, err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if err != nil {
			w.faultLocked(fmt.Errorf("record %d failed: %w", n, err))
			return
		}
		w.faultLocked(unless(receipt.Partition == l.partition, "record %d went to partition %d, not %d", n, receipt.Partition, l.partition))
		w.sent[n] = sent{receipt.Offset, time.Now()}
	}))
}

// handle is the group's handler. Records may come again, but none may be passed over.
func (w *workload) handle(_ context.Context, r *arus.Record) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := r.Partition
	w.faultLocked(unless(r.Offset <= w.next[p], "the group skipped from offset %d to %d of partition %d", w.next[p], r.Offset, p))
	w.next[p] = max(w.next[p], r.Offset+1)
	w.handled[p] = append(w.handled[p], handling{r.Offset, string(r.Value), time.Now()})
	return nil
}

// pollCommits checks one broker's answer against all that any broker had answered before it was asked.
func (w *workload) pollCommits(ctx context.Context, n *node) {
	w.mu.Lock()
	floor := maps.Clone(w.committed)
	w.mu.Unlock()
	group, err := n.admin.DescribeGroup(ctx, &arusv1.DescribeGroupRequest{Name: loadGroup})
	if err != nil {
		return // The broker may well be down. flows fails if none answers.
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	shown := map[int32]int64{}
	for _, p := range group.GetPartitions() {
		shown[p.GetPartition()] = p.GetCommittedOffset()
	}
	for p := range w.partitions {
		w.faultLocked(unless(shown[p] >= floor[p], "broker %d shows the commit of partition %d back from %d at %d", n.id, p, floor[p], shown[p]))
		w.faultLocked(unless(shown[p] <= w.next[p], "broker %d shows partition %d committed to %d, but it is handled to %d", n.id, p, shown[p], w.next[p]))
		w.committed[p] = max(w.committed[p], shown[p])
	}
}

// flows waits until records that are yet to be sent have been stored, handled and committed in every feed.
func (w *workload) flows() {
	w.cluster.t.Helper()
	w.mu.Lock()
	end := len(w.sent) + 2*len(w.feeds)
	w.mu.Unlock()
	w.cluster.await("records flow", func() error {
		check(w.cluster.t, w.failure())
		return w.unfinished(end)
	})
}

func (w *workload) failure() error {
	for _, member := range w.members {
		w.fault(member.Err())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return errors.Join(w.faults...)
}

// unfinished says which of the last records before end, one in each feed, is not known to be committed.
func (w *workload) unfinished(end int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for n := end - len(w.feeds); n < end; n++ {
		l := w.feedOf(n)
		if n >= len(w.sent) || w.sent[n].acked.IsZero() {
			return fmt.Errorf("record %d, of %s in partition %d, is not acknowledged", n, l.key, l.partition)
		}
		if p := l.partition; w.committed[p] <= w.sent[n].offset {
			return fmt.Errorf("partition %d is handled to %d and committed to %d, short of offset %d", p, w.next[p], w.committed[p], w.sent[n].offset)
		}
	}
	return nil
}

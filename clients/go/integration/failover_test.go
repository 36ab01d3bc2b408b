package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
)

// during keeps sending through a sendTracker while do runs.
func (l *sendTracker) during(t *testing.T, p *arus.Producer, do func()) {
	t.Helper()
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	sender.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			for range 5 {
				if err := l.sendOne(t.Context(), p); err != nil {
					t.Error(err)
					return
				}
			}
		}
	})
	do()
}

// offsetsSeen collects each partition's offsets, in the order that they came.
type offsetsSeen [rigPartitions]collector[int]

func (s *offsetsSeen) handle(_ context.Context, r *arus.Record) error {
	s[r.Partition].add(int(r.Offset))
	return nil
}

// want checks that each of the records came once, in order.
func (s *offsetsSeen) want(t *testing.T, records []*arus.Record) {
	t.Helper()
	var counts [rigPartitions]int
	for _, r := range records {
		counts[r.Partition]++
	}
	for partition, count := range counts {
		wantEqual(t, s[partition].await(t, count), span(0, count)...)
	}
}

func (r *proxiedCluster) coordinator(t *testing.T) (node uint64) {
	t.Helper()
	eventually(t, "there is a coordinator", func() bool {
		res, err := r.aside.Admin().DescribeCluster(bounded(t))
		check(t, err)
		node = res.GetCoordinator()
		return node != 0
	})
	return node
}

// awaitProbes waits until a client of the entry has tried the other brokers' addresses.
func (r *proxiedCluster) awaitProbes(t *testing.T) {
	t.Helper()
	eventually(t, "the probes have ended", func() bool {
		done := func(p *proxy) bool { return p.dialled.Load() > 0 && p.open.Load() == 0 }
		return done(r.fronts[2]) && done(r.fronts[3])
	})
}

// Every leader and the coordinator move, and so does the client, which has one address.
func TestARollingRestartIsInvisible(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	client := newClient(t, r.entry.addr())
	var handled, read offsetsSeen
	var problems collector[string]
	cfg := member()
	cfg.OnRevoked = func(tp arus.TopicPartition, _ bool) { problems.add(fmt.Sprint("revoked ", tp)) }
	cfg.OnStalled = func(_ arus.TopicPartition, err error) { problems.add(err.Error()) }
	consumer := newConsumer(t, client, cfg, handled.handle)
	reader := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}})
	go func() {
		for record, err := range reader.All(t.Context()) {
			if err != nil {
				problems.add(err.Error())
			} else {
				_ = read.handle(t.Context(), record)
			}
		}
	}()
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})

	var l sendTracker
	l.during(t, p, func() {
		l.receipts.await(t, 200)
		r.Roll()
		l.receipts.await(t, len(l.receipts.all())+200)
	})
	check(t, p.Close(bounded(t)))
	records := l.verify(t, r.aside)
	handled.want(t, records)
	read.want(t, records)
	wantEqual(t, problems.all())
	check(t, consumer.Close(bounded(t)))
}

func TestAClientOutlivesItsOnlyAddress(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.fronts[1].refusing.Store(true)
	for name, start := range map[string]func(*testing.T, *arus.Client) (finish func()){
		"admin": func(t *testing.T, client *arus.Client) func() {
			createTopic(t, client, "before", 1)
			return func() {
				_, err := client.Admin().DescribeTopic(bounded(t), "before")
				check(t, err)
				createTopic(t, client, "after", 1)
			}
		},
		"producer": func(t *testing.T, client *arus.Client) func() {
			p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
			return func() { r.proxyUsedFor(t, p, 0) }
		},
		"reader": func(t *testing.T, client *arus.Client) func() {
			reader := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}, Partitions: []int32{1}})
			return func() {
				fill(t, r.aside, 1, 0, 1)
				wantEqual(t, next(t, reader, 1), 0)
			}
		},
		"consumer": func(t *testing.T, client *arus.Client) func() {
			newConsumer(t, client, member(), collect(new(collector[int])))
			return func() {
				fill(t, r.aside, 2, 0, 1)
				awaitCommit(t, r.aside, 2, 1)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			entry := startProxy(t, r.broker(1).Addr())
			r.fronts[2].dialled.Store(0)
			r.fronts[3].dialled.Store(0)
			finish := start(t, newClient(t, entry.addr()))
			r.awaitProbes(t)
			entry.refusing.Store(true)
			entry.cut()
			finish()
		})
	}
}

func TestAConsumerKeepsItsPlaceAndAttemptsWhenTheCoordinatorMoves(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	createGroup(t, r.aside, time.Millisecond)
	fill(t, r.aside, 0, 0, 3)
	coordinator := r.coordinator(t)
	bystander := r.broker(coordinator%3 + 1)

	var attempts collector[string]
	var revoked collector[bool]
	gate, cfg := newGate(), member()
	cfg.OnRevoked = func(_ arus.TopicPartition, lost bool) { revoked.add(lost) }
	c := newConsumer(t, newClient(t, bystander.Addr()), cfg, func(ctx context.Context, record *arus.Record) error {
		attempts.add(fmt.Sprint(record.Offset, " try ", record.Attempt))
		if record.Offset == 1 && record.Attempt == 1 {
			return errors.Join(gate.at(1, new(collector[int]))(ctx, record), errors.New("once"))
		}
		return nil
	})
	await(t, gate.reached)
	r.broker(coordinator).Stop()
	gate.open()
	awaitCommit(t, r.aside, 0, 3)
	check(t, c.Seek(bounded(t), "t", 0, arus.AtOffset(2)))
	wantEqual(t, attempts.await(t, 5), "0 try 1", "1 try 1", "1 try 2", "2 try 1", "2 try 1")
	wantEqual(t, revoked.all())
	check(t, c.Close(bounded(t)))
	wantEqual(t, []string{progress(t, r.aside, 0).GetOwner()}, "")
}

func TestWithNoMajoritySendsFailClearlyAndAllResumes(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	client := newClient(t, r.entry.addr())
	var seen collector[int]
	consumer := newConsumer(t, client, member(), collect(&seen))
	hasty := newProducer(t, client, arus.ProducerConfig{Topic: "t", DeliveryTimeout: 3 * time.Second})
	patient, partition := newProducer(t, client, arus.ProducerConfig{Topic: "t"}), r.ledBy(t, 2)
	check(t, patient.SendTo(bounded(t), partition, numbered(0), nil))
	awaitCommit(t, r.aside, partition, 1)

	r.broker(2).Stop()
	r.broker(3).Stop()
	check(t, patient.SendTo(bounded(t), partition, numbered(1), nil))
	check(t, hasty.SendTo(bounded(t), partition, numbered(9), nil))
	err := hasty.Flush(bounded(t))
	if !errors.Is(err, arus.ErrDeliveryTimeout) || !strings.Contains(err.Error(), "cannot reach broker 2 or broker 3") {
		t.Errorf("the error does not name the brokers that are down: %v", err)
	}

	r.broker(2).Restart()
	r.broker(3).Restart()
	check(t, patient.Flush(bounded(t)))
	check(t, patient.SendTo(bounded(t), partition, numbered(2), nil))
	check(t, patient.Flush(bounded(t)))
	stored := numbersOf(readAll(t, r.aside, "t"))
	wantEqual(t, seen.await(t, len(stored)), stored...)
	if !errors.Is(err, arus.ErrOutcomeUnknown) {
		wantEqual(t, stored, 0, 1, 2)
	}
	_, err = hasty.SendSync(bounded(t), numbered(3))
	check(t, err)
	check(t, consumer.Close(bounded(t)))
}

//go:build !race

package overload

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

const (
	clients = 1_000
	capMiB  = 512
	// headStart is how long a flood has the broker to itself.
	headStart = 1500 * time.Millisecond
)

var (
	largeBatch, tinyBatch = batchOf(9, 100<<10), batchOf(1, 10)

	largeProducers = []behavior{streamer(requestOf(1, largeBatch)), publisher(largeBatch), deafStreamer(requestOf(1, largeBatch))}
	tinyProducers  = []behavior{
		streamer(requestOf(1, tinyBatch)), streamer(requestOf(4096, tinyBatch)), publisher(tinyBatch),
		deafStreamer(requestOf(1, tinyBatch)), deafStreamer(requestOf(1000, tinyBatch)).freeze(),
	}
	// These are too small to be the first refused, so the broker must stop reading them.
	modestProducers = []behavior{streamer(requestOf(1, batchOf(1, 3<<10))), streamer(requestOf(1, batchOf(1, 30<<10)))}
	deafConsumers   = []behavior{
		consumer(reading), consumer(reading).freeze(), consumer(joining(arusv1.GroupMode_GROUP_MODE_STREAM)), consumer(joining(arusv1.GroupMode_GROUP_MODE_QUEUE)),
		idler(arusv1connect.BrokerServiceSubscribeProcedure, streaming, func(i int) []byte { return envelope(&arusv1.SubscribeRequest{Open: reading(i)}) }),
		idler(arusv1connect.BrokerServiceFetchProcedure, unary, func(int) []byte { return encode(&arusv1.FetchRequest{Topic: backlogTopic, MaxBytes: 3 << 20}) }),
	}
)

func consumer(open func(index int) *arusv1.Open) behavior {
	return idler(arusv1connect.BrokerServiceConsumeProcedure, streaming, func(i int) []byte { return envelope(&arusv1.ConsumeRequest{Open: open(i)}) })
}

func reading(int) *arusv1.Open {
	return &arusv1.Open{Role: &arusv1.Open_Read{Read: &arusv1.Read{Sources: []*arusv1.Source{{Topic: backlogTopic}}}}}
}

// joining gives each client a group of its own, and so the whole backlog.
func joining(mode arusv1.GroupMode) func(int) *arusv1.Open {
	return func(i int) *arusv1.Open {
		return &arusv1.Open{Role: &arusv1.Open_Join{Join: &arusv1.Join{Group: fmt.Sprint("deaf", i), Topics: []string{backlogTopic}, Mode: mode}}}
	}
}

func TestABrokerStaysWithinItsMemory(t *testing.T) {
	for _, c := range []struct {
		name      string
		behaviors []behavior
	}{
		{"large batches", largeProducers},
		{"small batches", slices.Concat(tinyProducers, modestProducers)},
		{"consumers that never read", deafConsumers},
		{"all together", slices.Concat(largeProducers, tinyProducers, modestProducers, deafConsumers)},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t, startBroker(t, capMiB))
			s.flood.start(clients, c.behaviors...)
			s.serveThroughTheFlood()
			s.endFlood()
		})
	}
}

// Each broker leads a part of every topic. So the one that is dialled forwards most
// batches, and for a while some wait for a leader that will never answer.
func TestAClusterStaysWithinItsMemoryWhileABrokerIsFrozen(t *testing.T) {
	brokers := startCluster(t, capMiB)
	s := newScene(t, brokers...)
	s.flood.start(clients, slices.Concat(largeProducers, tinyProducers, modestProducers, deafConsumers)...)
	await(t, "the flood was being stored", func() bool { return len(s.flood.acknowledged()) > 0 })
	brokers[2].Signal(syscall.SIGSTOP)
	s.serveThroughTheFlood()
	brokers[2].Signal(syscall.SIGCONT)
	s.endFlood()
	await(t, "the frozen broker had caught up", func() bool {
		return !slices.ContainsFunc(s.describe(floodTopic), func(p *arusv1.PartitionStatus) bool { return len(p.GetInSync()) < len(brokers) })
	})
}

// They want more room than there is, and each takes seconds over a delivery.
func TestSlowConsumersAreNotCutOff(t *testing.T) {
	const readers, wanted, pause = 30, 900 << 10, 120 * time.Millisecond
	s := newScene(t, startBroker(t, capMiB))
	request := envelope(&arusv1.SubscribeRequest{Open: reading(0)})
	var done atomic.Int64
	s.flood.start(readers, behavior{use: func(f *flood, conn *http.ClientConn, _ int) {
		defer done.Add(1)
		reply, _ := f.call(conn, arusv1connect.BrokerServiceSubscribeProcedure, streaming, bytes.NewReader(request))
		if reply == nil {
			t.Error("the stream did not open")
			return
		}
		defer reply.Close()
		for read, piece := 0, make([]byte, 64<<10); read < wanted; read += len(piece) {
			if _, err := io.ReadFull(reply, piece); err != nil {
				if f.ctx.Err() == nil {
					t.Errorf("after %d bytes: %v", read, err)
				}
				return
			}
			time.Sleep(pause)
		}
	}})
	await(t, "all had read", func() bool { return done.Load() == readers })
}

// A stream must not keep the buffer of its last message.
func TestIdleProducersHoldLittle(t *testing.T) {
	s := newScene(t, startBroker(t, capMiB))
	request := envelope(&arusv1.ProduceRequest{Sends: []*arusv1.Send{{Topic: "absent", Batch: batchOf(1, 1<<20)}}})
	for range clients / 2 {
		conn := s.flood.dial(false)
		reply, _ := s.flood.call(conn, arusv1connect.BrokerServiceProduceProcedure, streaming, s.flood.leftOpen(request))
		if reply == nil {
			t.Fatal("the stream did not open")
		}
		_, _, err := readEnvelope(reply)
		check(t, err)
	}
	s.roundTrip("healthy", 100)
	s.endFlood()
}

// A scene is brokers with a backlog, a flood that goes to the first, and a healthy client of the same.
type scene struct {
	t       *testing.T
	brokers []*broker
	healthy *arus.Client
	flood   *flood
}

func newScene(t *testing.T, brokers ...*broker) *scene {
	s := &scene{t: t, brokers: brokers, healthy: brokers[0].client(), flood: newFlood(t, brokers[0].Addr)}
	for _, topic := range []string{floodTopic, backlogTopic, "healthy", "heavy", "afterwards"} {
		createTopic(t, s.healthy, topic, len(brokers))
	}
	// A batch is the least that the broker can read, so large ones are the worst case.
	conn, request := s.flood.dial(false), encode(&arusv1.PublishRequest{Topic: backlogTopic, Batch: largeBatch})
	for range 24 {
		if !s.flood.publish(conn, request) {
			t.Fatal("the backlog was not stored")
		}
	}
	s.flood.stored = nil
	return s
}

func (s *scene) serveThroughTheFlood() {
	time.Sleep(headStart)
	await(s.t, "the broker was shedding load", func() bool {
		metrics, _ := s.brokers[0].Get("/metrics")
		return strings.Contains(metrics, `error_type="OVERLOADED"`)
	})
	s.roundTrip("healthy", 100)
	s.roundTrip("heavy", 100<<10)
	if s.flood.ctx.Err() != nil || s.flood.sent.Load() > maxFloodBytes {
		s.t.Fatal("the healthy client was served only once the flood had run out")
	}
}

// roundTrip has a new producer store records, and a new group get and commit just those.
func (s *scene) roundTrip(topic string, recordBytes int) {
	const records = 3
	t, began := s.t, time.Now()
	ctx, cancel := context.WithTimeout(s.brokers[0].alive, patience)
	defer cancel()
	valueOf := func(i int64) []byte { return slices.Repeat([]byte{byte(i)}, recordBytes) }
	producer, err := s.healthy.NewProducer(ctx, arus.ProducerConfig{Topic: topic})
	check(t, err)
	for i := range int64(records) {
		check(t, producer.Send(ctx, &arus.Record{Key: []byte("k"), Value: valueOf(i)}, nil))
	}
	check(t, producer.Close(ctx))
	stored := time.Since(began)

	var handled atomic.Int64
	member, err := s.healthy.NewConsumer(ctx, arus.ConsumerConfig{Group: topic, Topics: []string{topic}}, func(_ context.Context, r *arus.Record) error {
		if r.Offset > handled.Load() || !slices.Equal(r.Value, valueOf(r.Offset)) {
			t.Errorf("offset %d came early, or has another value than was sent", r.Offset)
		}
		handled.Store(r.Offset + 1)
		return nil
	})
	check(t, err)
	await(t, "the healthy client had its records", func() bool { return handled.Load() == records })
	check(t, member.Close(ctx))
	t.Logf("%s: stored after %.1f s, and committed after %.1f s", topic, stored.Seconds(), time.Since(began).Seconds())
}

// endFlood checks that the brokers recover, and have all that they acknowledged.
func (s *scene) endFlood() {
	t := s.t
	s.flood.stop()
	s.roundTrip("afterwards", 900<<10)
	stored, partitions := s.flood.acknowledged(), s.describe(floodTopic)
	slices.SortFunc(stored, func(a, b *arusv1.Stored) int { return cmp.Compare(a.GetBaseOffset(), b.GetBaseOffset()) })
	next := make([]int64, len(partitions))
	for _, at := range stored {
		p, end := at.GetPartition(), at.GetBaseOffset()+int64(at.GetCount())
		if at.GetBaseOffset() < next[p] || end > partitions[p].GetEndOffset() {
			t.Fatalf("%v was acknowledged, but has another batch's offsets or is past the end, %d", at, partitions[p].GetEndOffset())
		}
		next[p] = end
	}
	t.Logf("the flood sent %d MiB; %d batches were acknowledged, and %d calls refused", s.flood.sent.Load()>>20, len(stored), s.flood.refusals.Load())
	for i, b := range s.brokers {
		t.Logf("broker %d peaked at %.0f MiB of %d", i+1, b.peakMiB(), b.capMiB)
	}
}

func (s *scene) describe(topic string) []*arusv1.PartitionStatus {
	res, err := s.healthy.Admin().DescribeTopic(s.t.Context(), topic)
	check(s.t, err)
	return res.GetPartitions()
}

package integration

import (
	"slices"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server"
)

const (
	rigPartitions = 6
	// bulk is the size of a record that stands out from all other traffic on a proxy.
	bulk = 64 << 10
)

// A proxiedCluster is a cluster of three with a topic "t". Each broker advertises a proxy,
// so that a test can see and break what goes to it directly.
type proxiedCluster struct {
	*arustest.Cluster
	fronts map[uint64]*proxy // by node id
	entry  *proxy            // a way to broker 1 that nobody advertises
	aside  *arus.Client      // uses none of the proxies
}

func startRig(t *testing.T) *proxiedCluster {
	r := &proxiedCluster{fronts: map[uint64]*proxy{1: startProxy(t, ""), 2: startProxy(t, ""), 3: startProxy(t, "")}}
	r.Cluster = arustest.StartCluster(t, 3, func(c *server.Config) { c.Advertise = r.fronts[c.NodeID].addr() })
	var addrs []string
	for i, b := range r.Brokers {
		r.fronts[uint64(i+1)].setTarget(b.Addr())
		addrs = append(addrs, b.Addr())
	}
	r.entry = startProxy(t, addrs[0])
	r.aside = configuredClient(t, arus.Config{Servers: addrs, ServersOnly: true})
	createTopic(t, r.aside, "t", rigPartitions)
	return r
}

func (r *proxiedCluster) broker(node uint64) *arustest.Broker { return r.Brokers[node-1] }

// ledBy waits until a broker leads a partition that prefers it, and returns that.
func (r *proxiedCluster) ledBy(t *testing.T, node uint64) int32 {
	t.Helper()
	found := -1
	eventually(t, "the broker leads a partition", func() bool {
		res, err := r.aside.Admin().DescribeTopic(bounded(t), "t")
		check(t, err)
		found = slices.IndexFunc(res.GetPartitions(), func(p *arusv1.PartitionStatus) bool {
			return p.GetLeader() == node && p.GetReplicas()[0] == node
		})
		return found >= 0
	})
	return int32(found)
}

// producer returns one whose only address is the entry.
func (r *proxiedCluster) producer(t *testing.T, timeout time.Duration) *arus.Producer {
	return newProducer(t, newClient(t, r.entry.addr()), arus.ProducerConfig{Topic: "t", DeliveryTimeout: timeout})
}

// proxyUsedFor stores a bulky record, and returns the proxy that carried it, or nil unless just one did.
func (r *proxiedCluster) proxyUsedFor(t *testing.T, p *arus.Producer, partition int32) (way *proxy) {
	t.Helper()
	before := map[*proxy]int64{r.entry: r.entry.carried.Load()}
	for _, front := range r.fronts {
		before[front] = front.carried.Load()
	}
	check(t, p.SendTo(bounded(t), partition, &arus.Record{Value: make([]byte, bulk)}, nil))
	check(t, p.Flush(bounded(t)))
	for proxy, carried := range before {
		if proxy.carried.Load()-carried >= bulk {
			if way != nil {
				return nil
			}
			way = proxy
		}
	}
	return way
}

func (r *proxiedCluster) awaitWay(t *testing.T, p *arus.Producer, partition int32, want *proxy) {
	t.Helper()
	eventually(t, "records take the expected way", func() bool { return r.proxyUsedFor(t, p, partition) == want })
}

func TestBatchesGoStraightToTheirLeaders(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	p := r.producer(t, 0)
	for node, want := range map[uint64]*proxy{1: r.entry, 2: r.fronts[2], 3: r.fronts[3]} {
		partition := r.ledBy(t, node)
		r.awaitWay(t, p, partition, want)
		wantEqual(t, []*proxy{r.proxyUsedFor(t, p, partition), r.proxyUsedFor(t, p, partition)}, want, want)
	}
	wantEqual(t, []int64{r.fronts[1].dialled.Load()}, 0) // The entry leads there already.

	// With the entry gone, the fallback reaches a leader that has a direct stream, and that one closes.
	r.entry.refusing.Store(true)
	r.fronts[1].refusing.Store(true)
	r.entry.cut()
	r.proxyUsedFor(t, p, r.ledBy(t, 1))
	eventually(t, "each broker has one stream", func() bool { return r.fronts[2].open.Load() == 1 && r.fronts[3].open.Load() == 1 })
}

func TestServersOnlyUsesNoOtherAddress(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	client := configuredClient(t, arus.Config{Servers: []string{r.entry.addr()}, ServersOnly: true})
	p, partition := newProducer(t, client, arus.ProducerConfig{Topic: "t"}), r.ledBy(t, 2)
	for range 10 {
		wantEqual(t, []*proxy{r.proxyUsedFor(t, p, partition)}, r.entry)
	}
	wantEqual(t, []int{len(readAll(t, client, "t"))}, 10)
	for _, front := range r.fronts {
		wantEqual(t, []int64{front.dialled.Load()}, 0)
	}
}

func TestAUselessAddressCostsNothingAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	front, partition := r.fronts[2], r.ledBy(t, 2)
	unrelated := arustest.StartCluster(t, 2).Brokers[1] // It has the right node id.
	for name, spoil := range map[string]func(){
		"refuses":            func() { front.refusing.Store(true) },
		"hangs":              func() { front.frozen.Store(true) },
		"is another cluster": func() { front.setTarget(unrelated.Addr()) },
		"is another broker":  func() { front.setTarget(r.broker(3).Addr()) },
	} {
		t.Run(name, func(t *testing.T) {
			spoil()
			dialled := front.dialled.Load()
			p := r.producer(t, 3*time.Second) // A record that waited for a hanging probe would time out.
			for tries := 0; tries < 5 || front.dialled.Load() == dialled; tries++ {
				wantEqual(t, []*proxy{r.proxyUsedFor(t, p, partition)}, r.entry)
			}
			front.setTarget(r.broker(2).Addr())
			front.refusing.Store(false)
			front.frozen.Store(false)
			front.cut()
			r.awaitWay(t, p, partition, front)
		})
	}
}

func TestAnAddressThatComesToLeadElsewhereIsNotUsed(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	client := newClient(t, r.entry.addr())
	p, partition := newProducer(t, client, arus.ProducerConfig{Topic: "t"}), r.ledBy(t, 2)
	r.awaitWay(t, p, partition, r.fronts[2])
	r.awaitWay(t, p, r.ledBy(t, 3), r.fronts[3])

	unrelated := arustest.Start(t)
	for _, front := range r.fronts {
		front.setTarget(unrelated.Addr())
		front.cut()
	}
	r.awaitWay(t, p, partition, r.entry)
	for dialled := r.fronts[2].dialled.Load(); r.fronts[2].dialled.Load() < dialled+2; {
		wantEqual(t, []*proxy{r.proxyUsedFor(t, p, partition)}, r.entry)
	}

	r.entry.refusing.Store(true)
	r.entry.cut()
	if res, err := client.Admin().Metadata(within(t, 500*time.Millisecond), ""); err == nil {
		t.Errorf("an unrelated broker answered: %v", res)
	}
}

func TestALeaderThatFallsSilentIsLeftWithinSeconds(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	p, partition := r.producer(t, 7*time.Second), r.ledBy(t, 2) // That is less than the wait for a lone broker.
	r.awaitWay(t, p, partition, r.fronts[2])
	stored := storedCount(t, r.aside)
	r.fronts[2].frozen.Store(true)
	r.proxyUsedFor(t, p, partition)
	wantEqual(t, []int{storedCount(t, r.aside)}, stored+1)
}

// The buffer is kept full, so no partition queue is ever idle by itself.
func TestBusyLanesMoveInOrder(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.ledBy(t, 2)
	front := r.fronts[2]
	front.refusing.Store(true)
	p := newProducer(t, newClient(t, r.entry.addr()), arus.ProducerConfig{Topic: "t", BufferBytes: 256 << 10})
	var l sendTracker
	l.send(t, p, 3000)
	front.refusing.Store(false)
	for range 3 {
		for ctx, from := bounded(t), front.carried.Load(); front.carried.Load() < from+bulk; {
			check(t, ctx.Err())
			l.send(t, p, 100)
		}
		front.mute() // So that batches are stored by one way and sent again by the other.
		l.send(t, p, 300)
		front.cut()
	}
	check(t, p.Close(bounded(t)))
	l.verify(t, r.aside)
}

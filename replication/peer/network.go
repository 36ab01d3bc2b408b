// Package peer connects brokers to each other.
//
// It owns the peer port, its TLS, and the check of who is calling. Each pair of brokers has one
// stream in each direction, which carries Raft's messages and the heartbeats that show who is
// alive. Other calls use a separate connection. The package does not read Raft's messages: it gives
// them to a Handler. It calls nothing else but Boots.
package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/wall"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	heartbeatInterval = 250 * time.Millisecond
	// silenceLimit is how long a broker may send nothing, on a connection that is still open,
	// before it counts as down.
	silenceLimit = 1500 * time.Millisecond
)

// Options say who a broker is, and where its peers are.
type Options struct {
	Node uint64
	// Addresses are the peer addresses that the broker was started with, by node id.
	Addresses map[uint64]string
	// TLS is for both ends of a connection; nil means cleartext. If its GetConfigForClient is set,
	// that function gives the current settings for both dialling and accepting, and must not fail.
	TLS *tls.Config
	// SendQueueBytes limits each of a link's two send queues. Raft resends what does not fit. 0
	// means 128 MiB.
	SendQueueBytes int64
	// ClusterLevel gives the cluster's feature level. Brokers whose release does not support that
	// level are refused.
	ClusterLevel func() feature.Level
	// Boots finds brokers that run on an old copy of their data folder.
	Boots Boots
	// Clock gives the time of day that is sent to peers.
	Clock  wall.Clock
	Logger *slog.Logger
}

// Boots is the part of boots.Registry that a Network uses.
type Boots interface {
	Own() *stored.BootChain
	Check(node uint64, chain *stored.BootChain) error
}

// A Handler receives messages and events from the links. Its methods must not block.
type Handler interface {
	// Receive takes a message for a replica.
	Receive(*peerpb.Envelope)
	// ReceivePage takes an envelope that has only a page of a snapshot. As an exception it may block,
	// because each page arrives in a call of its own. Its error goes to the sender.
	ReceivePage(*peerpb.Envelope) error
	// PeerChanged is called when a broker's State has changed, or messages to or from it may have
	// been lost. Only bulk messages (see Network.Send) can be lost without this call.
	PeerChanged(node uint64)
	// Expelled is called when the cluster has permanently refused this broker's data folder.
	Expelled(cause error)
	// OldCopy is called when a peer has seen a later state of this broker's data folder. All links
	// have ended by then.
	OldCopy(cause error)
}

// State is what is known of a broker.
type State struct {
	// Live means that the other broker and this one each receive the other's packets.
	Live bool
	// Heard is when its last packet came.
	Heard time.Time
	// These are from its latest heartbeat, whose message is named peerpb.Heartbeat.
	Ready, Draining, Full, FullForDeadLetters bool
	// Level is the highest feature level that it knows.
	Level feature.Level
}

// A Network is one broker's view of the others. It is safe for concurrent use.
type Network struct {
	Options

	ctx   context.Context // ends when the network closes
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// Close closes the closing channel to stop the listener, and then waits on serving. The
	// listener stops before ctx ends.
	closing chan struct{}
	serving sync.WaitGroup

	membership atomic.Pointer[membership] // nil until Enter
	heartbeat  atomic.Pointer[peerpb.Heartbeat]
	everLive   atomic.Bool
	links      atomic.Pointer[map[uint64]*link] // replaced, never changed

	mu      sync.Mutex
	brokers map[uint64]*stored.Broker
}

type membership struct {
	*stored.Identity
	Handler
}

// New returns a network that can make calls. It opens no streams until Enter.
func New(o Options) *Network {
	o.SendQueueBytes = cmp.Or(o.SendQueueBytes, 128<<20)
	n := &Network{Options: o, closing: make(chan struct{})}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.heartbeat.Store(&peerpb.Heartbeat{FeatureLevel: uint32(feature.Latest)})
	n.links.Store(new(map[uint64]*link{}))
	return n
}

// Enter begins to exchange packets, as a member of a cluster.
func (n *Network) Enter(identity *stored.Identity, h Handler) {
	n.membership.Store(&membership{identity, h})
	n.tasks.Go(n.heartbeatLoop)
}

// Close ends every link and call.
func (n *Network) Close() {
	close(n.closing)
	n.serving.Wait()
	n.halt()
	n.tasks.Wait()
	for _, l := range *n.links.Load() {
		l.close()
	}
}

// halt ends the network's context, under the lock so that no link is started afterwards.
func (n *Network) halt() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stop()
}

// SetBrokers gives the network the catalog's list of brokers.
func (n *Network) SetBrokers(brokers []*stored.Broker) {
	n.mu.Lock()
	n.brokers = map[uint64]*stored.Broker{}
	for _, b := range brokers {
		n.brokers[b.GetNodeId()] = b
	}
	n.mu.Unlock()
	for _, b := range brokers {
		if b.GetNodeId() != n.Node && b.Joined() {
			n.link(b.GetNodeId())
		}
	}
}

func (n *Network) broker(node uint64) *stored.Broker {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.brokers[node]
}

// Address returns where to dial a broker. It prefers the address in Options.Addresses, because that
// might name a proxy. That address is ignored if the catalog says that the broker has moved away
// from it.
func (n *Network) Address(node uint64) string {
	given, b := n.Addresses[node], n.broker(node)
	if given == b.GetFormerAddress() {
		given = ""
	}
	return cmp.Or(given, b.GetPeerAddress(), n.link(node).announcedAddress())
}

// link returns the link to a broker, making it if need be.
func (n *Network) link(node uint64) *link {
	if l := (*n.links.Load())[node]; l != nil {
		return l
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	links := maps.Clone(*n.links.Load())
	if links[node] == nil {
		links[node] = newLink(n, node)
		n.links.Store(&links)
		if n.ctx.Err() == nil {
			n.tasks.Go(links[node].run)
		}
	}
	return links[node]
}

// SetHeartbeat changes the status that this broker sends in its heartbeats.
func (n *Network) SetHeartbeat(change func(*peerpb.Heartbeat)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.heartbeat.Load()
	heartbeat := proto.CloneOf(old)
	change(heartbeat)
	if sameHeartbeat(heartbeat, old) {
		return
	}
	n.heartbeat.Store(heartbeat)
	for _, l := range *n.links.Load() {
		l.wake()
	}
}

func sameHeartbeat(a, b *peerpb.Heartbeat) bool {
	return a.GetReady() == b.GetReady() && a.GetDraining() == b.GetDraining() && a.GetFull() == b.GetFull() &&
		a.GetFullForDeadLetters() == b.GetFullForDeadLetters() && a.GetFeatureLevel() == b.GetFeatureLevel()
}

// State returns what is known of a broker, which may be this one.
func (n *Network) State(node uint64) State {
	if node == n.Node {
		return stateOf(true, time.Now(), n.heartbeat.Load())
	}
	if l := (*n.links.Load())[node]; l != nil {
		return l.state()
	}
	return State{}
}

func stateOf(live bool, heard time.Time, p *peerpb.Heartbeat) State {
	return State{
		Live: live, Heard: heard, Ready: p.GetReady(), Draining: p.GetDraining(), Full: p.GetFull(),
		FullForDeadLetters: p.GetFullForDeadLetters(), Level: feature.FromField(p.GetFeatureLevel()),
	}
}

// TimeOf returns what another broker's clock shows now, if it is live and tells its time.
// A packet that was delayed makes the clock seem behind, and never ahead.
func (n *Network) TimeOf(node uint64) (now time.Time, known bool) {
	l := (*n.links.Load())[node]
	if l == nil {
		return time.Time{}, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.UnixMilli(l.sentMs).Add(time.Since(l.heard)), l.liveCtx != nil && l.sentMs != 0
}

// Live reports whether a broker and this one each receive the other's packets.
func (n *Network) Live(node uint64) bool { return n.State(node).Live }

// WasEverLive reports whether any link has been live since this broker started.
func (n *Network) WasEverLive() bool { return n.everLive.Load() }

// Send queues a message for the replica that it names, and reports whether it did. Messages with
// bulk set, which are Raft's appends, wait in a queue of their own and are sent after all others.
func (n *Network) Send(e *peerpb.Envelope, bulk bool) bool {
	l := (*n.links.Load())[stored.NodeOf(e.GetTo())]
	return l != nil && l.enqueue(e, bulk)
}

func (n *Network) heartbeatLoop() {
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for {
		for _, l := range *n.links.Load() {
			l.checkSilence()
			l.wake()
		}
		select {
		case <-ticker.C:
		case <-n.ctx.Done():
			return
		}
	}
}

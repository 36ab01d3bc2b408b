package multiraft_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

const latency = 5 * time.Millisecond

// A message is an envelope, opened.
type message struct {
	*raftpb.Message // nil in a request to unquiesce
	envelope        *peerpb.Envelope
	due             time.Time
}

func (m message) String() string {
	what := "unquiesce"
	if m.Message != nil {
		what = fmt.Sprintf("%v term %d, index %d+%d, commit %d, reject %t, quiet %t",
			m.GetType(), m.GetTerm(), m.GetIndex(), len(m.GetEntries()), m.GetCommit(), m.GetReject(), m.envelope.GetQuiesce())
	}
	return fmt.Sprintf("%s %d to %d: %s", m.due.Format("04:05.000"), stored.NodeOf(m.envelope.GetFrom()), stored.NodeOf(m.envelope.GetTo()), what)
}

// A pattern picks out messages.
type pattern func(message) bool

func from(b *broker) pattern { return func(m message) bool { return m.envelope.GetFrom() == b.id } }
func to(b *broker) pattern   { return func(m message) bool { return m.envelope.GetTo() == b.id } }

func touching(b *broker) pattern { return func(m message) bool { return from(b)(m) || to(b)(m) } }

func kind(kinds ...raftpb.MessageType) pattern {
	return func(m message) bool { return m.Message != nil && slices.Contains(kinds, m.GetType()) }
}

func withEntries(m message) bool { return len(m.GetEntries()) > 0 }

func (m message) matches(all []pattern) bool {
	return !slices.ContainsFunc(all, func(p pattern) bool { return !p(m) })
}

// A network carries messages in order, and remembers all that were sent.
type network struct {
	wire chan message

	mu       sync.Mutex
	hosts    map[uint64]*multiraft.Host
	live     map[uint64]bool
	draining map[uint64]bool
	drops    [][]pattern
	history  []message
}

func newNetwork() *network {
	return &network{
		wire: make(chan message, 1<<12), hosts: map[uint64]*multiraft.Host{}, live: map[uint64]bool{}, draining: map[uint64]bool{},
	}
}

func (n *network) carry() {
	for m := range n.wire {
		time.Sleep(time.Until(m.due))
		n.mu.Lock()
		host := n.hosts[stored.NodeOf(m.envelope.GetTo())]
		n.mu.Unlock()
		switch e := proto.CloneOf(m.envelope); { // The host may change it.
		case host == nil:
		case len(e.GetMessage()) == 0 && e.GetPage() != nil:
			_ = host.ReceivePage(e) // The snapshot that follows a refused page is dropped.
		default:
			host.Receive(e)
		}
	}
}

// setHost says which host runs on a node; nil is none.
func (n *network) setHost(node uint64, host *multiraft.Host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hosts[node] = host
	if host == nil {
		delete(n.hosts, node)
	}
}

// setLive joins a broker to the others or cuts it off, and tells both sides.
func (n *network) setLive(b *broker, live bool) {
	n.mu.Lock()
	was, hosts := n.live[b.node], maps.Clone(n.hosts)
	n.live[b.node] = live
	n.mu.Unlock()
	for node, host := range hosts {
		if own := hosts[b.node]; node != b.node && live != was {
			host.PeerChanged(b.node)
			if own != nil {
				own.PeerChanged(node)
			}
		}
	}
}

func (n *network) drain(b *broker) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.draining[b.node] = true
}

// drop loses the messages that match all of some patterns, until heal. No broker is told.
func (n *network) drop(all ...pattern) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drops = append(n.drops, all)
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drops = nil
}

// sent returns the messages since forget that match all of some patterns, lost or not.
func (n *network) sent(all ...pattern) []message {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.history), func(m message) bool { return !m.matches(all) })
}

func (n *network) forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.history = nil
}

// logRecentMessages logs the last messages of a test that has failed.
func (r *rig) logRecentMessages() {
	if all := r.sent(); r.Failed() {
		for _, m := range all[max(0, len(all)-80):] {
			r.Log(m)
		}
	}
}

// inject gives a broker a message in another's name, and lets it answer.
func (r *rig) inject(sender, receiver *broker, kind raftpb.MessageType, m *raftpb.Message) {
	r.Helper()
	m.Type, m.From, m.To = &kind, &sender.id, &receiver.id
	e := &peerpb.Envelope{Log: stored.Log(folder.TopicID, 0), From: sender.id, To: receiver.id}
	for _, entry := range m.GetEntries() {
		e.Payloads = append(e.Payloads, entry.GetData())
	}
	var err error
	e.Message, err = proto.Marshal(m)
	r.check(err)
	receiver.host.Receive(e)
	r.pass(latency)
}

// A port is one broker's multiraft.Network.
type port struct {
	*network
	node uint64
}

func (p port) Send(e *peerpb.Envelope, _ bool) bool {
	reachable, _ := p.send(e)
	return reachable
}

func (p port) SendSnapshot(_ context.Context, e *peerpb.Envelope) error {
	if _, carried := p.send(e); !carried {
		return errors.New("the snapshot was lost")
	}
	return nil
}

func (p port) send(e *peerpb.Envelope) (reachable, carried bool) {
	m := message{envelope: e, due: time.Now().Add(latency)}
	if len(e.GetMessage()) > 0 {
		m.Message = new(raftpb.Message)
		if err := proto.Unmarshal(e.GetMessage(), m.Message); err != nil {
			panic(err)
		}
		for i, entry := range m.GetEntries() {
			entry.Data = e.GetPayloads()[i]
		}
	}
	p.mu.Lock()
	p.history = append(p.history, m)
	reachable = p.hosts[p.node] != nil && p.live[p.node] && p.live[stored.NodeOf(e.GetTo())]
	carried = reachable && !slices.ContainsFunc(p.drops, m.matches)
	p.mu.Unlock()
	if carried {
		p.wire <- m
	}
	return reachable, carried
}

func (p port) State(node uint64) peer.State {
	p.mu.Lock()
	defer p.mu.Unlock()
	if node != p.node && (!p.live[node] || !p.live[p.node]) {
		return peer.State{}
	}
	return peer.State{Live: true, Heard: time.Now(), Ready: true, Draining: p.draining[node]}
}

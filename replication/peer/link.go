package peer

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

const (
	// packetBytes is when a packet takes no more messages. A larger one leaves the processor's cache between its copies.
	packetBytes = 256 << 10
	// suspectHangUps in a row are no accident.
	suspectHangUps = 8
	envelopeCost   = 64 // counted for each besides its message
)

// A link is all that a broker has to do with one other.
type link struct {
	net  *Network
	node uint64
	// Calls have a connection of their own, so that they never wait behind Raft's messages.
	packets, calls *http.Transport
	poked          chan struct{}

	mu           sync.Mutex
	urgent, bulk lane
	hangUp       context.CancelCauseFunc // ends the outgoing stream; nil if there is none
	toldBoots    *stored.BootChain       // the last that the outgoing stream carried

	incoming *int // identifies the stream that is being read; nil if there is none
	address  string
	heard    time.Time
	sentMs   int64 // when the last packet was sent, by the sender's clock
	hearing  bool
	pulse    *peerpb.Pulse
	life     context.Context // nil unless it is live; ends when it no longer is
	endLife  context.CancelCauseFunc
}

// A lane is a queue of envelopes.
type lane struct {
	queue []*peerpb.Envelope
	bytes int
}

// Cost is about the memory that an envelope takes.
func Cost(e *peerpb.Envelope) int {
	bytes := envelopeCost + len(e.GetMessage())
	for _, payload := range e.GetPayloads() {
		bytes += len(payload)
	}
	return bytes
}

// take moves envelopes to p until that has its share of bytes, and returns the room that is left.
func (q *lane) take(p *peerpb.Packet, room int) int {
	n := 0
	for ; n < len(q.queue) && room > 0; n++ {
		bytes := Cost(q.queue[n])
		room, q.bytes = room-bytes, q.bytes-bytes
	}
	p.Envelopes = append(p.Envelopes, q.queue[:n]...)
	clear(q.queue[:n])
	q.queue = q.queue[n:]
	return room
}

func newLink(n *Network, node uint64) *link {
	return &link{net: n, node: node, packets: n.newTransport(), calls: n.newTransport(), poked: make(chan struct{}, 1)}
}

func (l *link) close() {
	l.packets.CloseIdleConnections()
	l.calls.CloseIdleConnections()
}

// poke has a packet sent, or the broker dialled.
func (l *link) poke() {
	select {
	case l.poked <- struct{}{}:
	default:
	}
}

var errBacklog = errors.New("too many messages are waiting")

func (l *link) enqueue(e *peerpb.Envelope, bulk bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := &l.urgent
	if bulk {
		q = &l.bulk
	}
	if l.hangUp == nil || !l.hearing {
		return false
	}
	if int64(q.bytes) > l.net.SendQueueBytes {
		if !bulk {
			l.hangUp(errBacklog) // Both ends then know that something was lost.
		}
		return false
	}
	q.queue, q.bytes = append(q.queue, e), q.bytes+Cost(e)
	l.poke()
	return true
}

// run keeps a stream open to the broker.
func (l *link) run() {
	var complaint string
	for hangUps := 0; ; {
		select {
		case <-l.poked:
		case <-l.net.ctx.Done():
			return
		}
		m, b := l.net.membership.Load(), l.net.broker(l.node)
		if m == nil || b != nil && !b.Joined() && time.Since(l.state().Heard) > silenceLimit {
			continue
		}
		began := time.Now()
		cause := l.stream(m)
		if hangUps++; !hungUp(cause) || time.Since(began) > silenceLimit {
			hangUps = 0
		}
		// A broker that is down says nothing new. One that refuses this one is worth a line.
		switch err := explain(l.node, cause, false); {
		case l.net.ctx.Err() != nil:
			return
		case errors.Is(err, errs.Forbidden):
			m.Expelled(err)
		case errors.Is(err, errs.StorageFailed):
			l.net.halt()
			m.OldCopy(err)
		case hangUps == suspectHangUps:
			l.net.Logger.Warn("a peer keeps hanging up; "+trustAdvice, "node", l.node, "error", cause)
		case !errors.Is(err, errs.Unavailable) && err.Error() != complaint:
			complaint = err.Error()
			l.net.Logger.Warn("a peer refuses this broker", "node", l.node, "error", err)
		}
		select {
		case <-time.After(heartbeatInterval / 10):
		case <-l.net.ctx.Done():
		}
	}
}

// stream sends packets until something ends that, and returns what did.
func (l *link) stream(m *membership) error {
	ctx, hangUp := context.WithCancelCause(l.net.ctx)
	defer hangUp(nil)
	stream, err := peerpbconnect.NewLinkServiceClient(l.client(l.packets)).Send(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	var watching sync.WaitGroup
	defer watching.Wait()

	l.setOutgoing(hangUp)
	defer l.setOutgoing(nil)
	p, _ := l.nextPacket()
	p.Address = l.net.Addresses[l.net.Node]
	_ = stream.Send(p) // Receive tells why it failed.
	watching.Go(func() {
		_, err := stream.Receive()
		hangUp(err)
	})
	if l.state().Live { // What was said while there was no stream is lost.
		m.PeerChanged(l.node)
	}
	for {
		select {
		case <-l.poked:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		for more := true; more; {
			if p, more = l.nextPacket(); stream.Send(p) != nil {
				break
			}
		}
	}
}

func (l *link) setOutgoing(hangUp context.CancelCauseFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hangUp, l.urgent, l.bulk = hangUp, lane{}, lane{}
	l.toldBoots = nil
}

func (l *link) nextPacket() (p *peerpb.Packet, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p = &peerpb.Packet{Pulse: l.net.pulse.Load(), HearsYou: l.hearing, TimeMs: l.net.Clock.Now().UnixMilli()}
	if chain := l.net.Boots.Own(); chain != l.toldBoots {
		p.BootChain, l.toldBoots = chain, chain
	}
	l.bulk.take(p, l.urgent.take(p, packetBytes))
	return p, l.urgent.bytes+l.bulk.bytes > 0
}

func (l *link) client(via *http.Transport) *connect.Client {
	return l.net.clientAt(via, l.node, l.net.Address(l.node))
}

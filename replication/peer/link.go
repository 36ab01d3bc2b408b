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
	// packetBytes is the size at which a packet takes no more messages. A larger packet would fall
	// out of the processor's cache between one copy and the next.
	packetBytes = 256 << 10
	// suspectDisconnects is how many unexplained disconnects in a row cause a warning, because they
	// suggest a wrong configuration.
	suspectDisconnects = 8
	envelopeCost       = 64 // an envelope's overhead, in bytes
)

// A link is this broker's connections to one other broker, and what it knows of that broker's
// liveness.
type link struct {
	net  *Network
	node uint64
	// Calls have a connection of their own, so that they never wait behind Raft's messages.
	packets, calls *http.Transport
	wakeups        chan struct{}

	mu           sync.Mutex
	urgent, bulk sendQueue
	closeStream  context.CancelCauseFunc // ends the outgoing stream; nil if there is none
	sentBoots    *stored.BootChain       // the boot chain that the outgoing stream last carried

	incoming   *int // identifies the stream that is being read; nil if there is none
	address    string
	heard      time.Time
	sentMs     int64 // when the last packet was sent, by the sender's clock
	receiving  bool
	heartbeat  *peerpb.Heartbeat
	liveCtx    context.Context // nil unless it is live; ends when it no longer is
	cancelLive context.CancelCauseFunc
}

// A sendQueue holds the envelopes that wait for the outgoing stream.
type sendQueue struct {
	queue []*peerpb.Envelope
	bytes int
}

// Cost estimates the memory that an envelope takes.
func Cost(e *peerpb.Envelope) int {
	bytes := envelopeCost + len(e.GetMessage())
	for _, payload := range e.GetPayloads() {
		bytes += len(payload)
	}
	return bytes
}

// take moves envelopes to p until they use up room, in bytes, and returns the room that is left.
func (q *sendQueue) take(p *peerpb.Packet, room int) int {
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
	return &link{net: n, node: node, packets: n.newTransport(), calls: n.newTransport(), wakeups: make(chan struct{}, 1)}
}

func (l *link) close() {
	l.packets.CloseIdleConnections()
	l.calls.CloseIdleConnections()
}

// wake makes the link's goroutine send a packet, or dial the broker if it has no stream.
func (l *link) wake() {
	select {
	case l.wakeups <- struct{}{}:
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
	if l.closeStream == nil || !l.receiving {
		return false
	}
	if int64(q.bytes) > l.net.SendQueueBytes {
		if !bulk {
			l.closeStream(errBacklog) // Closing the stream tells both ends that a message was lost.
		}
		return false
	}
	q.queue, q.bytes = append(q.queue, e), q.bytes+Cost(e)
	l.wake()
	return true
}

// run keeps a stream open to the broker.
func (l *link) run() {
	var lastWarning string
	for disconnects := 0; ; {
		select {
		case <-l.wakeups:
		case <-l.net.ctx.Done():
			return
		}
		m, b := l.net.membership.Load(), l.net.broker(l.node)
		if m == nil || b != nil && !b.Joined() && time.Since(l.state().Heard) > silenceLimit {
			continue
		}
		began := time.Now()
		cause := l.stream(m)
		disconnects++
		if !closedWithoutAnswer(cause) || time.Since(began) > silenceLimit {
			disconnects = 0
		}
		// link.update logs that the other broker is down. So log here only if it refuses this
		// broker.
		switch err := translateCallError(l.node, cause, false); {
		case l.net.ctx.Err() != nil:
			return
		case errors.Is(err, errs.Forbidden):
			m.Expelled(err)
		case errors.Is(err, errs.StorageFailed):
			l.net.halt()
			m.OldCopy(err)
		case disconnects == suspectDisconnects:
			l.net.Logger.Warn("a peer keeps hanging up; "+trustAdvice, "node", l.node, "error", cause)
		case !errors.Is(err, errs.Unavailable) && err.Error() != lastWarning:
			lastWarning = err.Error()
			l.net.Logger.Warn("a peer refuses this broker", "node", l.node, "error", err)
		}
		select {
		case <-time.After(heartbeatInterval / 10):
		case <-l.net.ctx.Done():
		}
	}
}

// stream opens the outgoing stream and sends packets until it ends. It returns the cause.
func (l *link) stream(m *membership) error {
	ctx, closeStream := context.WithCancelCause(l.net.ctx)
	defer closeStream(nil)
	stream, err := peerpbconnect.NewLinkServiceClient(l.client(l.packets)).Send(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	var watching sync.WaitGroup
	defer watching.Wait()

	l.setOutgoing(closeStream)
	defer l.setOutgoing(nil)
	p, _ := l.nextPacket()
	p.Address = l.net.Addresses[l.net.Node]
	_ = stream.Send(p) // Receive tells why it failed.
	watching.Go(func() {
		_, err := stream.Receive()
		closeStream(err)
	})
	if l.state().Live { // Messages were dropped while there was no stream.
		m.PeerChanged(l.node)
	}
	for {
		select {
		case <-l.wakeups:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		for more := true; more; {
			p, more = l.nextPacket()
			if stream.Send(p) != nil {
				break
			}
		}
	}
}

func (l *link) setOutgoing(closeStream context.CancelCauseFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closeStream, l.urgent, l.bulk = closeStream, sendQueue{}, sendQueue{}
	l.sentBoots = nil
}

func (l *link) nextPacket() (p *peerpb.Packet, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p = &peerpb.Packet{Heartbeat: l.net.heartbeat.Load(), HearsYou: l.receiving, TimeMs: l.net.Clock.Now().UnixMilli()}
	if chain := l.net.Boots.Own(); chain != l.sentBoots {
		p.BootChain, l.sentBoots = chain, chain
	}
	l.bulk.take(p, l.urgent.take(p, packetBytes))
	return p, l.urgent.bytes+l.bulk.bytes > 0
}

func (l *link) client(via *http.Transport) *connect.Client {
	return l.net.clientAt(via, l.node, l.net.Address(l.node))
}

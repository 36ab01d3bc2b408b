package peer

import (
	"context"
	"time"

	"github.com/arusmq/arus/replication/peerpb"
)

func (l *link) state() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return stateOf(l.liveCtx != nil, l.heard, l.heartbeat)
}

func (l *link) announcedAddress() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.address
}

// openIncoming records a new incoming stream. The broker may have restarted, so it counts as down
// until the stream delivers a packet.
func (l *link) openIncoming(address string) (stream *int) {
	stream = new(int)
	l.update(func() bool {
		l.incoming, l.address, l.receiving = stream, address, false
		return false
	})
	return stream
}

// notePacket records a packet's heartbeat, and reports whether its stream is still the latest.
func (l *link) notePacket(stream *int, p *peerpb.Packet) (latest bool) {
	l.update(func() bool {
		latest = l.incoming == stream
		if !latest {
			return l.liveCtx != nil
		}
		l.heard, l.receiving, l.heartbeat = time.Now(), true, p.GetHeartbeat()
		l.sentMs = p.GetTimeMs()
		return p.GetHearsYou()
	})
	return latest
}

// closeIncoming records the end of an incoming stream. This is how a killed broker is detected
// without waiting for silenceLimit.
func (l *link) closeIncoming(stream *int) {
	l.update(func() bool {
		if l.incoming == stream {
			l.incoming, l.receiving = nil, false
		}
		return l.liveCtx != nil
	})
}

func (l *link) checkSilence() {
	l.update(func() bool {
		l.receiving = l.receiving && time.Since(l.heard) < silenceLimit
		return l.liveCtx != nil
	})
}

// update calls change with the lock held, and recomputes whether the link is live. It then logs any
// difference and tells the Handler. The function change returns whether the other broker receives
// this broker's packets.
func (l *link) update(change func() (hearsUs bool)) {
	l.mu.Lock()
	wasReceiving, wasLive, heartbeat := l.receiving, l.liveCtx != nil, l.heartbeat
	live := change() && l.receiving
	switch {
	case live && !wasLive:
		l.net.everLive.Store(true)
		l.liveCtx, l.cancelLive = context.WithCancelCause(l.net.ctx)
	case wasLive && !live:
		l.cancelLive(errSilent)
		l.liveCtx, l.bulk = nil, sendQueue{}
	}
	receiving, sameHeartbeat, draining := l.receiving, sameHeartbeat(heartbeat, l.heartbeat), l.heartbeat.GetDraining()
	l.mu.Unlock()

	if receiving != wasReceiving {
		l.wake()
	}
	switch {
	case live == wasLive || l.net.ctx.Err() != nil:
	case live:
		l.net.Logger.Info("a broker is up", "node", l.node)
	case draining || !l.net.broker(l.node).Joined() && l.net.broker(l.node) != nil:
		l.net.Logger.Info("a broker has gone in good order", "node", l.node)
	default:
		l.net.Logger.Warn("a broker is down, or cut off", "node", l.node)
	}
	if live != wasLive || wasReceiving && !receiving || live && !sameHeartbeat {
		l.net.membership.Load().PeerChanged(l.node)
	}
}

package peer

import (
	"context"
	"time"

	"github.com/arusmq/arus/replication/peerpb"
)

func (l *link) state() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return stateOf(l.life != nil, l.heard, l.pulse)
}

func (l *link) announced() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.address
}

// open notes a new incoming stream. The broker may have restarted, so until that
// brings a packet it counts as dead.
func (l *link) open(address string) (stream *int) {
	stream = new(int)
	l.update(func() bool {
		l.incoming, l.address, l.hearing = stream, address, false
		return false
	})
	return stream
}

// hear notes a packet, and reports whether its stream is still the latest.
func (l *link) hear(stream *int, p *peerpb.Packet) (latest bool) {
	l.update(func() bool {
		if latest = l.incoming == stream; !latest {
			return l.life != nil
		}
		l.heard, l.hearing, l.pulse = time.Now(), true, p.GetPulse()
		l.sentMs = p.GetTimeMs()
		return p.GetHearsYou()
	})
	return latest
}

// lose notes the end of an incoming stream. That is how a killed broker is found at once.
func (l *link) lose(stream *int) {
	l.update(func() bool {
		if l.incoming == stream {
			l.incoming, l.hearing = nil, false
		}
		return l.life != nil
	})
}

func (l *link) checkSilence() {
	l.update(func() bool {
		l.hearing = l.hearing && time.Since(l.heard) < silenceLimit
		return l.life != nil
	})
}

// update runs change, which returns whether the broker hears this one, under the
// lock, and then tells whoever should know.
func (l *link) update(change func() (hearsUs bool)) {
	l.mu.Lock()
	wasHearing, wasLive, pulse := l.hearing, l.life != nil, l.pulse
	live := change() && l.hearing
	switch {
	case live && !wasLive:
		l.net.welcome.Store(true)
		l.life, l.endLife = context.WithCancelCause(l.net.ctx)
	case wasLive && !live:
		l.endLife(errSilent)
		l.life, l.bulk = nil, lane{}
	}
	hearing, samePulse, draining := l.hearing, samePulse(pulse, l.pulse), l.pulse.GetDraining()
	l.mu.Unlock()

	if hearing != wasHearing {
		l.poke()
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
	if live != wasLive || wasHearing && !hearing || live && !samePulse {
		l.net.membership.Load().PeerChanged(l.node)
	}
}

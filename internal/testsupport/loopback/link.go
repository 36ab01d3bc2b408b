// Package loopback gives tests TCP proxies on this machine that can be cut, slowed and reset. Of this module it calls
// only testport.
package loopback

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/testsupport/testport"
)

// A Direction is one of the two ways that bytes take through a link.
type Direction int

// The directions, as whoever dialled sees them.
const (
	Out Direction = iota
	Back
)

// A Tap observes one connection. It returns a reader function for each direction, which may stop reading at any time.
// Bytes are forwarded only when the tap asks for the ones after them, so the tap sees them before their receiver does.
type Tap func() (out, back func(io.Reader))

// A Link is a TCP proxy. Several faults may be active at once, and each ends when the function that it returned is
// called.
type Link struct {
	t            testing.TB
	addr, target string
	tap          Tap // may be nil
	tasks        sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	socket  net.Listener // nil while it is unplugged
	unplugs int          // calls of Unplug that are not undone yet
	cuts    [2]int       // by direction
	delay   time.Duration
	hangUps map[net.Conn]func()
}

// NewLink returns a link to target that lasts as long as the test.
func NewLink(t testing.TB, target string, tap Tap) *Link {
	l := &Link{t: t, addr: testport.Reserve(t), target: target, tap: tap, hangUps: map[net.Conn]func(){}}
	l.changed = sync.NewCond(&l.mu)
	l.listen()
	t.Cleanup(func() {
		l.Unplug()
		l.tasks.Wait()
	})
	return l
}

// Addr returns the address to dial.
func (l *Link) Addr() string { return l.addr }

// Cut blocks one direction: nothing passes, not even a close. What was sent meanwhile arrives after heal, as TCP would
// resend it.
func (l *Link) Cut(d Direction) (heal func()) {
	l.change(func() { l.cuts[d]++ })
	return func() { l.change(func() { l.cuts[d]-- }) }
}

// Slow holds up each piece of up to 32 KiB, in both directions.
func (l *Link) Slow(delay time.Duration) (heal func()) {
	l.change(func() { l.delay += delay })
	return func() { l.change(func() { l.delay -= delay }) }
}

// Reset breaks the link's connections. What a cut has held back is lost.
func (l *Link) Reset() { l.change(l.hangUp) }

// Unplug breaks the link's connections and refuses new ones. Nothing that is sent after it has returned arrives.
func (l *Link) Unplug() (plug func()) {
	l.change(func() {
		l.unplugs++
		if l.socket != nil {
			l.socket.Close()
			l.socket = nil
		}
		l.hangUp()
	})
	return func() {
		l.change(func() {
			l.unplugs--
			if l.unplugs == 0 {
				l.listen()
			}
		})
	}
}

func (l *Link) change(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
	l.changed.Broadcast()
}

func (l *Link) hangUp() {
	for _, hangUp := range l.hangUps {
		hangUp()
	}
}

func (l *Link) listen() {
	socket, err := testport.Claim(func() (net.Listener, error) { return net.Listen("tcp", l.addr) })
	if err != nil {
		l.t.Error(err)
		return
	}
	l.socket = socket
	l.tasks.Go(func() {
		for {
			near, err := socket.Accept()
			if err != nil {
				return
			}
			l.tasks.Go(func() { l.serve(socket, near) })
		}
	})
}

func (l *Link) serve(socket net.Listener, near net.Conn) {
	ctx, cancel := context.WithCancel(context.Background())
	var far net.Conn
	hangUp := func() {
		cancel()
		near.Close()
		if far != nil {
			far.Close()
		}
	}
	l.change(func() {
		l.hangUps[near] = hangUp
		if l.socket != socket {
			hangUp()
		}
	})
	defer l.change(func() {
		hangUp()
		delete(l.hangUps, near)
	})
	l.awaitPassage(ctx, Out)
	dialled, err := new(net.Dialer).DialContext(ctx, "tcp", l.target)
	l.change(func() { far = dialled })
	if err != nil || ctx.Err() != nil {
		return
	}

	out, back := func(io.Reader) {}, func(io.Reader) {}
	if l.tap != nil {
		out, back = l.tap()
	}
	var directions sync.WaitGroup
	for r, tap := range map[*relay]func(io.Reader){
		{link: l, ctx: ctx, way: Out, from: near, to: far}:  out,
		{link: l, ctx: ctx, way: Back, from: far, to: near}: back,
	} {
		directions.Go(func() {
			tap(r)
			_, _ = io.Copy(io.Discard, r) // It ends with the connection.
			l.change(hangUp)
		})
	}
	directions.Wait()
}

// A relay is one direction of a connection. Each Read first forwards the bytes that the previous Read returned.
type relay struct {
	link     *Link
	ctx      context.Context // ends when the link hangs up
	way      Direction
	from, to net.Conn
	held     []byte
	err      error
}

func (r *relay) Read(p []byte) (n int, _ error) {
	if len(r.held) > 0 && r.err == nil {
		r.link.awaitPassage(r.ctx, r.way)
		_, r.err = r.to.Write(r.held)
	}
	if r.err == nil {
		n, r.err = r.from.Read(p[:min(len(p), 32<<10)])
		r.held = append(r.held[:0], p[:n]...)
	}
	if r.err != nil {
		r.link.awaitPassage(r.ctx, r.way)
	}
	return n, r.err
}

func (l *Link) awaitPassage(ctx context.Context, d Direction) {
	l.mu.Lock()
	for l.cuts[d] > 0 && ctx.Err() == nil {
		l.changed.Wait()
	}
	delay := l.delay
	l.mu.Unlock()
	time.Sleep(delay)
}

package tests

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"testing"
)

// reserveAddress returns a loopback address that stays free for the test while nothing listens
// on it. The port is below those that Linux and macOS give to outgoing connections and to port 0.
// Holding its UDP twin keeps other tests off it, in any process.
func reserveAddress(t testing.TB) string {
	t.Helper()
	const lowest, firstEphemeral = 10_000, 32_768
	var err error
	for range 100 {
		addr := fmt.Sprint("127.0.0.1:", lowest+rand.IntN(firstEphemeral-lowest))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		if err = tryListening(addr); err == nil {
			t.Cleanup(func() { claim.Close() })
			return addr
		}
		claim.Close()
	}
	t.Fatal("found no free port: ", err)
	return ""
}

func tryListening(addr string) error {
	socket, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return socket.Close()
}

// A link is a TCP proxy that can be cut. It is then a black hole: it takes connections and passes
// nothing on, not even a close. What was sent arrives once it is healed, as TCP would resend it.
type link struct {
	socket net.Listener
	target string

	mu     sync.Mutex
	healed chan struct{} // open during a cut
}

func newLink(t testing.TB, target string) *link {
	socket, err := net.Listen("tcp", anyPort)
	check(t, err)
	l := &link{socket: socket, target: target, healed: make(chan struct{})}
	l.heal()

	// The link outlives the test's context, since brokers use it as they shut down.
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	var tasks sync.WaitGroup
	tasks.Go(func() {
		for {
			conn, err := socket.Accept()
			if err != nil {
				return
			}
			tasks.Go(func() { l.serve(ctx, conn) })
		}
	})
	t.Cleanup(func() {
		cancel()
		socket.Close()
		tasks.Wait()
	})
	return l
}

func (l *link) addr() string { return l.socket.Addr().String() }

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.healed = make(chan struct{})
}

func (l *link) heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.healed)
}

// passable waits out a cut, and reports whether it ended before ctx did.
func (l *link) passable(ctx context.Context) bool {
	l.mu.Lock()
	healed := l.healed
	l.mu.Unlock()
	select {
	case <-healed:
		return true
	case <-ctx.Done():
		return false
	}
}

func (l *link) serve(ctx context.Context, near net.Conn) {
	defer near.Close()
	if !l.passable(ctx) {
		return
	}
	far, err := net.Dial("tcp", l.target)
	if err != nil {
		return
	}
	defer far.Close()
	ctx, hangUp := context.WithCancel(ctx)
	var directions sync.WaitGroup
	directions.Go(func() { l.carry(ctx, far, near); hangUp() })
	directions.Go(func() { l.carry(ctx, near, far); hangUp() })
	<-ctx.Done()
	near.Close()
	far.Close()
	directions.Wait()
}

func (l *link) carry(ctx context.Context, to io.Writer, from io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		if !l.passable(ctx) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// withLinks makes each broker dial each other one through a link of its own.
func (c *cluster) withLinks() *cluster {
	for _, n := range c.nodes {
		n.links = map[uint64]*link{}
		for _, peer := range c.others(n) {
			n.links[peer.id] = newLink(c.t, peer.peerAddr)
		}
	}
	return c
}

// isolate cuts a broker off from its peers, in both directions. Clients still reach it.
func (n *node) isolate() {
	n.unreachable = true
	n.eachLink((*link).cut)
}

func (n *node) reconnect() {
	n.unreachable = false
	n.eachLink((*link).heal)
}

func (n *node) eachLink(do func(*link)) {
	for _, peer := range n.cluster.others(n) {
		do(n.links[peer.id])
		do(peer.links[n.id])
	}
}

func (n *node) freeze() {
	n.unreachable = true
	n.signal(syscall.SIGSTOP)
}

func (n *node) thaw() {
	n.unreachable = false
	n.signal(syscall.SIGCONT)
}

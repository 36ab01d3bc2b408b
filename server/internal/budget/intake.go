package budget

import (
	"bufio"
	"context"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// FrameBytes is the largest HTTP/2 frame that a client may send. Each connection keeps a buffer for one.
	FrameBytes = 32 << 10
	// allowance is how many unread bytes any connection may have. A call sees nothing of a frame until all of it has
	// arrived, so the allowance must hold one frame and one TLS record.
	allowance = FrameBytes + 20<<10
	// auditInterval is how long bytes must stay unread before they are taken to belong to no call.
	auditInterval = time.Second
)

// An Intake is a listener that bounds the bytes that have been read from its sockets but not yet by calls.
//
// net/http keeps reading an HTTP/2 socket whatever its handlers do, up to a flow-control window for each stream. The
// windows are large, for speed, and cannot shrink. So once the limit is reached, a connection is read only as fast as
// its calls read, and TCP slows its client down. A connection whose calls keep up is not delayed.
type Intake struct {
	*net.TCPListener
	limit  int64
	excess atomic.Int64 // the unread bytes over the allowance, summed over all connections
}

// NewIntake returns an intake of a socket's connections.
func NewIntake(socket *net.TCPListener, limit int64) *Intake {
	return &Intake{TCPListener: socket, limit: limit}
}

// Accept returns a *Conn.
func (in *Intake) Accept() (net.Conn, error) {
	socket, err := in.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return &Conn{TCPConn: socket, buffered: bufio.NewReader(socket), intake: in, changed: make(chan struct{}, 1)}, nil
}

// A Conn estimates its unread bytes as those read from the socket minus those read from request bodies. Headers, pings
// and TLS overhead reach no body, so the estimate is too high. It is corrected whenever the calls are seen to have
// read everything.
type Conn struct {
	*net.TCPConn // Its other methods, sendfile among them, are used as they are.
	// Asked is the total cost of the requests on this connection. Its calls maintain it.
	Asked atomic.Int64
	sharing

	// buffered saves the separate system call for a small frame's header. net/http does not buffer HTTP/2 reads.
	buffered *bufio.Reader
	intake   *Intake
	changed  chan struct{} // wakes a Read that waits
	holds    holdMeter
	exempt   bool

	mu             sync.Mutex
	received, read int64
	excess         int64 // its part of the intake's
	busy           int   // bodies that are unfinished and not being read, where bytes may pile up
	auditing       bool
	closed         bool
}

type connKey struct{}

// WithConn returns a context for the calls of a connection that an Intake accepted, with TLS or without.
func WithConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, beneathTLS(conn))
}

// Socket returns the Conn of a connection that an Intake accepted, with TLS or without.
func Socket(conn net.Conn) *Conn { return beneathTLS(conn).(*Conn) }

func beneathTLS(conn net.Conn) net.Conn {
	if secure, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return secure.NetConn()
	}
	return conn
}

// Exempt stops counting the bytes of a connection that an Intake accepted, with TLS or without. It is for a protocol
// that reads only what it has room for. Call it from the goroutine that reads the connection.
func Exempt(conn net.Conn) {
	c := Socket(conn)
	c.exempt = true
	c.update(func() { c.read = c.received })
}

// Peek returns the connection's next bytes without consuming them.
func (c *Conn) Peek(n int) ([]byte, error) { return c.buffered.Peek(n) }

// ConnOf returns a call's connection.
func ConnOf(ctx context.Context) *Conn { return ctx.Value(connKey{}).(*Conn) }

// Read waits while the intake is at its limit and the connection has used its allowance.
func (c *Conn) Read(p []byte) (int, error) {
	if c.exempt {
		return c.buffered.Read(p)
	}
	most := c.room()
	for ; most == 0; most = c.room() {
		if c.holds.wait(c.changed) {
			c.makeWayForConsumers()
		}
	}
	n, err := c.buffered.Read(p[:min(int64(len(p)), most)])
	c.holds.noteRead(n)
	c.update(func() {
		c.received += int64(n)
		if c.closed { // The buffer may still return bytes after Close.
			n, err = 0, net.ErrClosed
		}
	})
	return n, err
}

// room returns how much may be read. One byte past the allowance sets off the audit.
func (c *Conn) room() int64 {
	if c.intake.excess.Load() <= c.intake.limit {
		return math.MaxInt64
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(0, allowance+1-(c.received-c.read))
}

// Close closes the socket, and releases the connection's part of the intake's limit.
func (c *Conn) Close() error {
	err := c.TCPConn.Close()
	c.update(func() { c.closed = true })
	return err
}

// update makes a change under the lock, and acts on it.
func (c *Conn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	if c.read > c.received || c.closed {
		c.read = c.received
	}
	if excess := max(0, c.received-c.read-allowance); excess != c.excess {
		c.intake.excess.Add(excess - c.excess)
		c.excess = excess
		if excess == 0 {
			c.wake()
		}
	}
	if c.excess > 0 && !c.auditing {
		c.auditing = true
		read := c.read
		time.AfterFunc(auditInterval, func() { c.audit(read) })
	}
}

func (c *Conn) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// audit forgets bytes that no call will ever read, such as the rest of a request that was refused.
func (c *Conn) audit(readBefore int64) {
	c.update(func() {
		c.auditing = false
		if c.busy == 0 && c.read == readBefore {
			c.read = c.received
		}
	})
	c.wake() // The intake may have room again.
}

// A Body is a request body whose reads are counted on its Conn. Its methods must not be called concurrently.
type Body struct {
	source   io.Reader
	conn     *Conn
	finished bool
}

// Follow counts what is read of a request's body. The caller must Finish it.
func (c *Conn) Follow(body io.Reader) *Body {
	c.update(func() { c.busy++ })
	return &Body{source: body, conn: c}
}

func (b *Body) Read(p []byte) (int, error) {
	if b.finished {
		return b.source.Read(p)
	}
	c := b.conn
	var earlier int64
	c.update(func() { c.busy, earlier = c.busy-1, c.received })
	n, err := b.source.Read(p)
	b.finished = err != nil
	c.update(func() {
		// A short read emptied this body, and no other is unfinished and idle. So all that had arrived before it is
		// read.
		c.read += int64(n)
		if c.busy == 0 && n < len(p) {
			c.read = max(c.read, earlier)
		}
		if !b.finished {
			c.busy++
		}
	})
	return n, err
}

// Finish records that the call has ended, and that the rest of its body will not be read.
func (b *Body) Finish() {
	c := b.conn
	if !b.finished {
		b.finished = true
		c.update(func() { c.busy-- })
	}
}

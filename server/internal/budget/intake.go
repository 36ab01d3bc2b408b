package budget

import (
	"bufio"
	"context"
	"crypto/tls"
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
	// allowance is what any connection may have unread. A call sees nothing of a frame
	// until all of it is in, so this must hold one, and a TLS record on top.
	allowance = FrameBytes + 20<<10
	// auditInterval is how long a connection's calls must leave bytes untouched to show that they are not theirs.
	auditInterval = time.Second
)

// An Intake is a listener that bounds what its connections have read and their calls have not.
//
// net/http reads an HTTP/2 socket whatever its handlers do, up to a window for each stream. The
// windows are large, for speed, and cannot be taken back. So past the limit a connection is read
// only as fast as its calls read, and TCP holds its client back. One whose calls keep up is not delayed.
type Intake struct {
	*net.TCPListener
	limit  int64
	excess atomic.Int64 // of all connections over their allowances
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

// A Conn counts the bytes that it gives against those that its calls' bodies give. Headers,
// pings and TLS come in too and reach no body, so the difference errs on the high side.
// It is put right whenever the calls are seen to have read all that there is.
type Conn struct {
	*net.TCPConn // Its other methods, sendfile among them, are used as they are.
	// Asked is for its calls to keep a total of their requests in.
	Asked atomic.Int64
	sharing

	// buffered spares a small frame a system call for its header. net/http has no such buffer for HTTP/2.
	buffered *bufio.Reader
	intake   *Intake
	changed  chan struct{} // wakes a Read that waits
	holds    holdMeter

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
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, connKey{}, conn)
}

// ConnOf returns a call's connection.
func ConnOf(ctx context.Context) *Conn { return ctx.Value(connKey{}).(*Conn) }

// Read waits while the intake is at its limit and the connection has used its allowance.
func (c *Conn) Read(p []byte) (int, error) {
	most := c.room()
	for ; most == 0; most = c.room() {
		if c.holds.wait(c.changed) {
			c.makeWayForConsumers()
		}
	}
	n, err := c.buffered.Read(p[:min(int64(len(p)), most)])
	c.holds.noteRead(n)
	c.update(func() {
		if c.received += int64(n); c.closed { // The buffer knows nothing of that.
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

// Close closes the socket, and gives back what the connection had of the intake.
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
		if c.excess = excess; excess == 0 {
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
		if c.auditing = false; c.busy == 0 && c.read == readBefore {
			c.read = c.received
		}
	})
	c.wake() // The intake may have room again.
}

// A Body is a request's, on a Conn. Its methods must not overlap.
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
		if c.read += int64(n); c.busy == 0 && n < len(p) { // It ran dry, and no other has any left.
			c.read = max(c.read, earlier)
		}
		if !b.finished {
			c.busy++
		}
	})
	return n, err
}

// Finish says that the call has ended, and with it whatever it left unread.
func (b *Body) Finish() {
	if c := b.conn; !b.finished {
		b.finished = true
		c.update(func() { c.busy-- })
	}
}

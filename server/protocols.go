package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/kafka"
)

const (
	// greetingTimeout is how long a new connection may take to finish its TLS handshake and send its first bytes.
	greetingTimeout = 30 * time.Second
	// greetingBytes tell the protocols apart. The shortest HTTP method has three letters.
	greetingBytes = 3
	// tlsHandshakeByte begins a TLS client's first message.
	tlsHandshakeByte = 0x16
)

// A protocolSplitter lets one port serve both HTTP and Kafka's protocol. It passes the connections of Kafka's clients to
// their server, and is the listener of the others.
type protocolSplitter struct {
	net.Listener
	limit *connectionLimit
	kafka *kafka.Server

	accepted chan accepted
	open     context.Context // ends when the listener is closed
	close    context.CancelFunc
	tasks    sync.WaitGroup
}

type accepted struct {
	conn net.Conn
	err  error
}

func splitProtocols(socket net.Listener, limit *connectionLimit, kafkaServer *kafka.Server) *protocolSplitter {
	s := &protocolSplitter{Listener: socket, limit: limit, kafka: kafkaServer, accepted: make(chan accepted)}
	s.open, s.close = context.WithCancel(context.Background())
	s.tasks.Go(s.acceptAll)
	return s
}

// Accept returns the next connection that is not Kafka's.
func (s *protocolSplitter) Accept() (net.Conn, error) {
	select {
	case next := <-s.accepted:
		return next.conn, next.err
	case <-s.open.Done():
		return nil, net.ErrClosed
	}
}

// Close closes the socket, and the connections that have not yet shown their protocol.
func (s *protocolSplitter) Close() error {
	s.close()
	return s.Listener.Close()
}

// wait returns once a closed splitter's connections have ended.
func (s *protocolSplitter) wait() { s.tasks.Wait() }

func (s *protocolSplitter) acceptAll() {
	for s.open.Err() == nil {
		conn, err := s.Listener.Accept()
		if err != nil {
			s.pass(accepted{err: err}) // net/http decides whether to go on, and pauses before it asks again.
			continue
		}
		excess := s.limit.add()
		s.tasks.Go(func() { s.route(conn, excess) })
	}
}

// route serves a connection that has been counted, or passes it on. excess is how far over the limit it is.
func (s *protocolSplitter) route(conn net.Conn, excess int64) {
	timeout := greetingTimeout
	if excess > 0 {
		timeout = graceOver(excess)
	}
	socket := budget.Socket(conn)
	_ = socket.SetDeadline(time.Now().Add(timeout)) // If it fails, so does the first read.
	stop := context.AfterFunc(s.open, func() { _ = socket.Close() })
	conn, isKafka, err := greet(conn)
	stop()
	_ = socket.SetDeadline(time.Time{})
	switch {
	case err != nil:
		_ = socket.Close()
		s.limit.remove()
	case isKafka && excess > 0:
		s.kafka.Refuse(conn, s.limit.refusal())
		s.limit.remove()
	case isKafka:
		budget.Exempt(conn)
		s.kafka.Serve(conn)
		s.limit.remove()
	default:
		s.limit.remove() // The HTTP server counts it again.
		s.pass(accepted{conn: conn})
	}
}

func (s *protocolSplitter) pass(next accepted) {
	select {
	case s.accepted <- next:
	case <-s.open.Done():
		if next.conn != nil {
			_ = budget.Socket(next.conn).Close()
		}
	}
}

// greet finds a new connection's protocol. It returns a connection that still has all of its bytes.
func greet(conn net.Conn) (_ net.Conn, isKafka bool, err error) {
	secure, isTLS := conn.(*tls.Conn)
	if !isTLS {
		first, err := budget.Socket(conn).Peek(greetingBytes)
		// A TLS client that reached a cleartext port gets an answer in HTTP, which it can tell from a network failure.
		return conn, err == nil && !isHTTP(first) && first[0] != tlsHandshakeByte, err
	}
	// net/http gets the same error from a failed handshake, and reports it. Only HTTP clients negotiate a protocol.
	if secure.Handshake() != nil || secure.ConnectionState().NegotiatedProtocol != "" {
		return conn, false, nil //nolint:nilerr // As above.
	}
	peeked := &peekedTLSConn{Conn: secure, buffered: bufio.NewReaderSize(secure, greetingBytes)}
	first, err := peeked.buffered.Peek(greetingBytes)
	return peeked, err == nil && !isHTTP(first), err
}

// isHTTP reports whether a connection begins with the letters of a method. Kafka's begins with a request's size, whose
// first byte is far below any letter.
func isHTTP(first []byte) bool {
	for _, b := range first {
		if lower := b | 0x20; lower < 'a' || lower > 'z' {
			return false
		}
	}
	return true
}

// A peekedTLSConn is a TLS connection whose first bytes have been read into a buffer.
type peekedTLSConn struct {
	*tls.Conn
	buffered *bufio.Reader
}

func (c *peekedTLSConn) Read(p []byte) (int, error) { return c.buffered.Read(p) }

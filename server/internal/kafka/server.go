// Package kafka serves Kafka's wire protocol. It owns the connections of Kafka's clients: their framing, the order of
// their responses, who their callers are, and the bounds on their memory. A handler decodes its request, calls
// operations of package broker, which check the caller's grants, and encodes the results.
//
// docs/reference/kafka.md lists what is supported, and docs/internals/kafka.md explains the design.
package kafka

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/kafka/records"
	"github.com/arusmq/arus/server/internal/telemetry"
)

// Options are the parts that the handlers call, and their settings.
type Options struct {
	Broker   *broker.Broker
	Access   *auth.Authority
	Requests *budget.Requests
	Replies  *budget.Replies
	Shares   budget.Shares
	Meter    *telemetry.Meter
	Logger   *slog.Logger
	// Address is where clients are told to reach this broker. If it is empty, each is told the address that it reached.
	Address string
}

// A Server serves the connections of Kafka's clients. It is safe for concurrent use.
type Server struct {
	Options
	apis     map[int16]api // by key
	cache    *records.Cache
	refusals refusalLog
	// inflating bounds the memory of the batches that are being decompressed, and of the requests that are being decoded.
	inflating *semaphore.Weighted
	// polling bounds the memory that long polls keep while they wait.
	polling *semaphore.Weighted

	mu     sync.Mutex
	conns  map[*conn]bool
	closed bool
	active sync.WaitGroup
}

// New returns a server with no connections.
func New(o Options) *Server {
	return &Server{
		Options: o, apis: indexAPIs(), conns: map[*conn]bool{}, refusals: refusalLog{logger: o.Logger},
		cache: records.NewCache(o.Shares.KafkaCache), inflating: semaphore.NewWeighted(o.Shares.KafkaInflated),
		polling: semaphore.NewWeighted(o.Requests.Limit / 2),
	}
}

// Serve serves a connection, with TLS or without, and returns once it is closed. It reads only what it has room for.
func (s *Server) Serve(socket net.Conn) {
	c := newConn(s, socket)
	defer c.close(net.ErrClosed)
	if s.add(c) {
		defer s.remove(c)
		c.serve()
	}
}

// Refuse closes a connection that is not served, and logs and counts the cause.
func (s *Server) Refuse(socket net.Conn, cause error) {
	s.noteRefusal(socket, errs.From(cause))
	_ = beneathTLS(socket).Close() // It may be closed already.
}

// noteRefusal logs and counts why a connection is closed. Kafka's protocol has no way to tell the client.
func (s *Server) noteRefusal(socket net.Conn, refusal *errs.Error) {
	s.Meter.CallFailed(refusal.Reason)
	s.refusals.note(socket.RemoteAddr(), refusal)
}

func (s *Server) add(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.conns[c] = true
		s.active.Add(1)
	}
	return !s.closed
}

func (s *Server) remove(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	s.active.Done()
}

// Close stops reading requests. It gives the connections until ctx ends to send the responses that they owe, and then
// closes them.
func (s *Server) Close(ctx context.Context) {
	s.eachConn((*conn).stopReading)
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		s.Wait()
	}()
	select {
	case <-finished:
	case <-ctx.Done():
		s.eachConn(func(c *conn) { c.close(broker.ErrDraining) })
	}
}

// eachConn refuses new connections, and calls f for each that is open.
func (s *Server) eachConn(f func(*conn)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for c := range s.conns {
		f(c)
	}
}

// Wait returns once no handler runs. Call it after Close.
func (s *Server) Wait() { s.active.Wait() }

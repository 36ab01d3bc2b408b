// Package delivery sends records to consumers. It owns a Session for each Consume or Subscribe stream, with its
// cursors, flow control and timeouts, and implements Fetch for clients that keep their own position.
//
// It reads partitions through cluster and batchcache, and passes members' commands to coordinator. It does not call
// the server, which gives it access checks and a memory budget in a Caller.
package delivery

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/batchcache"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

const maxSessions = 20_000

// ErrDraining ends or refuses a call because the broker is shutting down.
var ErrDraining = errs.Draining.New("the broker is shutting down; connect again")

// A Hub has a broker's sessions.
type Hub struct {
	node   *cluster.Node
	groups *coordinator.Coordinator
	cache  *batchcache.Cache
	logger *slog.Logger
	peers  cluster.PeerService[sessionAPI]

	mu       sync.Mutex
	sessions map[string]*Session
	draining chan struct{} // closed by Drain
}

// NewHub returns a hub with no sessions.
func NewHub(node *cluster.Node, groups *coordinator.Coordinator, cache *batchcache.Cache, logger *slog.Logger) *Hub {
	h := &Hub{node: node, groups: groups, cache: cache, logger: logger, sessions: map[string]*Session{}, draining: make(chan struct{})}
	h.peers = cluster.NewPeerService[sessionAPI](node, sessionService{h}, peerpbconnect.NewSessionServiceClient)
	return h
}

// Open begins a session, which ends with ctx at the latest. The caller must Run it.
func (h *Hub) Open(ctx context.Context, caller Caller, open *arusv1.Open) (*Session, error) {
	if open.GetWindowBytes() < 0 || open.GetPartitionWindowBytes() < 0 {
		return nil, errs.InvalidRequest.New("a window must be positive, or 0 for none")
	}
	if err := h.node.Freshen(ctx); err != nil { // With a stale catalog, the session could be given partitions that this broker does not know.
		return nil, err
	}
	s := newSession(ctx, h, caller, fmt.Sprintf("%d.%s", h.node.ID(), rand.Text()), open)
	if err := h.add(s); err != nil {
		s.end(err)
		return nil, err
	}
	var err error
	switch role := open.GetRole().(type) {
	case *arusv1.Open_Join:
		err = s.join(role.Join)
	case *arusv1.Open_Read:
		err = s.openReader(role.Read)
	default:
		err = errs.InvalidRequest.New("the stream must begin with open, and that with either join or read")
	}
	if err != nil {
		s.end(err)
		s.release()
		return nil, err
	}
	return s, nil
}

func (h *Hub) add(s *Session) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-h.draining:
		return ErrDraining
	default:
	}
	if len(h.sessions) >= maxSessions {
		return errs.Overloaded.New("the broker has %d consuming streams, which is the limit; try again, or use another", maxSessions)
	}
	h.sessions[s.id] = s
	return nil
}

func (h *Hub) remove(s *Session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sessions, s.id)
}

// session returns the open session with this id, and fails if another principal opened it.
func (h *Hub) session(id, principal string) (*Session, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch s := h.sessions[id]; {
	case s == nil:
		return nil, errs.SessionNotFound.New("the session has ended, or never was; subscribe again")
	case s.caller.Principal != principal:
		return nil, errs.Forbidden.New("the session is another principal's")
	default:
		return s, nil
	}
}

// Drain refuses new sessions, ends long polls and stops deliveries. Members have
// until the timeout, or the end of ctx, to commit. It returns when all sessions
// have ended, though their streams may still be waiting for clients to read.
func (h *Hub) Drain(ctx context.Context, timeout time.Duration) {
	h.mu.Lock()
	close(h.draining)
	sessions := slices.Collect(maps.Values(h.sessions))
	h.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, s := range sessions {
		s.drain(timeout)
	}
	for _, s := range sessions {
		select {
		case <-s.ctx.Done():
		case <-ctx.Done():
			s.end(ErrDraining)
		}
	}
}

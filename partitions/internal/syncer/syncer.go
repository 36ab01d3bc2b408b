// Package syncer is group commit for a whole broker.
//
// It works in rounds and has no timer: a request that finds it idle starts a
// round at once, and whatever arrives meanwhile forms the next one.
package syncer

import (
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Parallelism bounds the fsyncs in flight. Running them side by side lets the
// file system fold them into one commit of its own journal.
const Parallelism = 32

// ErrClosed answers a request made after Close.
var ErrClosed = errors.New("the log is closed")

// A Target is a log. It must be comparable.
type Target interface {
	// Flush makes all that was written before the call durable.
	Flush() error
}

// A round holds each target's waiters in call order. Its size is bounded by the
// writes that callers keep in flight.
type round map[Target][]func(error)

// Syncer owns one goroutine, from New to Close.
type Syncer struct {
	stopped chan struct{}

	mu      sync.Mutex
	wake    sync.Cond
	next    round
	closing bool
	late    []func(error) // requests made during Close, which must not overtake earlier ones
	closed  bool
}

// New starts a syncer.
func New() *Syncer {
	s := &Syncer{stopped: make(chan struct{}), next: round{}}
	s.wake.L = &s.mu
	go s.run()
	return s
}

// Sync calls done once t has been flushed, with no lock held. It does not wait.
func (s *Syncer) Sync(t Target, done func(error)) {
	s.mu.Lock()
	closed := s.closed
	switch {
	case closed:
	case s.closing:
		s.late = append(s.late, done)
	default:
		s.next[t] = append(s.next[t], done)
		s.wake.Signal()
	}
	s.mu.Unlock()
	if closed {
		done(ErrClosed)
	}
}

// Close serves the requests made so far and stops.
func (s *Syncer) Close() {
	s.mu.Lock()
	s.closing = true
	s.wake.Signal()
	s.mu.Unlock()
	<-s.stopped
}

func (s *Syncer) run() {
	defer close(s.stopped)
	for r := s.takeRound(); len(r) > 0; r = s.takeRound() {
		r.commit()
	}
	for late := s.takeLate(); len(late) > 0; late = s.takeLate() {
		for _, done := range late {
			done(ErrClosed)
		}
	}
}

// takeRound waits for requests. It returns none only when closing.
func (s *Syncer) takeRound() round {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.next) == 0 && !s.closing {
		s.wake.Wait()
	}
	r := s.next
	s.next = round{}
	return r
}

func (s *Syncer) takeLate() []func(error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	late := s.late
	s.late, s.closed = nil, len(late) == 0
	return late
}

// commit makes a round durable and tells its waiters. It sees every target of
// the round at once, and is the only place that decides how they become durable.
func (r round) commit() {
	var g errgroup.Group
	g.SetLimit(Parallelism)
	for t, waiters := range r {
		g.Go(func() error {
			err := t.Flush()
			for _, done := range waiters {
				done(err)
			}
			return nil
		})
	}
	_ = g.Wait() // errors went to the waiters
}

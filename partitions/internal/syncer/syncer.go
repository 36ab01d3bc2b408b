// Package syncer does group commit for a whole broker. It owns the queue of sync requests and the goroutine that serves
// them. The I/O is done by a function that it is given, and it calls no other package of this module.
//
// It works in rounds and has no timer: a request that finds it idle starts a
// round at once, and whatever arrives meanwhile forms the next one.
package syncer

import (
	"errors"
	"sync"
)

// Parallelism bounds the fsyncs in flight. Running them side by side lets the
// file system fold them into one commit of its own journal.
const Parallelism = 32

// ErrClosed answers a request made after Close.
var ErrClosed = errors.New("the log is closed")

// A Round holds each target's waiters in call order. Its size is bounded by the
// writes that callers keep in flight.
type Round[Target comparable] map[Target][]func(error)

// Answer tells a target's waiters how its sync ended.
func (r Round[Target]) Answer(t Target, err error) {
	for _, done := range r[t] {
		done(err)
	}
}

// Syncer owns one goroutine, from New to Close.
type Syncer[Target comparable] struct {
	commit  func(Round[Target])
	stopped chan struct{}

	mu      sync.Mutex
	wake    sync.Cond
	next    Round[Target]
	closing bool
	late    []func(error) // requests made during Close, which must not overtake earlier ones
	closed  bool
}

// New starts a syncer. For each round, commit makes all that was written to its
// targets durable, and answers each of them once.
func New[Target comparable](commit func(Round[Target])) *Syncer[Target] {
	s := &Syncer[Target]{commit: commit, stopped: make(chan struct{}), next: Round[Target]{}}
	s.wake.L = &s.mu
	go s.run()
	return s
}

// Sync calls done once t is durable, with no lock held. It does not wait.
func (s *Syncer[Target]) Sync(t Target, done func(error)) {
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
func (s *Syncer[Target]) Close() {
	s.mu.Lock()
	s.closing = true
	s.wake.Signal()
	s.mu.Unlock()
	<-s.stopped
}

func (s *Syncer[Target]) run() {
	defer close(s.stopped)
	for r := s.takeRound(); len(r) > 0; r = s.takeRound() {
		s.commit(r)
	}
	for late := s.takeLate(); len(late) > 0; late = s.takeLate() {
		for _, done := range late {
			done(ErrClosed)
		}
	}
}

// takeRound waits for requests. It returns none only when closing.
func (s *Syncer[Target]) takeRound() Round[Target] {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.next) == 0 && !s.closing {
		s.wake.Wait()
	}
	r := s.next
	s.next = Round[Target]{}
	return r
}

func (s *Syncer[Target]) takeLate() []func(error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	late := s.late
	s.late, s.closed = nil, len(late) == 0
	return late
}

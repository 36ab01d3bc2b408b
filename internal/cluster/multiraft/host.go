// Package multiraft drives many Raft groups with a fixed pool of workers. A
// group with nothing to do has no goroutine and no timer.
package multiraft

import (
	"log/slog"
	"runtime"
	"sync"
)

// A Host runs one broker's Raft groups.
type Host struct {
	id      uint64
	logger  *slog.Logger
	workers sync.WaitGroup

	mu     sync.Mutex
	work   sync.Cond // signalled when the queue grows or the host closes
	queue  []*Group  // holds each group at most once
	closed bool
}

// A turn is where a group stands with the workers, of whom only one has it at a time.
type turn int

const (
	idle turn = iota
	queued
	running
	runningAndWoken // goes back in the queue afterwards
)

// NewHost starts the workers of the broker with this Raft id.
func NewHost(id uint64, logger *slog.Logger) *Host {
	h := &Host{id: id, logger: logger}
	h.work.L = &h.mu
	// Workers write files and now and then wait for Pebble, so there are more of them than cores.
	for range max(8, 2*runtime.GOMAXPROCS(0)) {
		h.workers.Go(func() {
			for g := h.take(); g != nil; g = h.take() {
				g.advance()
				h.giveBack(g)
			}
		})
	}
	return h
}

// ID returns the broker's Raft id.
func (h *Host) ID() uint64 { return h.id }

// Close ends the workers. Stop the groups first.
func (h *Host) Close() {
	h.mu.Lock()
	h.closed = true
	h.work.Broadcast()
	h.mu.Unlock()
	h.workers.Wait()
}

// wake makes sure that a worker will look at g after this call.
func (h *Host) wake(g *Group) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch g.turn {
	case idle:
		h.enqueue(g)
	case running:
		g.turn = runningAndWoken
	}
}

func (h *Host) enqueue(g *Group) {
	g.turn = queued
	h.queue = append(h.queue, g)
	h.work.Signal()
}

func (h *Host) take() *Group {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.queue) == 0 && !h.closed {
		h.work.Wait()
	}
	if h.closed {
		return nil
	}
	g := h.queue[0]
	h.queue[0], h.queue = nil, h.queue[1:]
	g.turn = running
	return g
}

func (h *Host) giveBack(g *Group) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if g.turn == runningAndWoken {
		h.enqueue(g)
	} else {
		g.turn = idle
	}
}

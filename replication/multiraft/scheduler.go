package multiraft

import (
	"context"
	"sync"
	"time"
)

// A scheduler decides which group each worker runs next, and which groups get ticks. It is safe for
// concurrent use, and takes no other lock while it holds its own.
type scheduler struct {
	ctx context.Context // once it ends, dequeue returns nil

	mu             sync.Mutex
	work           sync.Cond       // signalled when a queue grows or ctx ends
	queue          []*Group        // holds each group at most once
	essentialQueue []*Group        // is served before queue
	awake          map[*Group]bool // the groups that are not quiesced, and so get ticks
}

func newScheduler(ctx context.Context) *scheduler {
	s := &scheduler{ctx: ctx, awake: map[*Group]bool{}}
	s.work.L = &s.mu
	return s
}

// A workState says whether a group is waiting for a worker or is being run by one. At most one
// worker runs a group at a time.
type workState int

const (
	idle workState = iota
	queued
	running
	runningAndRescheduled // goes back in the queue afterwards
)

func (s *scheduler) setAwake(g *Group, awake bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if awake {
		s.awake[g] = true
	} else {
		delete(s.awake, g)
	}
}

// tickLoop ticks the groups that are not quiesced. A group has at most one tick pending. If the
// workers fall behind, Raft's time therefore slows down, and no election starts because of the
// delay.
func (s *scheduler) tickLoop() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		for g := range s.awake {
			g.ticked.Store(true)
			s.scheduleLocked(g)
		}
		s.mu.Unlock()
	}
}

// schedule makes sure that a worker starts a turn on g after this call.
func (s *scheduler) schedule(g *Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduleLocked(g)
}

func (s *scheduler) scheduleLocked(g *Group) {
	switch g.workState {
	case idle:
		s.enqueue(g)
	case running:
		g.workState = runningAndRescheduled
	}
}

func (s *scheduler) enqueue(g *Group) {
	g.workState = queued
	if g.config.Essential { // Every call depends on these groups, so they must not wait behind thousands of partitions.
		s.essentialQueue = append(s.essentialQueue, g)
	} else {
		s.queue = append(s.queue, g)
	}
	s.work.Signal()
}

// dequeue waits for a group that needs a worker. It returns nil once the host has closed.
func (s *scheduler) dequeue() *Group {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue)+len(s.essentialQueue) == 0 && s.ctx.Err() == nil {
		s.work.Wait()
	}
	if s.ctx.Err() != nil {
		return nil
	}
	queue := &s.queue
	if len(s.essentialQueue) > 0 {
		queue = &s.essentialQueue
	}
	g := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	g.workState = running
	return g
}

// finish ends a worker's turn on g.
func (s *scheduler) finish(g *Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.workState == runningAndRescheduled {
		s.enqueue(g)
	} else {
		g.workState = idle
	}
}

// close calls cancel, which must end ctx, and wakes the workers. It holds the lock meanwhile, so
// that no worker can check ctx and then miss the signal.
func (s *scheduler) close(cancel context.CancelFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cancel()
	s.work.Broadcast()
}

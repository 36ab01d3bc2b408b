package budget

import (
	"sync"
	"time"
)

// Backpressure applies to a whole connection, so a consumer's commits and heartbeats wait behind the batches of any
// producer that shares it. If that lasts too long, the producers are told to give way.

const (
	// A connection's producers give way once it has waited a total of maxHoldTime while reading fewer than holdBytes.
	maxHoldTime = time.Second
	// holdBytes is about a stream's window, which is how much of one producer can be ahead of a commit.
	holdBytes = 2 << 20
)

// sharing knows the consumers and producers of one connection. It is safe for concurrent use.
type sharing struct {
	mu        sync.Mutex
	consumers int
	producers map[*func()]bool
}

// AddConsumer says that the connection carries a consuming session, until remove is called.
func (s *sharing) AddConsumer() (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.consumers++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.consumers--
	}
}

// AddProducer says that the connection carries a stream of batches, until remove is called.
// giveWay, which must not block, is called whenever a consumer has waited too long.
func (s *sharing) AddProducer(giveWay func()) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.producers == nil {
		s.producers = map[*func()]bool{}
	}
	s.producers[&giveWay] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.producers, &giveWay)
	}
}

// makeWayForConsumers tells the producers to give way, if there is any consumer.
func (s *sharing) makeWayForConsumers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.consumers == 0 {
		return
	}
	for giveWay := range s.producers {
		(*giveWay)()
	}
}

// A holdMeter adds up how long a connection has been held back lately. It is for the connection's reader alone.
type holdMeter struct {
	held time.Duration
	read int
}

func (m *holdMeter) noteRead(bytes int) {
	m.read += bytes
	if m.read >= holdBytes {
		*m = holdMeter{}
	}
}

// wait waits for a signal, or until the connection has been held back for too long, and reports whether it has.
func (m *holdMeter) wait(signal <-chan struct{}) (tooLong bool) {
	began := time.Now()
	select {
	case <-signal:
		m.held += time.Since(began)
		return false
	case <-time.After(maxHoldTime - m.held):
		*m = holdMeter{}
		return true
	}
}

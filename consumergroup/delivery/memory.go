package delivery

import (
	"context"
)

const (
	// tightBytes is how much one turn reads while memory is short. Small reads let many slow clients share the memory.
	tightBytes = 32 << 10
	// eventCost is about how much memory an event takes while it waits to be sent.
	eventCost = 256
	// copies is how many times a delivery is in memory: as stored, decompressed and encoded.
	copies = 3
)

// readCost returns the memory to reserve for reading about maxBytes of a topic. It allows for one record that is
// larger.
func (h *Hub) readCost(topicID string, maxBytes int) int64 {
	return copies * max(int64(maxBytes), int64(h.node.Catalog.ByID(topicID).GetConfig().GetMaxRecordBytes()))
}

// reserve reserves memory for the session's next read. It returns false if there is nothing to read, or no memory yet.
// It does not block, so that a session which waits for memory still answers commands and sends heartbeats.
func (s *Session) reserve() bool {
	topicID := s.nextTopic()
	if topicID == "" {
		s.memory.Hold(0)
		return false
	}
	return s.memory.Reserve(s.hub.readCost(topicID, deliveryBytes))
}

// nextTopic returns the id of the topic whose turn it is, or "". It first puts the cursors that were held back because
// of suspects on the ready list again.
func (s *Session) nextTopic() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cursors.ready = append(s.cursors.ready, s.cursors.suspects.release()...)
	switch {
	case s.queueMember != nil && len(s.queueMember.grants) > 0:
		return s.queueMember.grants[0].TopicID
	case len(s.cursors.ready) > 0 && s.cursors.window.open():
		return s.cursors.ready[0].topicID
	}
	return ""
}

// awaitMemory returns once a call has reserved cost bytes.
func (h *Hub) awaitMemory(ctx context.Context, memory Memory, cost int64) error {
	for !memory.Reserve(cost) {
		select {
		case <-memory.Granted():
		case <-h.draining:
			return ErrDraining
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// turnBuffers returns the buffers for one turn, and how much to read into them. While memory is tight it avoids the
// pool, because pooled buffers might be large already.
func (s *Session) turnBuffers() (b *buffers, maxBytes int) {
	if s.memory.Tight() {
		return new(buffers), tightBytes
	}
	return newBuffers(), deliveryBytes
}

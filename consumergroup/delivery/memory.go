package delivery

import (
	"context"
)

const (
	// tightBytes is read for one turn while memory is short, so that many slow clients fit where few would.
	tightBytes = 32 << 10
	// eventCost is about what an event takes while it waits to be sent.
	eventCost = 256
	// copies is how often a delivery is in memory: as it is stored, decompressed and encoded.
	copies = 3
)

// readCost is the room that reading about maxBytes of a topic may take. One record can be larger.
func (h *Hub) readCost(topicID string, maxBytes int) int64 {
	return copies * max(int64(maxBytes), int64(h.node.Catalog.ByID(topicID).GetConfig().GetMaxRecordBytes()))
}

// reserve reports whether the session has records to read, and room for them. It does not
// wait, so that a session which is in line still answers commands and sends heartbeats.
func (s *Session) reserve() bool {
	topicID := s.nextTopic()
	if topicID == "" {
		s.memory.Hold(0)
		return false
	}
	return s.memory.Reserve(s.hub.readCost(topicID, deliveryBytes))
}

// nextTopic returns the id of the topic whose turn it is, or "". Cursors that were held back get another try.
func (s *Session) nextTopic() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = append(s.ready, s.suspects.release()...)
	switch {
	case s.queueMember != nil && len(s.queueMember.grants) > 0:
		return s.queueMember.grants[0].TopicID
	case len(s.ready) > 0 && s.window.open():
		return s.ready[0].topicID
	}
	return ""
}

// awaitMemory returns once a call may read records that cost so much.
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

// turnBuffers returns the buffers for one turn, and how much to read into them. Pooled ones may be large already.
func (s *Session) turnBuffers() (b *buffers, maxBytes int) {
	if s.memory.Tight() {
		return new(buffers), tightBytes
	}
	return newBuffers(), deliveryBytes
}

package delivery

import (
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// expiryRetry is how long a cursor waits if its group cannot take its expired records yet.
const expiryRetry = 50 * time.Millisecond

// An expiryCheck finds the expired records in one turn of a stream group's member. A nil one finds none.
type expiryCheck struct {
	node *cluster.Node
	// The records of a batch share their append time, so the last age is kept.
	appendTime int64
	age        time.Duration
}

// newExpiryCheck returns nil unless a run of c's stored frames may have records that expire for this session. Those of a
// group's own topics do not: their time to live was meant for their first topic.
func (s *Session) newExpiryCheck(c *cursor, run []byte) (*expiryCheck, error) {
	if s.member == nil || names.Reserved(c.topic) || !batch.HasTTL(run) {
		return nil, nil
	}
	age, known := s.hub.node.Age(time.UnixMilli(0))
	if !known {
		return nil, errs.Unavailable.New("this broker has yet to compare its clock with the others, so it cannot tell which records have expired")
	}
	return &expiryCheck{node: s.hub.node, age: age}, nil
}

// expiredAfter returns the record's time to live if that has passed, and otherwise 0.
func (e *expiryCheck) expiredAfter(item batch.Item) time.Duration {
	if e == nil {
		return 0
	}
	if item.AppendTime != e.appendTime {
		e.appendTime = item.AppendTime
		e.age, _ = e.node.Age(time.UnixMilli(item.AppendTime))
	}
	if _, ttl := item.KeyAndTTL(); ttl < e.age {
		return ttl
	}
	return 0
}

// skipExpired adds an expired record to a turn that began at the offset from. It returns false if the turn has no room.
func (t *turn) skipExpired(from, offset int64, ttl time.Duration) bool {
	if len(t.expired) == consumergroup.MaxSkippedExpired {
		return false
	}
	start := max(from, t.shown)
	if n := len(t.expired); n > 0 {
		start = max(start, t.expired[n-1].Offset+1)
	}
	t.expired = append(t.expired, consumergroup.ExpiredRecord{Offset: offset, TTL: ttl, Start: start})
	return true
}

// deadLetterExpired waits until the group has promised to dead-letter a turn's expired records. Only then may the cursor
// pass them, since a commit could follow. If it returns false, the cursor reads them again a little later.
func (s *Session) deadLetterExpired(c *cursor, from int64, expired []consumergroup.ExpiredRecord) bool {
	result := make(chan error, 1)
	s.member.conn.Do(consumergroup.SkipExpired{Epoch: c.epoch, Start: from, Records: expired}, func(err error) { result <- err })
	select {
	case err := <-result:
		if err == nil {
			return true
		}
	case <-s.ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.phase == flowing {
		s.cursors.delay(c, expiryRetry)
	}
	return false
}

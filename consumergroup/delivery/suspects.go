package delivery

import (
	"math"
	"slices"
	"time"

	"github.com/arusmq/arus/consumergroup"
)

// A loss is a stream member's client vanishing with uncommitted records. After several losses in a row at the same
// records, those records are suspects: one of them might be what crashes the consumer. A session then delivers them so
// that the next loss shows which record is to blame. The first suspect is sent alone, while no other record of any
// partition is uncommitted. The others are sent in chunks, each after the previous chunk is committed, so that the
// committed offset follows the consumer closely. The chunks grow, so that harmless records cost few round trips.

const (
	// A chunk is one record, and one more for each chunkDivisor records that were delivered before it.
	chunkDivisor = 32
	// A chunk that takes longer than slowChunk to commit is followed by a chunk of twice the size. The member either
	// commits on a timer, or is so slow that its commits keep up anyway.
	slowChunk = time.Second
	// firstCommitWait is how long records are held back from a member that might be waiting for more records before it
	// commits. It doubles with each further loss, in case the record takes a long time to crash the member.
	firstCommitWait = 5 * time.Second
)

// An isolation is the state of delivering one epoch's suspects.
type isolation struct {
	end    int64 // the offset after the last suspect
	wait   time.Duration
	sent   int // how many records have been sent
	chunk  int // how many records the last chunk had
	sentAt time.Time
}

// nextChunk returns how many records to deliver, now that all before them are committed.
func (p *isolation) nextChunk(now time.Time) int {
	if p.sent > 0 && now.Sub(p.sentAt) > slowChunk {
		return 2 * p.chunk
	}
	return max(p.chunk, 1+p.sent/chunkDivisor)
}

// suspects decides which of a session's cursors must wait because of suspects. The session's lock guards it.
type suspects struct {
	isolations map[*cursor]*isolation
	// firsts are the cursors whose first suspect is yet to be committed, in the order of their turns.
	firsts []*cursor
	// heldBack are cursors that were ready, and were refused their turn.
	heldBack []*cursor
	// heldSince is when a cursor was first held back after the member's last commit, or zero.
	heldSince time.Time
}

// add begins an isolation if an epoch starts at suspects.
func (s *suspects) add(c *cursor, a consumergroup.Assignment) {
	if a.Losses == 0 {
		return
	}
	if s.isolations == nil {
		s.isolations = map[*cursor]*isolation{}
	}
	const maxDoublings = 16
	doublings := min(max(a.Losses-2, 0), maxDoublings)
	s.isolations[c] = &isolation{end: a.SuspectEnd, wait: firstCommitWait << doublings}
	s.firsts = append(s.firsts, c)
}

// remove ends a cursor's isolation, if it has one.
func (s *suspects) remove(c *cursor) {
	if s.isolations[c] != nil {
		delete(s.isolations, c)
		s.removeFirst(c)
	}
}

func (s *suspects) removeFirst(c *cursor) {
	if i := slices.Index(s.firsts, c); i >= 0 {
		s.firsts = slices.Delete(s.firsts, i, i+1)
	}
}

// isolated returns the cursor whose first suspect is being delivered alone, or nil. No other cursor is allowed to
// deliver meanwhile.
func (s *suspects) isolated() *cursor {
	for _, c := range s.firsts {
		if !c.paused && (c.phase == flowing && !c.atCut() || c.uncommitted()) {
			return c
		}
	}
	return nil
}

// admit reports whether a ready cursor may have its turn. If not, it adds the cursor to heldBack, until release returns
// it.
func (s *suspects) admit(c *cursor, all map[consumergroup.Epoch]*cursor) bool {
	if len(s.isolations) == 0 || s.mayDeliver(c, all) {
		return true
	}
	if s.heldSince.IsZero() {
		s.heldSince = time.Now()
	}
	c.queued, s.heldBack = true, append(s.heldBack, c)
	return false
}

func (s *suspects) mayDeliver(c *cursor, all map[consumergroup.Epoch]*cursor) bool {
	switch s.isolated() {
	case nil:
		return s.isolations[c] == nil || !c.uncommitted()
	case c:
		for _, other := range all {
			if other.uncommitted() && (other == c || !other.paused) {
				return false
			}
		}
		return true
	}
	return false
}

// release returns the cursors that were held back, to be considered again.
func (s *suspects) release() []*cursor {
	released := s.heldBack
	s.heldBack = nil
	return released
}

// recordLimit returns the most records that a cursor's turn may deliver.
func (s *suspects) recordLimit(c *cursor) int {
	if p := s.isolations[c]; p != nil {
		return p.nextChunk(time.Now())
	}
	return noRecordLimit
}

const noRecordLimit = math.MaxInt

// delivered updates the cursor's isolation, if it has one, after the cursor has advanced past the turn t.
func (s *suspects) delivered(c *cursor, t turn) {
	p := s.isolations[c]
	switch {
	case p == nil:
	case t.records:
		p.sent, p.chunk, p.sentAt = p.sent+t.count, t.count, time.Now()
	case t.atEnd || c.next >= p.end: // The suspects are gone, or the group's filters leave them out.
		s.remove(c)
	}
}

// committed notes that the member has committed records of a cursor, or failed one.
func (s *suspects) committed(c *cursor) {
	s.heldSince = time.Time{}
	switch p := s.isolations[c]; {
	case p == nil:
	case c.committed >= p.end || c.phase >= finished:
		s.remove(c)
	case p.sent > 0 && !c.uncommitted():
		s.removeFirst(c)
	}
}

// giveUp ends all isolations if records have been held back for too long with no commit from the member. The timeout is
// the longest wait of any isolation, but at most limit. It reports whether it ended them.
func (s *suspects) giveUp(now time.Time, limit time.Duration) bool {
	if len(s.heldBack) == 0 {
		s.heldSince = time.Time{}
		return false
	}
	var wait time.Duration
	for _, p := range s.isolations {
		wait = max(wait, p.wait)
	}
	if s.heldSince.IsZero() || now.Sub(s.heldSince) < min(wait, limit) {
		return false
	}
	s.isolations, s.firsts, s.heldSince = nil, nil, time.Time{}
	return true
}

package delivery

import (
	"time"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/errs"
)

func (m *member) wakeWatchdog() {
	select {
	case m.recheck <- struct{}{}:
	default:
	}
}

// watchdog runs for as long as a member's session. It releases revoked partitions for a client that does not release
// them itself, commits past the records that filters left out, and evicts the member if its client misses heartbeats or
// makes no progress.
func (m *member) watchdog() {
	s := m.session
	ticker := time.NewTicker(min(m.sessionTimeout, m.progressTimeout, 4*time.Second) / 4)
	defer ticker.Stop()
	var draining <-chan struct{}
	if s.queueMember != nil {
		draining = s.hub.draining
	}
	for {
		select {
		case <-draining:
			draining = nil
			m.sendOwnCommand(consumergroup.Retire{})
		case <-ticker.C:
			m.commitSkipped(func(*cursor) bool { return true })
			m.passGapsAtCuts()
			m.limitHoldingBack(time.Now())
		case <-m.recheck:
			m.commitSkipped((*cursor).atCut)
		case <-s.ctx.Done():
			return
		}
		for _, epoch := range m.releasableEpochs() {
			// If this is refused, the next tick tries again, until the coordinator's deadline takes the partition.
			s.releaseEpoch(epoch, func(error) {})
		}
		if silent, cause := m.overdue(time.Now()); cause != nil {
			s.hub.logger.Warn("a member is evicted", "group", m.group, "member", m.id, "cause", cause)
			m.reportClientLost(!silent && !m.commitsEach)
			s.leave(func(error) {})
			s.end(cause)
			return
		}
	}
}

// commitSkipped commits past holes, expired records and the records that a member's filters left out, in each chosen partition where it
// has committed all that it was sent. It does not commit past a gap. The member must do that itself, to prove that it has seen the gap.
func (m *member) commitSkipped(chosen func(*cursor) bool) {
	s := m.session
	skipped := map[*cursor]int64{}
	s.mu.Lock()
	for _, c := range s.cursors.byEpoch {
		if c.phase < finished && c.committed < c.next && c.committed >= max(c.delivered, c.gapEnd) && chosen(c) {
			skipped[c] = c.next
		}
	}
	s.mu.Unlock()
	for c, offset := range skipped {
		m.commitAt(c, offset, func(error) {}) // If this is refused, the next tick tries again.
	}
}

// passGapsAtCuts lets commitSkipped commit past a gap that no record follows before a cut. A client that commits only
// the records that it has processed would otherwise never reach the cut. The client has one tick to receive the gap.
func (m *member) passGapsAtCuts() {
	s := m.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.cursors.byEpoch {
		if c.atCut() && c.committed < c.limit.Offset {
			c.gapEnd = 0
		}
	}
}

// limitHoldingBack stops isolating suspects if the member seems to wait for more records before it commits.
func (m *member) limitHoldingBack(now time.Time) {
	s := m.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if !m.commitsEach && s.cursors.suspects.giveUp(now, m.progressTimeout/2) {
		m.idleSince = time.Time{}
		s.outbox.wakeSender()
	}
}

// releasableEpochs returns the revoked epochs that the broker should release on the member's behalf.
func (m *member) releasableEpochs() (epochs []consumergroup.Epoch) {
	s := m.session
	if m.releases {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for epoch, c := range s.cursors.byEpoch {
		if c.phase == revoked && !c.uncommitted() {
			epochs = append(epochs, epoch)
		}
	}
	return epochs
}

// overdue returns why the member is to be evicted, or nil, and whether that is for missing its heartbeats.
func (m *member) overdue(now time.Time) (silent bool, cause error) {
	s := m.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.heartbeats && now.Sub(m.lastHeard) > m.sessionTimeout {
		return true, errs.MemberEvicted.New("member %q sent no heartbeat for %v; it may join again", m.id, m.sessionTimeout)
	}
	hasUncommitted := false
	for _, c := range s.cursors.byEpoch {
		hasUncommitted = hasUncommitted || c.uncommitted() && !c.paused
	}
	switch {
	case !hasUncommitted:
		m.idleSince = time.Time{}
	case m.idleSince.IsZero():
		m.idleSince = now
	case now.Sub(m.idleSince) > m.progressTimeout:
		return false, errs.MemberEvicted.New("member %q held records for %v and committed none; "+
			"commit sooner, pause, or join with a longer progress timeout", m.id, m.progressTimeout)
	}
	return false, nil
}

package arus

import (
	"slices"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// An ackTracker holds the acks and failures that the broker has not confirmed yet. They outlive their stream, and are
// safe to send twice. The consumer's lock guards it.
//
// Releases are not tracked. A release that was sent twice might give back a later delivery of its record, and the
// broker takes back any record that the next Join does not name anyway.
type ledger struct {
	unconfirmed map[*settle]struct{}
	count       int                  // the number of records in them
	lastAck     map[uint64]*settle   // by epoch
	fails       map[recordID]*settle // all that are failures
}

// A settlement acknowledges records of one epoch, or fails one.
type settle struct {
	records *arusv1.Offsets
	fail    *arusv1.Fail // nil for an ack

	command *arusv1.Command // as last posted; nil until it is
	pause   backoff
}

func newLedger() ledger {
	return ledger{unconfirmed: map[*settle]struct{}{}, lastAck: map[uint64]*settle{}, fails: map[recordID]*settle{}}
}

func (l *ledger) open(id recordID, fail *arusv1.Fail) *settle {
	s := &settle{records: &arusv1.Offsets{Epoch: id.epoch, Offsets: []int64{id.offset}}, fail: fail}
	l.unconfirmed[s] = struct{}{}
	l.count++
	if fail != nil {
		l.fails[id] = s
	} else {
		l.lastAck[id.epoch] = s
	}
	return s
}

func (l *ledger) has(s *settle) bool {
	_, ok := l.unconfirmed[s]
	return ok
}

// forget removes a settlement that the tracker has.
func (l *ledger) forget(s *settle) {
	delete(l.unconfirmed, s)
	l.count -= len(s.records.GetOffsets())
	if epoch := s.records.GetEpoch(); s.fail != nil {
		delete(l.fails, recordID{epoch, s.fail.GetOffset()})
	} else if l.lastAck[epoch] == s {
		delete(l.lastAck, epoch)
	}
}

// deliveredAgain forgets a record's unconfirmed failure. A new delivery shows that the broker has applied the failure,
// although its reply is still to come, and id now refers to the new delivery.
func (l *ledger) deliveredAgain(id recordID) {
	if s := l.fails[id]; s != nil {
		l.forget(s)
	}
}

// keepOnly forgets the records for which keep returns false. No stream may be sending them.
func (l *ledger) keepOnly(keep func(recordID) bool) {
	for s := range l.unconfirmed {
		l.count -= len(s.records.Offsets)
		s.records.Offsets = slices.DeleteFunc(s.records.Offsets, func(offset int64) bool {
			return !keep(recordID{s.records.GetEpoch(), offset})
		})
		l.count += len(s.records.Offsets)
		if len(s.records.Offsets) == 0 {
			l.forget(s)
		}
	}
}

// ack adds a record to its epoch's last ack if that is still unsent, and otherwise sends a new one at once. So acks are
// batched only while the stream is busy, and none waits for a timer.
func (q *queueMember) ack(id recordID) {
	if s := q.ledger.lastAck[id.epoch]; s != nil && (q.conn == nil || q.conn.unsent(s.command)) {
		s.records.Offsets = append(s.records.Offsets, id.offset)
		q.ledger.count++
		return
	}
	q.send(q.ledger.open(id, nil))
}

func (q *queueMember) fail(id recordID, fail *arusv1.Fail) { q.send(q.ledger.open(id, fail)) }

// send posts a settlement. With no stream it does nothing, and the next stream sends them all.
func (q *queueMember) send(s *settle) {
	m := q.conn
	if m == nil {
		return
	}
	if s.fail != nil {
		s.command = &arusv1.Command{Kind: &arusv1.Command_Fail{Fail: s.fail}}
	} else {
		s.command = &arusv1.Command{Kind: &arusv1.Command_Ack{Ack: s.records}}
	}
	m.post(s.command, func(refusal *Error) {
		switch {
		case !q.ledger.has(s):
		case refusal == nil || disowns(refusal):
			q.ledger.forget(s)
			q.dispatch()
		case refusal.Retryable && !needsNewStream(refusal):
			q.sendLater(m, s)
		case !m.passes(refusal):
			m.drop(refusal)
		}
	})
}

// needsNewStream reports whether a refusal is about the connection to the coordinator, and not about the command.
func needsNewStream(refusal *Error) bool {
	return refusal.OutcomeUnknown || slices.Contains([]Reason{ErrUnavailable, errDraining, errSessionNotFound, errMemberEvicted}, refusal.Reason)
}

func (q *queueMember) sendLater(m *membership, s *settle) {
	time.AfterFunc(s.pause.next(), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.conn == m && q.ledger.has(s) {
			q.send(s)
		}
	})
}

// release gives records back with no attempt used. If it fails, the next Join gives them back by not naming them.
func (q *queueMember) release(set offsetSet) {
	m := q.conn
	if m == nil {
		return
	}
	for _, records := range set.messages() {
		release := &arusv1.Release{Epoch: records.GetEpoch(), Offsets: records.GetOffsets()}
		m.post(&arusv1.Command{Kind: &arusv1.Command_Release{Release: release}}, func(refusal *Error) {
			if refusal != nil && !disowns(refusal) && !m.passes(refusal) {
				m.drop(refusal)
			}
		})
	}
}

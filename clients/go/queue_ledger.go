package arus

import (
	"slices"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A ledger is the settles that the broker has yet to confirm. They outlive their
// stream, and are safe to send twice. The consumer's lock guards it.
//
// Releases are not in it. One that is sent twice might give back a later copy of
// its record, and what the next Join does not name goes back anyway.
type ledger struct {
	unconfirmed map[*settle]struct{}
	count       int                  // their records
	lastAck     map[uint64]*settle   // by epoch
	fails       map[recordID]*settle // all that are failures
}

// A settle acknowledges records of one epoch, or fails one.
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

// forget removes a settle that the ledger has.
func (l *ledger) forget(s *settle) {
	delete(l.unconfirmed, s)
	l.count -= len(s.records.GetOffsets())
	if epoch := s.records.GetEpoch(); s.fail != nil {
		delete(l.fails, recordID{epoch, s.fail.GetOffset()})
	} else if l.lastAck[epoch] == s {
		delete(l.lastAck, epoch)
	}
}

// deliveredAgain forgets a record's failure. The broker has evidently taken it,
// though its reply is still to come, and the name now means the new copy.
func (l *ledger) deliveredAgain(id recordID) {
	if s := l.fails[id]; s != nil {
		l.forget(s)
	}
}

// keepOnly forgets the records that keep refuses. No stream may be sending them.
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

// ack joins its epoch's last ack while that waits for the writer, and else goes at
// once. So acks gather only while the stream is busy, and none waits for a timer.
func (q *queueMember) ack(id recordID) {
	if s := q.ledger.lastAck[id.epoch]; s != nil && (q.conn == nil || q.conn.unsent(s.command)) {
		s.records.Offsets = append(s.records.Offsets, id.offset)
		q.ledger.count++
		return
	}
	q.send(q.ledger.open(id, nil))
}

func (q *queueMember) fail(id recordID, fail *arusv1.Fail) { q.send(q.ledger.open(id, fail)) }

// send posts a settle, unless there is no stream: the next one sends them all.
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

// needsNewStream reports whether a refusal is about the way to the coordinator, and not the command.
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

// release gives records back with no attempt used. If that fails, a new stream does it.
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

package arus

import (
	"slices"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// An ackTracker holds the acks and failures that the broker has not confirmed yet. If their stream ends they are sent
// again on the next one, which is safe. The consumer's lock guards it.
//
// Releases are not tracked. A release that was sent twice might give back a later delivery of its record, and the
// broker takes back any record that the next Join does not name anyway.
type ackTracker struct {
	unconfirmed map[*settlement]struct{}
	count       int                      // the number of records in unconfirmed
	lastAck     map[uint64]*settlement   // each epoch's newest ack
	fails       map[recordID]*settlement // the unconfirmed settlements that are failures
}

// A settlement is either an ack of some records of one epoch, or the failure of one record.
type settlement struct {
	records *arusv1.Offsets
	fail    *arusv1.Fail // nil for an ack

	command *arusv1.Command // the command that last sent it; nil until it is posted
	pause   backoff
}

func newAckTracker() ackTracker {
	return ackTracker{unconfirmed: map[*settlement]struct{}{}, lastAck: map[uint64]*settlement{}, fails: map[recordID]*settlement{}}
}

func (t *ackTracker) open(id recordID, fail *arusv1.Fail) *settlement {
	s := &settlement{records: &arusv1.Offsets{Epoch: id.epoch, Offsets: []int64{id.offset}}, fail: fail}
	t.unconfirmed[s] = struct{}{}
	t.count++
	if fail != nil {
		t.fails[id] = s
	} else {
		t.lastAck[id.epoch] = s
	}
	return s
}

func (t *ackTracker) has(s *settlement) bool {
	_, ok := t.unconfirmed[s]
	return ok
}

// forget removes a settlement that the tracker has.
func (t *ackTracker) forget(s *settlement) {
	delete(t.unconfirmed, s)
	t.count -= len(s.records.GetOffsets())
	if epoch := s.records.GetEpoch(); s.fail != nil {
		delete(t.fails, recordID{epoch, s.fail.GetOffset()})
	} else if t.lastAck[epoch] == s {
		delete(t.lastAck, epoch)
	}
}

// deliveredAgain forgets a record's unconfirmed failure. A new delivery shows that the broker has applied the failure,
// although its reply is still to come, and id now refers to the new delivery.
func (t *ackTracker) deliveredAgain(id recordID) {
	if s := t.fails[id]; s != nil {
		t.forget(s)
	}
}

// keepOnly forgets the records for which keep returns false. It modifies the settlements, so call it only while no
// stream is sending them.
func (t *ackTracker) keepOnly(keep func(recordID) bool) {
	for s := range t.unconfirmed {
		t.count -= len(s.records.Offsets)
		s.records.Offsets = slices.DeleteFunc(s.records.Offsets, func(offset int64) bool {
			return !keep(recordID{s.records.GetEpoch(), offset})
		})
		t.count += len(s.records.Offsets)
		if len(s.records.Offsets) == 0 {
			t.forget(s)
		}
	}
}

// ack adds a record to its epoch's last ack if that is still unsent, and otherwise sends a new one at once. So acks are
// batched only while the stream is busy, and none waits for a timer.
func (q *queueMember) ack(id recordID) {
	if s := q.acks.lastAck[id.epoch]; s != nil && (q.conn == nil || q.conn.unsent(s.command)) {
		s.records.Offsets = append(s.records.Offsets, id.offset)
		q.acks.count++
		return
	}
	q.send(q.acks.open(id, nil))
}

func (q *queueMember) fail(id recordID, fail *arusv1.Fail) { q.send(q.acks.open(id, fail)) }

// send posts a settlement. With no stream it does nothing, and the next stream sends them all.
func (q *queueMember) send(s *settlement) {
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
		case !q.acks.has(s):
		case refusal == nil || lostOwnership(refusal):
			q.acks.forget(s)
			q.dispatch()
		case refusal.Retryable && !needsNewStream(refusal):
			q.sendLater(m, s)
		case !m.retryOnNextStream(refusal):
			m.drop(refusal)
		}
	})
}

// needsNewStream reports whether a refusal is about the connection to the coordinator, and not about the command.
func needsNewStream(refusal *Error) bool {
	return refusal.OutcomeUnknown || slices.Contains([]Reason{ErrUnavailable, errDraining, errSessionNotFound, errMemberEvicted}, refusal.Reason)
}

func (q *queueMember) sendLater(m *memberConn, s *settlement) {
	time.AfterFunc(s.pause.next(), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.conn == m && q.acks.has(s) {
			q.send(s)
		}
	})
}

// release gives records back to the broker without using an attempt. If the command is lost, the next Join omits the
// records, which gives them back too.
func (q *queueMember) release(set offsetSet) {
	m := q.conn
	if m == nil {
		return
	}
	for _, records := range set.messages() {
		release := &arusv1.Release{Epoch: records.GetEpoch(), Offsets: records.GetOffsets()}
		m.post(&arusv1.Command{Kind: &arusv1.Command_Release{Release: release}}, func(refusal *Error) {
			if refusal != nil && !lostOwnership(refusal) && !m.retryOnNextStream(refusal) {
				m.drop(refusal)
			}
		})
	}
}

package arus

import (
	"slices"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const (
	// A lease round is the interval at which the member extends its leases. It is a third of a lease, within these
	// bounds.
	minLeaseRound = time.Millisecond
	maxLeaseRound = 10 * time.Second
	// brokerHeartbeat is the longest that a broker is silent on a healthy stream.
	brokerHeartbeat = 2 * time.Second
	// maxCallbacks bounds the OnGap and OnStalled calls that wait for a worker. Any more are only logged.
	maxCallbacks = 1024
)

// A queueMember is a consumer's part in a queue group. The consumer's lock guards it.
//
// A record that it holds is in one of four states: waiting, with a worker, in a settlement that is not confirmed yet,
// or with an output that waits for a transaction. Waiting records are dropped when their stream ends, and the others
// carry over to the next stream. No two of its records share a key, so their order does not matter here.
type queueMember struct {
	*Consumer
	waiting   []run    // oldest first
	callbacks []func() // calls of OnGap and OnStalled that are due
	pool      workerPool
	acks      ackTracker

	round   int         // how many lease rounds have passed
	refused bool        // the broker has been told to send no more records on this stream
	cutOff  *time.Timer // while there is no stream, cancels the handlers once the session has timed out
}

// A run is records with consecutive offsets that no handler has begun.
type run struct {
	first   recordID
	records []Record
	round   int // the lease round in which it arrived
}

// A recordID names a record in commands. For a redriven record, the offset differs from the one that the handler sees.
type recordID struct {
	epoch  uint64
	offset int64
}

func newQueueMember(c *Consumer) *queueMember {
	return &queueMember{Consumer: c, acks: newAckTracker()}
}

// attach goes on with the records that the broker has kept for the member, and drops the others.
func (q *queueMember) attach(m *memberConn) {
	q.stopCutOff()
	held := map[recordID]bool{}
	for _, records := range m.held {
		for _, offset := range records.GetOffsets() {
			held[recordID{records.GetEpoch(), offset}] = true
		}
	}
	claim := func(id recordID) bool {
		defer delete(held, id)
		return held[id]
	}
	q.pool.keepOnly(claim)
	q.acks.keepOnly(claim)
	q.keepOnlyOutputs(claim)

	q.refused = false
	q.interrupt()
	for s := range q.acks.unconfirmed {
		q.send(s)
	}
	unwanted := offsetSet{} // The broker kept these records for the member, but the member gave them up after it wrote the Join.
	for id := range held {
		unwanted.add(id)
	}
	q.release(unwanted)
	go q.keepLeases(m)
}

func (q *queueMember) detach(m *memberConn, next *arusv1.Join) {
	q.waiting = nil
	next.Holding = &arusv1.Holding{Records: q.inProgress().messages()}

	silence := max(time.Since(m.lastEvent)-brokerHeartbeat, 0)
	var timer *time.Timer
	timer = time.AfterFunc(q.cfg.SessionTimeout-silence, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.cutOff == timer { // Unconfirmed settlements are kept, because the broker still accepts them if the outage was its own.
			q.pool.keepOnly(nothing)
		}
	})
	q.cutOff = timer
}

func (q *queueMember) stopCutOff() {
	if q.cutOff != nil {
		q.cutOff.Stop()
		q.cutOff = nil
	}
}

func nothing(recordID) bool { return false }

func (q *queueMember) loseAll() {
	q.stopCutOff()
	q.waiting = nil
	q.pool.keepOnly(nothing)
	q.acks.keepOnly(nothing)
	q.keepOnlyOutputs(nothing)
}

// inProgress returns the records whose handlers are running, or whose settlements or outputs are unconfirmed.
func (q *queueMember) inProgress() offsetSet {
	set := offsetSet{}
	for _, w := range q.pool.workers {
		if w.state == handling {
			set.add(w.id)
		}
	}
	for s := range q.acks.unconfirmed {
		set[s.records.GetEpoch()] = append(set[s.records.GetEpoch()], s.records.GetOffsets()...)
	}
	for _, o := range q.committer.outputs() {
		if !o.done {
			set.add(o.id)
		}
	}
	return set
}

func (q *queueMember) apply(m *memberConn, event *arusv1.Event) {
	switch kind := event.GetKind().(type) {
	case *arusv1.Event_Delivery:
		if err := q.accept(newDelivery(m.session, 0, kind.Delivery)); err != nil {
			q.stopWith(err) // Undecoded records cannot be released by offset, but leaving gives them back.
		}
		q.interrupt()
	case *arusv1.Event_Gap:
		gap := gapOf(kind.Gap)
		if !q.notify(func() { q.cfg.OnGap(gap) }) {
			logGap(q.log)(gap)
		}
	case *arusv1.Event_Stalled:
		tp, why := TopicPartition{kind.Stalled.GetTopic(), kind.Stalled.GetPartition()}, fromProto(kind.Stalled.GetError())
		if why != nil && (why.Retryable || !q.notify(func() { q.reportStall(tp, why) })) {
			logDelay(q.log, tp, why)
		}
	}
	q.dispatch()
}

// accept adds a delivery's records to those that wait.
func (q *queueMember) accept(d *delivery) error {
	epoch, attempt := d.message.GetEpoch(), int(d.message.GetFailures())+1
	for d.more() {
		records, base, err := d.decodeNext()
		if err != nil {
			return err
		}
		for i := range records {
			records[i].Attempt = attempt
			q.acks.deliveredAgain(recordID{epoch, base + int64(i)})
		}
		if len(records) > 0 {
			q.waiting = append(q.waiting, run{first: recordID{epoch, base}, records: records, round: q.round})
		}
	}
	return nil
}

// notify queues a callback, and reports whether there was room.
func (q *queueMember) notify(callback func()) bool {
	if len(q.callbacks) == maxCallbacks {
		return false
	}
	q.callbacks = append(q.callbacks, callback)
	return true
}

// interrupt gives back the waiting records, if the member is closing or its broker is draining.
func (q *queueMember) interrupt() {
	m := q.conn
	if m == nil || !q.closing && !m.draining {
		return
	}
	if q.closing && !q.refused {
		q.refused = true
		m.post(&arusv1.Command{Kind: &arusv1.Command_Prefetch{Prefetch: &arusv1.Prefetch{}}}, nil)
	}
	q.releaseWaiting(func(run) bool { return true })
}

func (q *queueMember) releaseWaiting(chosen func(run) bool) {
	set := offsetSet{}
	q.waiting = slices.DeleteFunc(q.waiting, func(r run) bool {
		if !chosen(r) {
			return false
		}
		for i := range r.records {
			set.add(recordID{r.first.epoch, r.first.offset + int64(i)})
		}
		return true
	})
	q.release(set)
}

// keepLeases calls extendLeases once in each lease round, until the stream ends.
func (q *queueMember) keepLeases(m *memberConn) {
	rounds := time.NewTicker(min(max(m.opened.GetProgressTimeout().AsDuration()/3, minLeaseRound), maxLeaseRound))
	defer rounds.Stop()
	for {
		select {
		case <-m.ended:
			return
		case <-rounds.C:
		}
		q.mu.Lock()
		if q.conn == m {
			q.extendLeases(m)
		}
		q.mu.Unlock()
	}
}

// extendLeases extends the leases of the records in progress. It gives back the records that have waited for a whole
// round, so that a member with slow handlers does not keep them from other members.
func (q *queueMember) extendLeases(m *memberConn) {
	for _, records := range q.inProgress().messages() {
		m.post(&arusv1.Command{Kind: &arusv1.Command_Extend{Extend: records}}, nil)
	}
	q.releaseWaiting(func(r run) bool { return r.round < q.round })
	q.round++
}

func (q *queueMember) idle() bool {
	return q.pool.busy() == 0 && len(q.callbacks) == 0 && q.acks.count == 0
}

func (q *queueMember) finished() bool { return q.idle() && len(q.committer.outputs()) == 0 }

// An offsetSet gathers records by epoch.
type offsetSet map[uint64][]int64

func (set offsetSet) add(id recordID) { set[id.epoch] = append(set[id.epoch], id.offset) }

func (set offsetSet) messages() (messages []*arusv1.Offsets) {
	for epoch, offsets := range set {
		for chunk := range slices.Chunk(offsets, maxHeld) {
			messages = append(messages, &arusv1.Offsets{Epoch: epoch, Offsets: chunk})
		}
	}
	return messages
}

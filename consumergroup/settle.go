package consumergroup

import (
	"cmp"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/queue"
	"github.com/arusmq/arus/internal/errs"
)

// unreadablePause is how long a partition grants nothing after a session could not read it.
const unreadablePause = time.Second

// Records names some records of a queue in a member's command.
type Records struct {
	Session Session
	Epoch   Epoch
	Offsets []int64
}

// A heldRecords has those of a command's records that the command's member holds.
type heldRecords struct {
	*member
	window  *queue.Window
	records []*queue.Record
	// notHeld is the error for the first named record that is neither held by the member nor settled. It is nil if
	// there is none.
	notHeld error
}

func (s *step) findHeld(c Records) (h heldRecords, err error) {
	h.member, err = s.queueMember(c.Session)
	if err = cmp.Or(err, checkCount("the offsets in a command", len(c.Offsets))); err != nil {
		return h, err
	}
	h.window = h.group.queue.Window(uint64(c.Epoch))
	if h.window == nil {
		h.notHeld = errs.StaleEpoch.New("epoch %d is not one of group %q, or has ended with a seek; drop its records", c.Epoch, h.group.name)
		return h, nil
	}
	h.records = make([]*queue.Record, 0, len(c.Offsets))
	for _, offset := range c.Offsets {
		switch r, unsettled := h.window.Peek(offset); {
		case r != nil && r.Holder() == h.worker:
			h.records = append(h.records, r)
		case h.notHeld == nil && (unsettled || offset < 0 || offset >= h.window.Cursor()):
			h.notHeld = errNotHeld(c.Epoch, offset)
		}
	}
	return h, nil
}

func errNotHeld(epoch Epoch, offset int64) error {
	return errs.NotAssigned.New("the member does not hold the record at offset %d of epoch %d", offset, epoch)
}

// Ack settles records that are processed.
type Ack Records

func (c Ack) run(s *step) error {
	h, err := s.findHeld(Records(c))
	if err = cmp.Or(err, h.notHeld); err != nil {
		return err
	}
	held := h.worker.Held()
	for _, r := range h.records {
		if r.GivenUp() { // An operator rejected it. Settling it now could trim it before it is copied to its dead letter.
			r.Return()
		} else {
			r.Settle()
		}
	}
	s.noteFinished(h.member, held-h.worker.Held())
	return nil
}

// Extend restarts the leases of records.
type Extend Records

func (c Extend) run(s *step) error {
	h, err := s.findHeld(Records(c))
	for _, r := range h.records {
		h.worker.Extend(r, s.now)
	}
	return err
}

// Return gives records back to the queue, and uses no attempt.
type Return struct {
	Records
	// Unreadable means that the session could not read them. Their partition is then paused, so that members have room
	// for the records of other partitions.
	Unreadable bool
}

func (c Return) run(s *step) error {
	h, err := s.findHeld(c.Records)
	if err != nil || len(h.records) == 0 {
		return err
	}
	for _, r := range h.records {
		if r.Holder() != nil { // The command might name the record twice.
			r.Return()
		}
	}
	if c.Unreadable {
		h.window.PauseUntil(s.now.Add(unreadablePause))
	}
	s.noteFinished(h.member, 0)
	return nil
}

// failureCounts reports whether a held record can use an attempt. It cannot if a seek skipped it, or an operator
// rejected it, while it was held. Nor can it while a transaction might ack it.
func failureCounts(r *queue.Record) bool { return !r.Withdrawn() && !r.GivenUp() && !r.Locked() }

func (s *step) failRecord(c Fail) error {
	h, err := s.findHeld(Records{c.Session, c.Epoch, []int64{c.Offset}})
	if err = cmp.Or(err, h.notHeld); err != nil {
		return err
	}
	if len(h.records) == 0 {
		return errNotHeld(c.Epoch, c.Offset)
	}
	if r, p := h.records[0], h.group.epochs[c.Epoch]; !failureCounts(r) || 0 < c.Attempt && c.Attempt <= r.Failures() {
		r.Return() // The group is done with the record, or this failure is counted already.
	} else {
		failure := s.decideFailure(p, r.FailureState(), c)
		failure.Member = h.id
		if failure.Intent != 0 && s.bundle != nil {
			r.FailUnsaved(failure)
		} else {
			r.Fail(failure)
		}
	}
	s.noteFinished(h.member, 1)
	return nil
}

package consumergroup

import (
	"cmp"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/queue"
	"github.com/arusmq/arus/internal/errs"
)

// unreadableRest is how long a partition hands out nothing after a session could not read it.
const unreadableRest = time.Second

// Records are some of a queue's, as its member names them.
type Records struct {
	Session Session
	Epoch   Epoch
	Offsets []int64
}

// A hand is what a member holds of the records that it has named.
type hand struct {
	*member
	window  *queue.Window
	records []*queue.Record
	// stray is why one of the others, if any, is neither the member's nor settled.
	stray error
}

func (s *step) hand(c Records) (h hand, err error) {
	h.member, err = s.queueMember(c.Session)
	if err = cmp.Or(err, checkCount("the offsets in a command", len(c.Offsets))); err != nil {
		return h, err
	}
	if h.window = h.group.queue.Window(uint64(c.Epoch)); h.window == nil {
		h.stray = errs.StaleEpoch.New("epoch %d is not one of group %q, or has ended with a seek; drop its records", c.Epoch, h.group.name)
		return h, nil
	}
	h.records = make([]*queue.Record, 0, len(c.Offsets))
	for _, offset := range c.Offsets {
		switch r := h.window.Find(offset); {
		case r != nil && r.Holder() == h.worker:
			h.records = append(h.records, r)
		case h.stray == nil && (r != nil || offset < 0 || offset >= h.window.Cursor()):
			h.stray = errNotHeld(c.Epoch, offset)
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
	h, err := s.hand(Records(c))
	if err = cmp.Or(err, h.stray); err != nil {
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
	s.lighten(h.member, held-h.worker.Held())
	return nil
}

// Extend begins the leases of records afresh.
type Extend Records

func (c Extend) run(s *step) error {
	h, err := s.hand(Records(c))
	for _, r := range h.records {
		h.worker.Extend(r, s.now)
	}
	return err
}

// Return hands records back, and uses no attempt.
type Return struct {
	Records
	// Unreadable means that the session could not read them. Their partition then
	// rests, so that members' hands are free for the others.
	Unreadable bool
}

func (c Return) run(s *step) error {
	h, err := s.hand(c.Records)
	if err != nil || len(h.records) == 0 {
		return err
	}
	for _, r := range h.records {
		if r.Holder() != nil { // It may be named twice.
			r.Return()
		}
	}
	if c.Unreadable {
		h.window.Rest(s.now.Add(unreadableRest))
	}
	s.lighten(h.member, 0)
	return nil
}

// failureCounts reports whether a held record can use an attempt. One that a seek
// or a rejection has decided on while it was held cannot.
func failureCounts(r *queue.Record) bool { return !r.Withdrawn() && !r.GivenUp() }

func (s *step) failRecord(c Fail) error {
	h, err := s.hand(Records{c.Session, c.Epoch, []int64{c.Offset}})
	if err = cmp.Or(err, h.stray); err != nil {
		return err
	}
	if len(h.records) == 0 {
		return errNotHeld(c.Epoch, c.Offset)
	}
	if r, p := h.records[0], h.group.epochs[c.Epoch]; !failureCounts(r) || 0 < c.Attempt && c.Attempt <= r.Failures() {
		r.Return() // The group is done with it, or this failure is counted already.
	} else {
		trouble := s.judge(p, r.Trouble(), c)
		trouble.Member = h.id
		if trouble.Intent != 0 && s.bundle != nil {
			r.Park(trouble)
		} else {
			r.Fail(trouble)
		}
	}
	s.lighten(h.member, 1)
	return nil
}

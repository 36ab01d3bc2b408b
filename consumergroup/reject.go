package consumergroup

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

const defaultRejectReason = "rejected by an operator"

// Reject dead-letters one record for an operator, whoever holds it. It uses no attempt.
type Reject struct {
	Group     string
	TopicID   string
	Partition int32
	Offset    int64
	Reason    string
	// Scan is what PlanReject asked for, and Scanned its report. Both are unset if PlanReject asked for nothing.
	Scan    *Scan
	Scanned Scanned
	// Result receives what was done.
	Result *Rejected
}

// Rejected is the result of a Reject.
type Rejected struct {
	// Intent is the id of the intent that stays open until the dead letter is stored.
	Intent uint64
	// Member is the member that held the record or its partition, or empty if none did.
	Member string
}

// PlanReject returns the scan that a Reject needs if the group has yet to read the record, and otherwise nil.
// The scan is to end with that record.
func (m *Machine) PlanReject(c Reject) (*Scan, error) {
	p, err := m.partitionToReject(c)
	if err != nil || c.Offset < p.cursor() {
		return nil, err
	}
	limit := 1
	if p.window != nil {
		limit = p.window.Room(p.group.unsettledLimit())
	}
	return &Scan{TopicID: c.TopicID, Partition: c.Partition, From: p.cursor(), Limit: limit, Filters: p.binding.Filters}, nil
}

// IntentOpen reports whether a group has yet to finish an intent.
func (m *Machine) IntentOpen(group string, id uint64) (bool, error) {
	g, err := m.group(group)
	if err != nil {
		return false, err
	}
	return g.oldestIntent(func(i *intent) bool { return i.Id == id }) != nil, nil
}

func (m *Machine) partitionToReject(c Reject) (*partition, error) {
	g, err := m.group(c.Group)
	if err != nil {
		return nil, err
	}
	if err := g.checkNoKafkaMembers("which cannot be made to skip a record"); err != nil {
		return nil, err
	}
	if len(c.Reason) > maxErrorBytes {
		return nil, errs.InvalidRequest.New("the reason may have at most %d bytes, not %d", maxErrorBytes, len(c.Reason))
	}
	p := g.partition(c.TopicID, c.Partition)
	if p == nil {
		return nil, errs.TopicNotFound.New("group %q no longer reads the record's topic", g.name)
	}
	// A record below the floor may still be in the log, but nothing would keep it until its dead letter is stored.
	if p.Committed <= c.Offset && c.Offset < m.floorOf(p.partitionID()) {
		return nil, errDropped(p.binding.Topic, c.Partition, c.Offset)
	}
	return p, nil
}

// cursor returns the offset of the first record that the machine has not read: the window's cursor in a queue, and
// otherwise the committed offset.
func (p *partition) cursor() int64 {
	if p.window != nil {
		return p.window.Cursor()
	}
	return p.Committed
}

func (c Reject) run(s *step) error {
	p, err := s.partitionToReject(c)
	if err != nil {
		return err
	}
	if err := p.group.checkRoomForDeadLetter(); err != nil {
		return err
	}
	if p.window != nil {
		return c.inQueue(s, p)
	}
	if err := p.checkNoTransaction(); err != nil {
		return err
	}
	return c.inStream(s, p)
}

func (c Reject) inQueue(s *step, p *partition) error {
	w := p.window
	if c.Offset >= w.Cursor() {
		if !p.limit.Allows(c.Offset) { // The queue would have to read, and so deliver, the records before it.
			return c.refuse(p, "it is after a cut, and the group has yet to finish the records from before the topic grew")
		}
		items, err := c.itemsUpToRecord(p)
		if err != nil {
			return err
		}
		if _, rereading := w.FirstUnread(); rereading || !p.mayAdmit(c.Scanned) || len(items) > w.Room(p.group.unsettledLimit()) {
			return errs.Unavailable.New("group %q is reading %s just now; try again", p.group.name, p.name())
		}
		s.cancelScan(p)
		w.Admit(items, c.Offset+1)
	}
	r := w.Find(c.Offset)
	switch {
	case r == nil:
		return c.errSettled(p)
	case r.Withdrawn():
		return c.refuse(p, "it is settled already, and its key waits until member %q lets go of it", r.Holder().Member)
	case r.GivenUp():
		return c.errGivenUp(p)
	case r.Locked():
		return p.checkNoTransaction()
	}
	r.Reject(c.giveUp(s, p, r.FailureState()))
	s.dispatchLater(p.group)
	if holder := r.Holder(); holder != nil {
		// The member learns that it no longer holds the record only by joining again, so end its session. It keeps its
		// other records, and the client libraries cancel the rejected record's handler.
		c.Result.Member = holder.Member
		s.notify(p.group.members[holder.Member], Dismissed{errs.Unavailable.New("an operator rejected a record that the member held; join again")})
	}
	return nil
}

func (c Reject) inStream(s *step, p *partition) error {
	switch {
	case c.Offset < p.Committed:
		return c.errSettled(p)
	case p.deadLettering() && c.Offset == p.Committed:
		return c.errGivenUp(p)
	case p.deadLettering():
		return errs.Unavailable.New("group %q is still dead-lettering offset %d of %s; try again", p.group.name, p.Committed, p.name())
	}
	if _, err := c.itemsUpToRecord(p); err != nil {
		return err
	}
	s.cancelScan(p)
	if c.Offset > p.Committed || p.Unset { // The bindings leave out the records in between.
		s.moveTo(p, c.Offset)
	}
	p.Failure = c.giveUp(s, p, p.Failure)
	s.save(p)
	c.Result.Member = p.Owner
	owner := p.owner()
	if owner == nil {
		return nil
	}
	// An owner that is disconnected keeps the partition for its session timeout, unless the partition was being
	// revoked.
	_, revoking := s.revoking[p]
	if !revoking && owner.session == 0 {
		return nil
	}
	if !revoking {
		p.nextOwner = owner
	}
	s.unassign(p, errs.StaleEpoch.New("an operator rejected the record at offset %d of %s", c.Offset, p.name()))
	return nil
}

// itemsUpToRecord returns the matching records from the partition's cursor on. It fails unless the last of them is the
// record to reject.
func (c Reject) itemsUpToRecord(p *partition) ([]Item, error) {
	cursor := p.cursor()
	if c.Scan == nil || c.Scan.From > cursor || !slices.Equal(c.Scan.Filters, p.binding.Filters) {
		return nil, errMovedMeanwhile(p)
	}
	items := slices.DeleteFunc(slices.Clone(c.Scanned.Items), func(item Item) bool { return item.Offset < cursor })
	reached := c.Scanned.Next > c.Offset
	switch {
	case reached && len(items) > 0 && items[len(items)-1].Offset == c.Offset:
		return items, nil
	case reached:
		return nil, c.refuse(p, "the group's bindings leave it out")
	case c.Scan.From < cursor: // A scan from where the group is now may get further.
		return nil, errMovedMeanwhile(p)
	case c.Scanned.Gap:
		return nil, c.refuse(p, "earlier records were removed before the group read them; start a member or seek past them first")
	case p.window == nil && len(items) > 0:
		return nil, c.refuse(p, "a stream group can reject only its next record, which is at offset %d", items[0].Offset)
	}
	return nil, c.refuse(p, "it is too far ahead of the group, which can reach only the records before offset %d just now", c.Scanned.Next)
}

// giveUp opens the intent to dead-letter the record, and returns its new failure state. before may be nil.
func (c Reject) giveUp(s *step, p *partition, before *stored.FailureState) *stored.FailureState {
	text := cmp.Or(c.Reason, defaultRejectReason)
	if last := before.GetLastError(); last != "" {
		text += "; last error: " + last
	}
	failure := &stored.FailureState{Failures: before.GetFailures(), LastError: clipError(text)}
	s.giveUp(p, c.Offset, failure)
	c.Result.Intent = failure.Intent
	return failure
}

func (c Reject) refuse(p *partition, format string, args ...any) error {
	return errs.OffsetOutOfRange.New("group %q cannot reject offset %d of %s: %s", p.group.name, c.Offset, p.name(), fmt.Sprintf(format, args...))
}

func (c Reject) errGivenUp(p *partition) error {
	return c.refuse(p, "it is being dead-lettered already")
}

func (c Reject) errSettled(p *partition) error {
	why := "it is settled already"
	if filtered(p.binding) {
		why += ", or the group's bindings left it out"
	}
	if retry := p.group.binding(names.RetryTopic(p.group.name)); retry != nil && retry != p.binding {
		why += fmt.Sprintf("; if it was redriven, name its offset in topic %q", retry.Topic)
	}
	return c.refuse(p, "%s", why)
}

func errMovedMeanwhile(p *partition) error {
	return errs.Unavailable.New("group %q moved in %s during the call; try again", p.group.name, p.name())
}

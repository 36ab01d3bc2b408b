package consumergroup

import (
	"github.com/arusmq/arus/consumergroup/internal/queue"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// The machine cannot read a log, so it asks its caller for scans. A scan either finds a queue's next records, or finds
// how far a group with no member can skip because its filters match nothing. A partition has one scan at a time, and
// the report of a cancelled scan is ignored.

// A ScanID names a Scan.
type ScanID uint64

// A Scan asks the caller to read a partition's records, and to report them with Scanned.
type Scan struct {
	ID        ScanID
	TopicID   string
	Partition int32
	From      int64
	Limit     int // the most matching records to report
	Filters   []*arusv1.Filter
	// Wait means that a scan at the partition's end waits for new records before it reports.
	Wait bool
}

// CancelScan says that a Scan need not be finished.
type CancelScan struct{ ID ScanID }

// An Item is a record that a Scan has found.
type Item = queue.Item

// Scanned reports a Scan.
type Scanned struct {
	ID ScanID
	// Items are the records from the Scan's From up to Next that match its filters.
	Items []Item
	Next  int64
	// Gap means that Items is empty because the records up to Next no longer exist.
	Gap bool
	// More means that the scan stopped before the partition's end.
	More bool
	// GrownTo is the partition count after the latest growth that the partition showed once it was read, or 0.
	GrownTo int32
	// Full means that it stopped because it had found as many records, or bytes, as one report takes.
	Full bool
}

// ScanFailed reports that a Scan cannot read for now. The scan keeps trying.
type ScanFailed struct {
	ID    ScanID
	Cause error
}

func (s *step) beginScan(p *partition, scan Scan) {
	s.lastScan++
	scan.ID, scan.TopicID, scan.Partition = s.lastScan, p.binding.TopicId, p.index
	p.scan, s.scans[scan.ID] = scan.ID, p
	s.emit(scan)
}

func (s *step) cancelScan(p *partition) {
	if p.scan != 0 {
		s.emit(CancelScan{p.scan})
		s.endScan(p)
	}
}

func (s *step) endScan(p *partition) {
	delete(s.scans, p.scan)
	p.scan, p.rereading, p.preview.running = 0, false, false
	if p.window != nil {
		p.window.EndAwait()
	}
}

// subscriber returns a connected member that may receive p's records, or nil.
func (p *partition) subscriber() *member {
	for _, m := range p.group.members {
		if m.session != 0 && m.mayReceive(p.binding.Topic) {
			return m
		}
	}
	return nil
}

// requestScan starts the scan that a queue's window needs, unless one is under way. A window that was loaded from
// Pebble first needs the keys of its records, since keys are not stored. After that it needs more records, if it has
// room and a member could receive them.
func (s *step) requestScan(p *partition) {
	if p.scan != 0 {
		return
	}
	most := p.group.unsettledLimit()
	if from, unread := p.window.FirstUnread(); unread {
		s.requestReread(p, from, p.window.Room(most))
		return
	}
	switch limit := p.window.Demand(most); {
	case limit == 0 || !p.limit.Allows(p.window.Cursor()):
	case p.subscriber() != nil:
		s.beginQueueScan(p, Scan{From: p.window.Cursor(), Limit: limit, Filters: p.binding.Filters})
	default:
		p.reading = false
		if p.preview.continues {
			s.beginPreview(p)
		}
	}
}

// minReread is the least that a scan for keys asks for, since most of the records that it finds may be settled.
const minReread = 4096

// requestReread starts a scan for the keys of a window's records, unless the window has no room for them. No filters
// apply: these records stay in the queue even if the filters have changed.
func (s *step) requestReread(p *partition, from int64, room int) {
	if room == 0 {
		return
	}
	limit := min(p.window.Cursor()-from, int64(max(room, minReread)))
	s.beginQueueScan(p, Scan{From: from, Limit: int(limit)})
	p.rereading = true
}

// skipUnmatched starts a scan of a filtered partition that no member is reading, to move its committed offset up to the
// first matching record. Until-acked topics can then drop the records before that, and the group reports no gap for
// them.
func (s *step) skipUnmatched(p *partition) {
	if p.maySkipUnmatched() {
		s.beginScan(p, Scan{From: p.Committed, Limit: 1, Filters: p.binding.Filters})
	}
}

func (p *partition) maySkipUnmatched() bool {
	wanted := p.needsMember || p.deadLettering() || p.window != nil && p.window.Unsettled() > 0
	return p.scan == 0 && !wanted && p.limit.Allows(p.cursor()) && p.Owner == "" && filtered(p.binding)
}

func (c Scanned) run(s *step) error {
	p := s.scans[c.ID]
	if p == nil {
		return nil
	}
	rereading, previewing := p.rereading, p.preview.running
	s.endScan(p)
	if p.window != nil && !rereading {
		if !p.mayAdmit(c) { // A change of the limit requests the next scan.
			return nil
		}
		c = c.within(p.limit)
	}
	p.reading = rereading || p.subscriber() != nil
	switch {
	case rereading:
		p.window.Reread(c.Items, c.Next, p.group.unsettledLimit())
		s.awaitBacklog(p, c)
		s.dispatchLater(p.group)
		s.requestScan(p)
	case previewing && !p.reading:
		s.admitPreviewed(p, c)
	case p.window != nil:
		s.admit(p, c)
	default:
		s.skipScanned(p, c)
	}
	return nil
}

func (s *step) admit(p *partition, c Scanned) {
	w := p.window
	switch subscriber := p.subscriber(); {
	case c.Gap && subscriber == nil: // The gap stays until there is a member to report it to.
		p.needsMember = true
		return
	case c.Gap:
		s.notify(subscriber, Gap{&arusv1.Gap{Epoch: p.Epoch, Topic: p.binding.Topic, Partition: p.index, StartOffset: w.Cursor(), EndOffset: c.Next}})
		w.Admit(nil, c.Next)
		s.saveProgress(p)
	default: // If only the cursor moves, it is not saved until the next Sweep.
		w.Admit(c.Items, c.Next)
		s.awaitBacklog(p, c)
	}
	if !p.limit.Allows(c.Next) { // Other partitions may be waiting for this one to reach the cut.
		s.saveProgress(p)
	}
	s.dispatchLater(p.group)
	if len(c.Items) > 0 {
		return // dispatch requests the next scan, once it has granted these records.
	}
	s.requestScan(p)
	if p.scan == 0 && c.More {
		s.saveProgress(p)
		s.skipUnmatched(p)
	}
}

func (s *step) skipScanned(p *partition, c Scanned) {
	if p.Owner != "" || p.deadLettering() {
		return
	}
	to := c.Next
	if c.Gap {
		to = p.Committed
	} else if len(c.Items) > 0 {
		to = c.Items[0].Offset
	}
	if to > p.Committed {
		s.moveTo(p, to)
	}
	p.needsMember = (c.Gap || len(c.Items) > 0) && to == p.Committed
	if c.More {
		s.skipUnmatched(p)
	}
}

func (c ScanFailed) run(s *step) error {
	p := s.scans[c.ID]
	if p == nil || p.window == nil {
		return nil
	}
	for _, m := range p.group.members {
		if m.mayReceive(p.binding.Topic) {
			s.notify(m, Stalled{&arusv1.Stalled{Epoch: p.Epoch, Topic: p.binding.Topic, Partition: p.index, Error: errs.ToProto(c.Cause)}})
		}
	}
	return nil
}

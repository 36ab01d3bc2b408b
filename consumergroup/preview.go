package consumergroup

// A queue reads ahead only for its members. So that records also expire while it has none, it then previews its next
// records with a scan, and takes them in as far as the last one that can expire. A queue whose records cannot expire
// therefore keeps none of them in memory.

// A preview is what a partition remembers of its previews.
type preview struct {
	running bool // the partition's scan is a preview
	// continues means that the last preview made progress and stopped before the partition's end, so the next one need not
	// wait for a Sweep.
	continues bool
	// from and next are the offsets that the last preview covered without finding a record that can expire. If full is set,
	// it stopped at a limit, and a new one from the same offset would find nothing more.
	from, next int64
	full       bool
}

// previewFrom returns the offset at which the partition must have a record for a new preview to be of use. It reports false
// if no preview is due.
func (p *partition) previewFrom() (offset int64, due bool) {
	if p.window == nil || p.scan != 0 || p.needsMember || p.subscriber() != nil || p.window.Demand(p.group.unsettledLimit()) == 0 {
		return 0, false
	}
	if _, unread := p.window.FirstUnread(); unread || !p.limit.Allows(p.window.Cursor()) {
		return 0, false
	}
	if cursor := p.window.Cursor(); cursor != p.preview.from {
		return cursor, true
	}
	return max(p.preview.from, p.preview.next), !p.preview.full
}

func (s *step) beginPreview(p *partition) {
	limit := p.window.Demand(p.group.unsettledLimit())
	s.beginScan(p, Scan{From: p.window.Cursor(), Limit: limit, Filters: p.binding.Filters})
	p.preview = preview{running: true}
}

// admitPreviewed takes in the records of a preview, up to the last one that can expire.
func (s *step) admitPreviewed(p *partition, c Scanned) {
	w, items := p.window, c.Items
	for len(items) > 0 && w.TTL(items[len(items)-1].Lifetime) == 0 {
		items = items[:len(items)-1]
	}
	switch {
	case len(items) > 0:
		p.preview = preview{continues: c.More}
		w.Admit(items, items[len(items)-1].Offset+1)
		s.dispatchLater(p.group) // dispatch requests the next scan.
	case len(c.Items) == 0 && !c.Gap: // The filters leave out every record that was read.
		p.preview = preview{continues: c.More}
		w.Admit(nil, c.Next)
		s.requestScan(p)
	default:
		p.preview = preview{from: w.Cursor(), next: c.Next, full: c.Gap || c.More}
	}
}

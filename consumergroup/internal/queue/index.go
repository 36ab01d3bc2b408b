package queue

import (
	"cmp"
	"slices"

	"github.com/arusmq/arus/internal/stored"
)

// pageOffsets is how many consecutive offsets form a page, which is stored under one key in Pebble. An ack rewrites
// only its own pages, so its cost does not grow with the records that are stuck elsewhere in the window.
const pageOffsets = 256

// An offsetIndex holds a window's records by offset, and tracks which changes to them are not saved yet.
type offsetIndex struct {
	pages []*page // in order; none is empty

	unsavedPages    []*page
	unsavedFailures []failureAt
}

type page struct {
	first   int64
	records []*Record // in order
	unsaved bool
}

type failureAt struct {
	offset  int64
	failure *stored.FailureState
}

// records yields the records in order. The index must not change meanwhile.
func (b *offsetIndex) records(yield func(*Record) bool) {
	for _, p := range b.pages {
		for _, r := range p.records {
			if !yield(r) {
				return
			}
		}
	}
}

func (b *offsetIndex) locate(offset int64) (pageIndex, recordIndex int, found bool) {
	pageIndex, found = slices.BinarySearchFunc(b.pages, offset-offset%pageOffsets, func(p *page, first int64) int { return cmp.Compare(p.first, first) })
	if found {
		recordIndex, found = slices.BinarySearchFunc(b.pages[pageIndex].records, offset, func(r *Record, offset int64) int { return cmp.Compare(r.offset, offset) })
	}
	return pageIndex, recordIndex, found
}

func (b *offsetIndex) find(offset int64) *Record {
	if i, j, found := b.locate(offset); found {
		return b.pages[i].records[j]
	}
	return nil
}

// add appends a record, whose offset must be above all the others.
func (b *offsetIndex) add(r *Record) {
	if first := r.offset - r.offset%pageOffsets; len(b.pages) == 0 || b.pages[len(b.pages)-1].first != first {
		b.pages = append(b.pages, &page{first: first})
	}
	p := b.pages[len(b.pages)-1]
	p.records = append(p.records, r)
	b.notePage(p)
}

func (b *offsetIndex) remove(r *Record) {
	i, j, _ := b.locate(r.offset)
	p := b.pages[i]
	p.records = slices.Delete(p.records, j, j+1)
	switch {
	case len(p.records) == 0:
		b.pages = slices.Delete(b.pages, i, i+1)
	case len(p.records) <= cap(p.records)/8: // Free the spare capacity: a stuck key leaves many pages that are nearly empty.
		p.records = slices.Clone(p.records)
	}
	b.notePage(p)
	if r.hasSavedFailure {
		b.noteFailure(r.offset, nil)
	}
}

func (b *offsetIndex) removeAll() {
	for r := range b.records {
		if r.hasSavedFailure {
			b.noteFailure(r.offset, nil)
		}
	}
	for _, p := range b.pages {
		p.records = nil
		b.notePage(p)
	}
	b.pages = nil
}

func (b *offsetIndex) notePage(p *page) {
	if !p.unsaved {
		p.unsaved, b.unsavedPages = true, append(b.unsavedPages, p)
	}
}

func (b *offsetIndex) noteFailure(offset int64, failure *stored.FailureState) {
	b.unsavedFailures = append(b.unsavedFailures, failureAt{offset, failure})
}

// UnsavedPages yields the pages that have changed since the last call, by their first offsets. A nil page is to be
// deleted.
func (b *offsetIndex) UnsavedPages(yield func(int64, *stored.Page) bool) {
	pages := b.unsavedPages
	b.unsavedPages = nil
	for _, p := range pages {
		p.unsaved = false
		if !yield(p.first, p.encode()) {
			return
		}
	}
}

// UnsavedFailureStates yields the failure states that have changed since the last call, by offset. A nil one is to be
// deleted.
func (b *offsetIndex) UnsavedFailureStates(yield func(int64, *stored.FailureState) bool) {
	failures := b.unsavedFailures
	b.unsavedFailures = nil
	for _, t := range failures {
		if !yield(t.offset, t.failure) {
			return
		}
	}
}

func (p *page) encode() *stored.Page {
	if len(p.records) == 0 {
		return nil
	}
	bits := make([]byte, pageOffsets/8)
	for _, r := range p.records {
		n := r.offset - p.first
		bits[n/8] |= 1 << (n % 8)
	}
	return &stored.Page{Unsettled: bits}
}

// LoadPage restores a saved page. Its records are in the unread state until Reread supplies their keys. It reports
// whether the page is valid: well formed, after all pages loaded so far, and before the cursor. If the page is not
// valid, the window must not be used.
func (w *Window) LoadPage(first int64, saved *stored.Page) bool {
	if first < 0 || first%pageOffsets != 0 || len(saved.GetUnsettled()) > pageOffsets/8 || len(w.pages) > 0 && first <= w.pages[len(w.pages)-1].first {
		return false
	}
	p := &page{first: first}
	for n := range 8 * len(saved.GetUnsettled()) {
		if saved.GetUnsettled()[n/8]&(1<<(n%8)) != 0 {
			r := &Record{window: w, offset: first + int64(n)}
			r.updateState()
			p.records = append(p.records, r)
		}
	}
	w.pages, w.unread = append(w.pages, p), append(w.unread, p.records...)
	return len(p.records) > 0 && p.records[len(p.records)-1].offset < w.cursor
}

// LoadFailureState restores a record's failure state, and reports whether the window has that record.
func (w *Window) LoadFailureState(offset int64, failure *stored.FailureState) bool {
	r := w.Find(offset)
	if r != nil {
		r.failure, r.suspect = failure, failure.GetSuspect()
		r.hasSavedFailure = true
		r.updateState()
	}
	return r != nil
}

// SaveDeadLettering schedules a save of the failure state of every record that is being dead-lettered, including the
// records that were given to FailUnsaved.
func (w *Window) SaveDeadLettering() {
	for r := range w.records {
		if r.GivenUp() {
			r.saveFailure()
		}
	}
}

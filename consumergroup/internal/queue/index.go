package queue

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/arusmq/arus/internal/stored"
)

// An offsetIndex holds a window's unsettled records by offset, and tracks which changes to them are not saved yet.
//
// Each has a bit in a page. A blocked or unread record usually has no Record, and is then called packed.
type offsetIndex struct {
	pages []*page // in order; none is empty

	unsavedPages    []*page
	unsavedFailures []failureAt
}

type page struct {
	bitmap
	records []*Record // of the offsets that are not packed, in order
	unsaved bool
}

type failureAt struct {
	offset  int64
	failure *stored.FailureState
}

func (p *page) search(offset int64) (int, bool) {
	return slices.BinarySearchFunc(p.records, offset, func(r *Record, offset int64) int { return cmp.Compare(r.offset, offset) })
}

func (b *offsetIndex) searchPages(offset int64) (int, bool) {
	return slices.BinarySearchFunc(b.pages, pageStart(offset), func(p *page, first int64) int { return cmp.Compare(p.first, first) })
}

// records yields the records that are not packed, in order. The index must not change meanwhile.
func (b *offsetIndex) records(yield func(*Record) bool) {
	for _, p := range b.pages {
		for _, r := range p.records {
			if !yield(r) {
				return
			}
		}
	}
}

// lookUp reports whether the index has an offset. It also returns the record, unless that is packed.
func (b *offsetIndex) lookUp(offset int64) (_ *Record, found bool) {
	i, found := b.searchPages(offset)
	if !found || offset < 0 || !b.pages[i].contains(offset) {
		return nil, false
	}
	if j, unpacked := b.pages[i].search(offset); unpacked {
		return b.pages[i].records[j], true
	}
	return nil, true
}

// firstFrom returns the lowest offset in the index that is at least from.
func (b *offsetIndex) firstFrom(from int64) (_ int64, found bool) {
	for i, _ := b.searchPages(from); i < len(b.pages); i++ {
		for offset := range b.pages[i].offsets {
			if offset >= from {
				return offset, true
			}
		}
	}
	return 0, false
}

// addPacked adds an offset, which must be above all the others.
func (b *offsetIndex) addPacked(offset int64) {
	if first := pageStart(offset); len(b.pages) == 0 || b.pages[len(b.pages)-1].first != first {
		b.pages = append(b.pages, &page{bitmap: bitmap{first: first}})
	}
	p := b.pages[len(b.pages)-1]
	p.add(offset)
	b.notePage(p)
}

// attach gives a packed offset its record.
func (b *offsetIndex) attach(r *Record) {
	i, _ := b.searchPages(r.offset)
	p := b.pages[i]
	j, _ := p.search(r.offset)
	p.records = slices.Insert(p.records, j, r)
}

func (b *offsetIndex) remove(r *Record) {
	i, _ := b.searchPages(r.offset)
	p := b.pages[i]
	j, _ := p.search(r.offset)
	p.records = slices.Delete(p.records, j, j+1)
	p.remove(r.offset)
	switch {
	case p.empty():
		b.pages = deletePage(b.pages, i)
	case len(p.records) <= cap(p.records)/8: // Free the spare capacity: a stuck key leaves many pages that are nearly empty.
		p.records = append([]*Record(nil), p.records...)
	}
	b.notePage(p)
	if r.hasSavedFailure {
		b.noteFailure(r.offset, nil)
	}
}

// deletePage moves the pages on the shorter side of the one that it deletes. A stuck key can leave very many pages, and
// those that empty are near one end or the other.
func deletePage(pages []*page, i int) []*page {
	if i >= len(pages)/2 {
		return slices.Delete(pages, i, i+1)
	}
	copy(pages[1:], pages[:i])
	pages[0] = nil
	return pages[1:]
}

// removePacked removes the packed offsets that are at least from and less than to. It calls removed with each.
func (b *offsetIndex) removePacked(from, to int64, removed func(offset int64)) {
	for i, _ := b.searchPages(from); i < len(b.pages) && b.pages[i].first < to; i++ {
		p := b.pages[i]
		for offset := range p.offsets {
			if _, unpacked := p.search(offset); !unpacked && from <= offset && offset < to {
				p.remove(offset)
				b.notePage(p)
				removed(offset)
			}
		}
	}
	b.pages = slices.DeleteFunc(b.pages, (*page).empty)
}

func (b *offsetIndex) removeAll() {
	for r := range b.records {
		if r.hasSavedFailure {
			b.noteFailure(r.offset, nil)
		}
	}
	for _, p := range b.pages {
		p.records = nil
		clear(p.words[:])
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
	if p.empty() {
		return nil
	}
	bits := make([]byte, 0, pageOffsets/8)
	for _, word := range p.words {
		bits = binary.LittleEndian.AppendUint64(bits, word)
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
	p := &page{bitmap: bitmap{first: first}}
	for i, bits := range saved.GetUnsettled() {
		p.words[i/8] |= uint64(bits) << (8 * (i % 8))
	}
	for offset := range p.offsets {
		if offset >= w.cursor {
			return false
		}
		w.count(unread, 1)
	}
	w.pages, w.readUpTo = append(w.pages, p), 0
	return !p.empty()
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

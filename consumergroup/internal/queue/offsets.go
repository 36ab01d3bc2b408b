package queue

import (
	"cmp"
	"math/bits"
	"slices"
)

// pageOffsets is how many consecutive offsets form a page, which is stored under one key in Pebble. An ack rewrites
// only its own pages, so its cost does not grow with the records that are stuck elsewhere in the window.
const pageOffsets = 256

func pageStart(offset int64) int64 { return offset - offset%pageOffsets }

// A bitmap is a set of the offsets of one page.
type bitmap struct {
	first int64
	words [pageOffsets / 64]uint64
}

// The offset that add, remove and contains take must be one of the page's.

func (b *bitmap) add(offset int64)    { b.words[(offset-b.first)/64] |= 1 << (offset % 64) }
func (b *bitmap) remove(offset int64) { b.words[(offset-b.first)/64] &^= 1 << (offset % 64) }
func (b *bitmap) contains(offset int64) bool {
	return b.words[(offset-b.first)/64]&(1<<(offset%64)) != 0
}
func (b *bitmap) empty() bool { return b.words == [len(b.words)]uint64{} }

// offsets yields the offsets in order. An offset may be removed once it has been yielded.
func (b *bitmap) offsets(yield func(int64) bool) {
	for i, word := range b.words {
		for ; word != 0; word &= word - 1 {
			if !yield(b.first + int64(64*i+bits.TrailingZeros64(word))) {
				return
			}
		}
	}
}

// An OffsetSet is a copy of some of a window's offsets. The zero value is empty.
type OffsetSet struct {
	pages []bitmap // in order
}

func (s OffsetSet) search(offset int64) (int, bool) {
	return slices.BinarySearchFunc(s.pages, pageStart(offset), func(b bitmap, first int64) int { return cmp.Compare(b.first, first) })
}

// Contains reports whether the set has an offset, which must not be negative.
func (s OffsetSet) Contains(offset int64) bool {
	i, found := s.search(offset)
	return found && s.pages[i].contains(offset)
}

// Count returns how many of the set's offsets are at least from, and less than to.
func (s OffsetSet) Count(from, to int64) (count int64) {
	for i, _ := s.search(from); i < len(s.pages) && s.pages[i].first < to; i++ {
		for offset := range s.pages[i].offsets {
			if from <= offset && offset < to {
				count++
			}
		}
	}
	return count
}

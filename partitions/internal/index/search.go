package index

import "sort"

// Search returns the last cursor for which before holds, or else the start of the segment. The function before must not
// use the cursor's times, because the search reads only the offset file. It must be true for a prefix of the cursors
// and false for the rest.
func (x *Index) Search(before func(Cursor) bool) (Cursor, error) {
	c, _, err := x.search(byOffset, before)
	return c, err
}

// SearchTime returns the last cursor that has only entries older than timeMs before it, or else the start of the
// segment.
func (x *Index) SearchTime(timeMs int64) (Cursor, error) {
	c, _, err := x.search(byTime, func(c Cursor) bool { return c.Time < timeMs })
	return c, err
}

// Terms returns the point after the first entry of each term that begins in the segment. It does one binary search for
// each term.
func (x *Index) Terms() ([]Point, error) {
	var terms []Point
	for term, last := x.start.Term, x.Last().Term; term < last; term = terms[len(terms)-1].Term {
		_, n, err := x.search(byOffset, func(c Cursor) bool { return c.Term <= term })
		if err != nil {
			return nil, err
		}
		c, err := x.row(n + 1)
		if err != nil {
			return nil, err
		}
		if c.Term <= term {
			return nil, ErrDamaged
		}
		terms = append(terms, c.Point)
	}
	return terms, nil
}

// search is Search in the file that kind names, byOffset or byTime, and also returns the cursor's row number. A search
// near the end of the log is answered from memory. Any other reads the file, normally from the page cache.
func (x *Index) search(kind int, before func(Cursor) bool) (Cursor, int, error) {
	c, n, found := x.searchMemory(before)
	if found {
		return c, n, nil
	}
	var scratch [rowSize]byte
	lo, hi := 0, n // before holds for row lo, or lo is 0; it does not for row hi
	for hi-lo > 1 {
		mid := lo + (hi-lo)/2
		c, err := x.table(kind).readRow(x.files[kind], &scratch, mid, Cursor{})
		if err != nil {
			return Cursor{}, 0, err
		}
		if before(c) {
			lo = mid
		} else {
			hi = mid
		}
	}
	if lo == 0 {
		return x.start, 0, nil
	}
	c, err := x.row(lo)
	return c, lo, err
}

// searchMemory searches the cursors that are in memory. If the answer is not among them, found is false and n is the
// number of a row that comes after the answer.
func (x *Index) searchMemory(before func(Cursor) bool) (c Cursor, n int, found bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	i := sort.Search(len(x.pending), func(i int) bool { return !before(x.pending[i]) })
	switch {
	case i > 0:
		return x.pending[i-1], x.stored + i - 1, true
	case x.stored == 0:
		return x.start, 0, true
	default:
		return x.lastStored, x.stored - 1, before(x.lastStored)
	}
}

// row reads a whole cursor from the files.
func (x *Index) row(n int) (c Cursor, err error) {
	var scratch [rowSize]byte
	for kind, f := range x.files {
		if c, err = x.table(kind).readRow(f, &scratch, n, c); err != nil {
			return Cursor{}, err
		}
	}
	return c, nil
}

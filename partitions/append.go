package partitions

import (
	"fmt"
	"time"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// Entry is a frame, and the Raft term and index to store it under.
type Entry struct {
	Term, Index uint64
	Frame       batch.Frame
}

func (e Entry) header() batch.Header { return segment.Entry(e).Header() }

// SetRollLimits says when a new segment begins. One begins before a frame that would make the active segment larger
// than bytes (0 means 1 GiB), or whose append time is at least age after that of the segment's first record (0 means
// never).
func (l *Log) SetRollLimits(bytes int64, age time.Duration) {
	if bytes <= 0 {
		bytes = defaultSegmentBytes
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rollBytes, l.rollAge = bytes, age
}

func (l *Log) rollLimits() (bytes int64, age time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rollBytes, l.rollAge
}

// Append writes entries after End. If one of them does not follow on from the one before, it writes none. Each is
// stored with its term and index in its header, and the caller's frames are neither changed nor kept. The entries can
// be read at once, and are durable after Sync.
func (l *Log) Append(entries []Entry) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.writable(); err != nil {
		return err
	}
	if err := checkEntries(index.Point(l.End()), entries); err != nil {
		return fmt.Errorf("append to %s: %w", l.dir, err)
	}
	l.store.appends.Add(1)
	for len(entries) > 0 {
		active := l.snapshot().active()
		n := l.fit(active, entries)
		var err error
		if n == 0 {
			err = l.roll()
		} else {
			err = active.Append(n, func(i int) segment.Entry { return segment.Entry(entries[i]) })
		}
		if err != nil {
			return l.failOn(err)
		}
		entries = entries[n:]
	}
	return nil
}

// StoreAppends counts the appends to all the logs of this one's store. Background work can tell from it whether the store is busy.
func (l *Log) StoreAppends() int64 { return l.store.appends.Load() }

func checkEntries(end index.Point, entries []Entry) error {
	for _, e := range entries {
		if size := len(e.Frame); size < batch.Overhead || size > batch.MaxFrameSize || size != e.header().FrameSize() {
			return fmt.Errorf("the %d bytes of entry %d are not one frame", size, e.Index)
		}
		h := e.header()
		if err := end.Admits(h); err != nil {
			return err
		}
		end = index.PointAfter(h)
	}
	return nil
}

// fit returns how many of the entries belong in the active segment. A segment with no records is never rolled, because
// a segment is named by its first offset and the next one would have the same name.
func (l *Log) fit(active *segment.Segment, entries []Entry) int {
	maxBytes, maxAge := l.rollLimits()
	c := active.End()
	for i, e := range entries {
		next := c.After(e.header())
		old := maxAge > 0 && c.FirstRecord != index.NoTime && next.Time-c.FirstRecord >= maxAge.Milliseconds()
		if c.Offset > active.Start().Offset && (next.Pos > maxBytes || old) {
			return i
		}
		c = next
	}
	return len(entries)
}

// roll starts a new segment. It does not wait for the disk: the next flush syncs
// and seals the old one. The caller holds l.writing.
func (l *Log) roll() error {
	s, err := segment.Create(l.store.cache, l.dir, index.Point(l.End()))
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.newFiles = append(l.segments, s), true
	return nil
}

package partitions

import (
	"errors"
	"fmt"
	"sort"
	"sync"
	"time"

	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
)

const defaultSegmentBytes = 1 << 30

// Point is a position between two entries: the index, term and append time of the entry before it, and the next offset.
type Point struct {
	Index, Term  uint64
	Offset, Time int64
}

// Log is one partition's entries. Append, Truncate and Trim are for one writer
// at a time; everything else may be called from any goroutine.
//
// A failed write or fsync is never retried, because the kernel may have dropped
// the bytes. The log then refuses all writes until the store is opened again,
// and goes on serving reads.
type Log struct {
	store  *Store
	id     ID
	dir    string
	folder string // the last element of dir

	// Appends, fsyncs and reads each hold a lock of their own, so that none waits for another's I/O. Anything that
	// shortens or closes files takes all four, in this order. The swap of a rewrite is the exception: it changes only
	// sealed segments, so it takes only the first and the last.
	reshaping sync.Mutex // held while segments are removed or replaced
	writing   sync.Mutex
	flushing  sync.Mutex
	reading   sync.RWMutex

	// Guarded by flushing.
	mark      *meta.Mark
	durable   index.Point // how far the segments are synced
	persisted position    // how far entries are durable in the segments or in the journal

	mu         sync.Mutex // never held during I/O
	segments   segments
	historyEnd index.Point // zero if the log was never rewritten
	newFiles   bool        // the folder needs a sync
	rollBytes  int64
	rollAge    time.Duration
	failure    error // why writes are refused
	closed     bool
}

// newLog returns a log that has no segments yet.
func newLog(s *Store, id ID, dir string) *Log {
	return &Log{store: s, id: id, dir: dir, folder: id.folder(), mark: meta.OpenMark(s.cache, dir, id.TopicID), rollBytes: defaultSegmentBytes}
}

// segments is a log's files in order, never empty. Each starts where the one before ends, and has a greater base
// offset, which is its file's name. Elements are never overwritten, so a copy of the slice is a snapshot.
type segments []*segment.Segment

func (ss segments) active() *segment.Segment { return ss[len(ss)-1] }

// from drops leading segments until it reaches one for which far(end) is true, and returns the rest. The result always
// includes the last segment.
func (ss segments) from(far func(end index.Cursor) bool) segments {
	return ss[sort.Search(len(ss)-1, func(i int) bool { return far(ss[i].End()) }):]
}

// fromEntry returns the segments from the first one that ends at or after a Raft index.
func (ss segments) fromEntry(raftIndex uint64) segments {
	return ss.from(func(end index.Cursor) bool { return end.Index >= raftIndex })
}

func (ss segments) size() (n int64) {
	for _, s := range ss {
		n += s.End().Pos
	}
	return n
}

func (ss segments) close() (err error) {
	for _, s := range ss {
		err = errors.Join(err, s.Close())
	}
	return err
}

func (l *Log) snapshot() segments {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.segments
}

// Start returns the point before the first entry.
func (l *Log) Start() Point { return Point(l.snapshot()[0].Start()) }

// End returns the point after the last entry, durable or not. It equals Start in an empty log.
func (l *Log) End() Point { return Point(l.snapshot().active().End().Point) }

// Size returns the bytes in the log's .log files.
func (l *Log) Size() int64 { return l.snapshot().size() }

// ActiveSegment returns the first offset of the segment that is being appended to, and when its first record was appended.
// With no record, that time is the earliest possible.
func (l *Log) ActiveSegment() (base, firstRecordMs int64) {
	active := l.snapshot().active()
	return active.Start().Offset, active.End().FirstRecord
}

// Term returns the term of an entry from Start().Index to End().Index, without I/O.
func (l *Log) Term(raftIndex uint64) (uint64, error) {
	s := l.snapshot().fromEntry(raftIndex)[0]
	if raftIndex < s.Start().Index {
		return 0, ErrTrimmed
	}
	if end := s.End().Index; raftIndex > end {
		return 0, fmt.Errorf("%s has no entry %d: it ends at %d", l.dir, raftIndex, end)
	}
	return s.Term(raftIndex), nil
}

// Terms returns Start, and then the point after the first entry of each later term. It does no I/O.
func (l *Log) Terms() []Point {
	all := l.snapshot()
	firsts := []index.Point{all[0].Start()}
	for _, s := range all {
		firsts = s.AppendTerms(firsts)
	}
	terms := make([]Point, len(firsts))
	for i, first := range firsts {
		terms[i] = Point(first)
	}
	return terms
}

// writable returns why the log takes no writes, or nil.
func (l *Log) writable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return ErrClosed
	}
	return l.failure
}

// failOn does nothing if err is nil. Otherwise it makes the log refuse all further writes, and returns the first
// failure.
func (l *Log) failOn(err error) error {
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure == nil {
		l.failure = fmt.Errorf("%s takes no more writes; check the disk and restart the broker: %w", l.dir, toDamageError(err))
	}
	return l.failure
}

// lockAll waits for all I/O to end and keeps out more.
func (l *Log) lockAll() (unlock func()) {
	l.reshaping.Lock()
	l.writing.Lock()
	l.flushing.Lock()
	l.reading.Lock()
	return func() {
		l.reading.Unlock()
		l.flushing.Unlock()
		l.writing.Unlock()
		l.reshaping.Unlock()
	}
}

// close releases the files. If keep is set, it first syncs everything, so that the next start has nothing to recover.
func (l *Log) close(keep bool) (err error) {
	defer l.lockAll()()
	if keep {
		err = l.syncAll()
	} else if l.inJournal() { // The journal cannot be freed until those entries are synced, even if the log has failed.
		err = l.persisted.segment.Sync()
	}
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	return errors.Join(err, l.snapshot().close(), l.mark.Close())
}

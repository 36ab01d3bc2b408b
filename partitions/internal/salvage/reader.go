package salvage

import (
	"fmt"
	"io"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// A reader goes through a log from one real frame boundary to the next. It is in one of three states:
//
//	following  no gap is open, and the next frame should follow on from at
//	lost       gaps are open; what they hold is known once a good header turns up
//	torn       the chain broke past the durable mark, and the rest does not count
type reader struct {
	*Survey
	fs       vfs.FS
	progress func(bytes int64) error

	at   index.Point // after the last entry that is accounted for
	gaps []pendingGap
	torn bool
	// sparseInTail means that the segment being read has a sparse frame past the end of the history.
	sparseInTail bool
}

type pendingGap struct {
	*Gap
	in *Segment
}

// file is a segment while it is being read.
type file struct {
	*Segment
	window  *segment.Window
	cursors []index.Cursor
	next    int64 // the next segment's base offset, or -1
}

func (r *reader) open(seg *Segment) (*segment.Window, io.Closer, error) {
	info, err := r.fs.Stat(seg.source)
	if err != nil {
		return nil, nil, err
	}
	f, err := r.fs.Open(seg.source, vfs.ReadOnly)
	return &segment.Window{File: f, Size: info.Size, Ahead: segment.ScanAhead}, f, err
}

func (r *reader) readSegment(seg *Segment, next int64) error {
	f := file{Segment: seg, next: next}
	f.cursors, seg.IndexIntact = r.readIndex(seg)
	w, closer, err := r.open(seg)
	if err != nil {
		return err
	}
	defer closer.Close()
	f.window, seg.Size = w, w.Size
	if len(f.cursors) == 0 && seg.Size < index.Interval { // too small to need an index
		seg.IndexIntact = true
	}

	if seg.Base < r.at.Offset && !r.torn {
		return fmt.Errorf("%s overlaps the segment before it, so one of them is not this log's; move that one away", seg.source)
	}
	r.reach(seg.Base)
	if r.torn {
		r.TornBytes += seg.Size
		return r.progress(seg.Size)
	}
	r.Segments = append(r.Segments, seg)
	r.sparseInTail = false
	for pos := int64(0); pos < seg.Size; {
		end, err := r.step(f, pos)
		if err != nil {
			return fmt.Errorf("%s at byte %d: %w", seg.source, pos, err)
		}
		if err := r.progress(end - pos); err != nil {
			return err
		}
		pos = end
	}
	if r.sparseInTail {
		r.HistoryLost, r.historyEnd = true, r.at
	}
	return nil
}

// step reads the frame that should be at pos, and records it as intact, damaged or torn. It returns the position of the
// next frame boundary.
func (r *reader) step(f file, pos int64) (int64, error) {
	h, err := f.window.Header(pos)
	if err == nil {
		err = r.checkPosition(f, pos, h)
	}
	headerGood := err == nil
	if headerGood {
		err = f.window.Verify(pos, h)
	}
	switch {
	case err == nil:
		frame, err := f.window.Peek(pos, h.FrameSize())
		if err == nil {
			r.accept(f.Segment, frame)
		}
		return pos + int64(h.FrameSize()), err
	case !segment.IsFlaw(err):
		return 0, err
	case r.mayBeTorn():
		r.torn, r.TornBytes = true, f.Size-pos
		return f.Size, nil
	case headerGood: // only the payload is bad, so the header says exactly what is lost
		end := min(pos+int64(h.FrameSize()), f.Size)
		r.openGap(f.Segment, pos, end, err)
		return end, r.closeGaps(index.PointAfter(h))
	}
	end, resyncErr := r.resync(f, pos)
	r.openGap(f.Segment, pos, end, err)
	return end, resyncErr
}

// checkPosition checks that the intact header h belongs at pos, and closes any gap before it.
func (r *reader) checkPosition(f file, pos int64, h batch.Header) error {
	wrong := r.at.Admits(h)
	if len(r.gaps) == 0 && wrong == nil {
		return nil
	}
	// If no gap is open, a header that does not follow on is accepted only at the start of a file. The missing entries
	// are then those at the end of the previous file.
	if !r.plausible(f, h) || len(r.gaps) == 0 && (pos > 0 || r.mayBeTorn()) || pos == 0 && h.Count > 0 && h.BaseOffset != f.Base {
		return fmt.Errorf("%w: entry %d at offset %d does not belong here", batch.ErrCorrupt, h.Index, h.BaseOffset)
	}
	if len(r.gaps) == 0 {
		r.openGap(f.Segment, 0, 0, wrong)
	}
	if pos == 0 {
		return r.closeGaps(pointBefore(h, f.Base))
	}
	return r.closeGaps(pointBefore(h, h.BaseOffset))
}

// plausible reports whether h could be the header of a later frame in f: it comes after r.at, and its offsets are
// within the segment's.
func (r *reader) plausible(f file, h batch.Header) bool {
	return h.Index > r.at.Index && h.Term >= r.at.Term && h.AppendTime >= r.at.Time &&
		h.BaseOffset >= max(r.at.Offset, f.Base) && (f.next < 0 || h.NextOffset() <= f.next)
}

// pointBefore approximates the point before h. The real term and time of the entry before it are lost, so it uses h's.
func pointBefore(h batch.Header, offset int64) index.Point {
	return index.Point{Index: h.Index - 1, Term: h.Term, Offset: offset, Time: h.AppendTime}
}

func (r *reader) accept(seg *Segment, frame batch.Frame) {
	h, records := frame.Header(), int64(frame.Records())
	if !h.Marker { // A marker's offset never had a record.
		r.Removed += int64(h.Count) - records
	}
	r.sparseInTail = r.sparseInTail || h.Sparse && h.Index > r.historyEnd.Index
	if h.BaseOffset > r.at.Offset {
		r.Holes = append(r.Holes, [2]int64{r.at.Offset, h.BaseOffset})
	}
	r.at = index.PointAfter(h)
	seg.Entries, seg.Records, seg.Next = seg.Entries+1, seg.Records+records, r.at.Offset
}

// mayBeTorn reports whether a break in the chain of frames here could be a write that a crash left unfinished. That is
// so if no gap is open, and the durable mark is intact and has been reached.
func (r *reader) mayBeTorn() bool {
	return len(r.gaps) == 0 && !r.MarkLost && r.at.Index >= r.durable.Index
}

// openGap opens a gap over the bytes [pos, end) of seg, or extends the one that is open there.
func (r *reader) openGap(seg *Segment, pos, end int64, cause error) {
	if n := len(r.gaps); n > 0 && r.gaps[n-1].in == seg {
		r.gaps[n-1].Size = end - r.gaps[n-1].Pos
		return
	}
	gap := &Gap{Pos: pos, Size: end - pos, Cause: cause}
	seg.Gaps, r.gaps = append(seg.Gaps, gap), append(r.gaps, pendingGap{gap, seg})
}

// reach does nothing if the segments read so far reach offset. Otherwise it marks the log as torn where they end, or
// opens a gap there.
func (r *reader) reach(offset int64) {
	if r.torn || r.at.Offset >= offset {
		return
	}
	if r.mayBeTorn() {
		r.torn = true
		return
	}
	if n := len(r.Segments); n == 0 || len(r.gaps) == 0 && r.at.Offset > r.Segments[n-1].Base {
		r.addMissingSegment()
	} else if last := r.Segments[n-1]; last.Base < offset {
		r.openGap(last, last.Size, last.Size, segment.ErrEndsEarly)
	}
}

func (r *reader) addMissingSegment() {
	seg := &Segment{Base: r.at.Offset, Missing: true}
	r.Segments = append(r.Segments, seg)
	r.openGap(seg, 0, 0, segment.ErrMissing)
}

// closeGaps divides the lost entries, up to the point to, among the open gaps. Each segment must end at the next
// segment's base offset, so a gap that has to skip offsets to get there takes one entry. The last gap takes the
// remaining entries.
func (r *reader) closeGaps(to index.Point) error {
	if to.Index < r.at.Index+r.entriesNeeded(to.Offset) {
		return fmt.Errorf("too few entries are missing before entry %d to explain offset %d, so a file is not this log's; move it away",
			to.Index+1, to.Offset)
	}
	for i, gap := range r.gaps {
		gap.From, gap.To = r.at, to
		if i+1 < len(r.gaps) {
			gap.To = r.at
			if end := r.gaps[i+1].in.Base; end > r.at.Offset {
				gap.To = index.Point{Index: r.at.Index + 1, Term: to.Term, Offset: end, Time: to.Time}
			}
			if gap.To.Offset == r.historyEnd.Offset { // The history must still end where a segment does.
				gap.To.Index = max(gap.To.Index, r.historyEnd.Index)
			}
		}
		r.at, gap.in.Next = gap.To, gap.To.Offset
	}
	r.gaps = nil
	return nil
}

// entriesNeeded returns the fewest lost entries that can take the log from r.at to offset. That is one for each open
// gap that skips offsets.
func (r *reader) entriesNeeded(offset int64) (n uint64) {
	at := r.at.Offset
	for i := range r.gaps {
		end := offset
		if i+1 < len(r.gaps) {
			end = r.gaps[i+1].in.Base
		}
		if end > at {
			n, at = n+1, end
		}
	}
	return n
}

// finish sets End. If entries are missing between the last one read and the durable point, it records them as gaps.
func (r *reader) finish() error {
	if n := len(r.Segments); n == 0 && !r.mayBeTorn() {
		r.addMissingSegment()
	} else if len(r.gaps) == 0 && r.at.Index < r.durable.Index {
		last := r.Segments[n-1]
		r.openGap(last, last.Size, last.Size, segment.ErrEndsEarly)
	}
	r.End = r.at
	if len(r.gaps) == 0 {
		return nil
	}
	r.reach(r.durable.Offset)
	offset := max(r.at.Offset, r.durable.Offset, r.Segments[len(r.Segments)-1].Base)
	r.End = index.Point{
		Index: max(r.durable.Index, r.at.Index+r.entriesNeeded(offset)), Offset: offset,
		Term: max(r.at.Term, r.durable.Term), Time: max(r.at.Time, r.durable.Time),
	}
	return r.closeGaps(r.End)
}

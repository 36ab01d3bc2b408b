package raftlog

import (
	"errors"
	"fmt"
	"io"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// Raft reads only a log's tail. A follower that needs earlier entries gets a snapshot at the start of the tail, and before it
// the history, a page at a time. It writes the pages to a folder of their own, which replaces its log when it installs the snapshot.

// pageBytes is about how many bytes of frames a page has.
const pageBytes = 4 << 20

// WithHistory returns the capture, which now also sends a history. That must end where the capture starts.
func (c *Capture) WithHistory(history *partitions.History) *Capture {
	c.history, c.content.Copied = history, !history.Empty()
	return c
}

// HasHistory reports whether SendPages must be called before Encode.
func (c *Capture) HasHistory() bool { return c.content.GetCopied() }

func (c *Capture) sendHistory(send func(*stored.StatePage) error) error {
	for first := true; c.HasHistory(); first = false {
		page := new(stored.StatePage)
		if first {
			page.HistoryBytes = c.history.Size()
		}
		frames, start, err := c.history.Read(pageBytes)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return c.note(err)
		}
		page.Frames = frames
		if start != nil {
			page.SegmentStart = toStored(*start)
		}
		if err := send(page); err != nil {
			return err
		}
	}
	return nil
}

// stageFrames adds a page to the copy of the leader's history.
func (s *Storage) stageFrames(page *stored.StatePage) (err error) {
	if s.copy == nil {
		s.copy, err = s.disk.Store.BeginCopy(s.folder)
		if err != nil {
			return err
		}
	}
	var start *partitions.Point
	if page.GetSegmentStart() != nil {
		start = new(fromStored(page.GetSegmentStart()))
	}
	return s.copy.Append(page.GetFrames(), start)
}

// checkRoomToCopy fails unless the disk has room for a history beside this replica's log. If it would have room without that
// log, the replica is reported as damaged, so that it is removed and made again. It cannot delete its log while it votes.
func (s *Storage) checkRoomToCopy(bytes int64) error {
	if bytes == 0 {
		return nil
	}
	room, err := s.disk.Store.Room(partitions.Replicated)
	if err != nil || bytes <= room {
		return err
	}
	if bytes <= room+s.Log().Size() {
		_ = s.Note(Lossf("it must copy %d bytes from its leader, and its disk has room for them only in the place of its own", bytes))
	}
	return fmt.Errorf("%w: it has no room for the %d bytes of %s", partitions.ErrDiskFull, bytes, s.folderName())
}

// DiscardCopy deletes the copy of a transfer that will not be finished, and forgets that transfer. Only the writer may call it.
func (s *Storage) DiscardCopy() error {
	if s.copy == nil {
		return nil
	}
	s.copy, s.staged = nil, transfer{}
	return s.disk.Store.DiscardCopy(s.folder)
}

func (s *Storage) finishCopy(end *stored.Point) error {
	if s.copy == nil {
		return errors.New("the leader's snapshot came without its history")
	}
	finished := s.copy
	s.copy = nil
	return finished.Finish(fromStored(end))
}

func toStored(p partitions.Point) *stored.Point {
	return &stored.Point{Index: p.Index, Term: p.Term, Offset: p.Offset, TimeMs: p.Time}
}

func fromStored(p *stored.Point) partitions.Point {
	return partitions.Point{Index: p.GetIndex(), Term: p.GetTerm(), Offset: p.GetOffset(), Time: p.GetTimeMs()}
}

package partitions

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// A Copy receives another replica's History, in a folder beside the log that it is to replace. It keeps no file open
// between calls.
type Copy struct {
	store *Store
	id    ID
	dir   string
	start *index.Point   // nil until the first frames
	draft *segment.Draft // of the segment that is being received
}

func (s *Store) copyDir(id ID) string {
	return filepath.Join(s.dir, fmt.Sprintf("%s%s.%d", copyPrefix, id.TopicID, id.Partition))
}

// BeginCopy returns an empty copy for a log, in the place of any earlier one.
func (s *Store) BeginCopy(id ID) (*Copy, error) {
	if err := s.DiscardCopy(id); err != nil {
		return nil, err
	}
	c := &Copy{store: s, id: id, dir: s.copyDir(id)}
	return c, s.fs.Mkdir(c.dir)
}

// DiscardCopy deletes a log's copy, if it has one.
func (s *Store) DiscardCopy(id ID) error { return s.fs.Remove(s.copyDir(id)) }

// Append verifies and adds the results of one History.Read. The caller checks that the disk has room for them. After an error
// the copy must be discarded.
func (c *Copy) Append(frames []byte, segmentStart *Point) error {
	if segmentStart != nil {
		if err := c.beginSegment(index.Point(*segmentStart)); err != nil {
			return err
		}
	}
	if c.draft == nil {
		return errors.New("a copy must begin at the start of a segment")
	}
	for len(frames) > 0 {
		f, rest, err := batch.Next(frames)
		if err == nil {
			err = c.draft.Add(f)
		}
		if err != nil {
			return err
		}
		frames = rest
	}
	return nil
}

func (c *Copy) beginSegment(start index.Point) error {
	if c.start == nil {
		c.start = &start
	} else if err := c.endSegment(start); err != nil {
		return err
	}
	c.draft = segment.NewDraft(c.store.cache, c.dir, start, func(int) error { return nil })
	return nil
}

// endSegment makes the segment that was being received durable. It must end at the point end.
func (c *Copy) endSegment(end index.Point) error {
	if c.draft == nil || c.draft.End().Point != end {
		return fmt.Errorf("the copy of %s lacks frames before offset %d", c.id.folder(), end.Offset)
	}
	if err := c.draft.Finish(); err != nil {
		return err
	}
	if err := c.draft.Commit(); err != nil {
		return err
	}
	s, err := c.draft.Install()
	if err != nil {
		return err
	}
	return s.Close()
}

// Finish makes the copy a durable log, whose history ends at end and whose tail is empty.
func (c *Copy) Finish(end Point) error {
	fsys, last := c.store.fs, meta.Record{Point: index.Point(end), TopicID: c.id.TopicID}
	if err := c.endSegment(last.Point); err != nil {
		return err
	}
	tail, err := segment.Create(c.store.cache, c.dir, last.Point)
	if err != nil {
		return err
	}
	err = errors.Join(
		tail.Close(),
		meta.WriteStart(fsys, c.dir, meta.Record{Point: *c.start, TopicID: c.id.TopicID}),
		meta.WriteHistoryEnd(fsys, c.dir, last),
		meta.CreateMark(fsys, c.dir, last),
	)
	if err != nil {
		return err
	}
	return fsys.SyncDir(c.store.dir)
}

// AdoptCopy replaces a log with its finished copy, and returns the new log. It may be repeated after a crash.
func (s *Store) AdoptCopy(id ID) (*Log, error) {
	_, err := s.fs.Stat(s.copyDir(id))
	switch {
	case errors.Is(err, fs.ErrNotExist): // An earlier call has renamed it.
		return s.Load(id)
	case err != nil:
		return nil, err
	}
	if err := s.Remove(id); err != nil {
		return nil, err
	}
	_, err = s.withFolder(id, func(dir string, _ *Log) (*Log, error) {
		if err := s.journal.Forget(id.folder()); err != nil {
			return nil, err
		}
		return nil, s.rename(s.copyDir(id), dir)
	})
	if err != nil {
		return nil, err
	}
	return s.Load(id)
}

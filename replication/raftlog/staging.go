package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// A state with many keys is sent ahead of its snapshot, a page at a time, so that neither
// broker holds more than a page in memory. The receiver stages the pages under keys of their
// own, and copies them over its state when it installs the snapshot.

// pageKeys is how many keys a page has. A state with no more than that is sent in its snapshot.
const pageKeys = 8192

// A transfer identifies the pages of one snapshot that a replica has staged. It is kept only in
// memory.
type transfer struct {
	id    uint64
	pages uint32
}

// SendPages calls send with each page of the history, and with each page of the keys if they take more than one. Encode then
// leaves the keys out. It returns the empty last page that must go with the snapshot, or nil if it sent no pages.
func (c *Capture) SendPages(send func(*stored.StatePage) error) (last *stored.StatePage, err error) {
	next := transfer{id: rand.Uint64()}
	numbered := func(page *stored.StatePage) error {
		page.Transfer, page.Number = next.id, next.pages
		next.pages++
		return send(page)
	}
	if err := c.sendHistory(numbered); err != nil {
		return nil, err
	}
	if err := c.sendKeys(numbered); err != nil || next.pages == 0 {
		return nil, err
	}
	return &stored.StatePage{Transfer: next.id, Number: next.pages}, nil
}

func (c *Capture) sendKeys(send func(*stored.StatePage) error) error {
	var from []byte
	for {
		keys, next, err := stored.DumpPage(c.state, c.prefix, from, pageKeys)
		if err != nil || from == nil && next == nil {
			return err
		}
		c.content.Staged = true
		if err := send(&stored.StatePage{State: keys}); err != nil || next == nil {
			return err
		}
		from = next
	}
}

// Stage stores a page of the snapshot that is to follow. The first page of a transfer deletes the
// pages of any other. Only the writer may call it.
func (s *Storage) Stage(page *stored.StatePage) error {
	if page.GetTerm() < s.hard.GetTerm() {
		return fmt.Errorf("a page of a snapshot came from the leader of term %d, which has ended", page.GetTerm())
	}
	if page.GetNumber() > 0 && !s.HasStagedUpTo(page) {
		return fmt.Errorf("page %d of a snapshot came without those before it", page.GetNumber())
	}
	if err := s.stage(page); err != nil {
		return errors.Join(err, s.DiscardCopy())
	}
	s.staged = transfer{id: page.GetTransfer(), pages: page.GetNumber() + 1}
	return nil
}

// DiscardTransfer deletes all that an unfinished transfer has left, and reports whether that included keys. Its sender must then
// begin again. Only the writer may call it.
func (s *Storage) DiscardTransfer() (hadKeys bool, err error) {
	if err := s.DiscardCopy(); err != nil {
		return false, err
	}
	s.staged = transfer{}
	hadKeys, err = stored.HasAny(s.disk.DB, s.key("staged"))
	if err != nil || !hadKeys {
		return false, err
	}
	return true, stored.Replace(s.disk.DB, pebble.Sync, s.key("staged"))
}

func (s *Storage) stage(page *stored.StatePage) error {
	if page.GetNumber() == 0 {
		if err := errors.Join(s.DiscardCopy(), s.checkRoomToCopy(page.GetHistoryBytes())); err != nil {
			return err
		}
	}
	if err := s.CheckSpace(partitions.Replicated, proto.Size(page)); err != nil {
		return err
	}
	if err := s.checkRoomToInstall(page); err != nil {
		return err
	}
	changes, err := rekey(page.GetState(), s.state, s.key("staged"))
	if err != nil {
		return err
	}
	// Install syncs Pebble, and the pages with it.
	if page.GetNumber() == 0 {
		err = stored.Replace(s.disk.DB, pebble.NoSync, s.key("staged"), changes...)
	} else {
		err = stored.Write(s.disk.DB, pebble.NoSync, changes...)
	}
	if err != nil || len(page.GetFrames()) == 0 {
		return err
	}
	return s.stageFrames(page)
}

// checkRoomToInstall counts a page's keys, and fails unless the disk has room for the second copy that Install makes of
// all those that are staged.
func (s *Storage) checkRoomToInstall(page *stored.StatePage) error {
	if page.GetNumber() == 0 {
		s.stagedBytes = 0
	}
	if len(page.GetState()) == 0 {
		return nil
	}
	s.stagedBytes += proto.Size(page)
	return s.CheckSpace(partitions.Replicated, s.stagedBytes)
}

// HasStagedUpTo reports whether the staged pages are exactly those that come before page. Only the
// writer may call it.
func (s *Storage) HasStagedUpTo(page *stored.StatePage) bool {
	return s.staged == transfer{id: page.GetTransfer(), pages: page.GetNumber()}
}

// copyStaged copies the staged keys into the state. It may be repeated after a crash.
func (s *Storage) copyStaged() error {
	var from []byte
	for {
		page, next, err := stored.DumpPage(s.disk.DB, s.key("staged"), from, pageKeys)
		if err != nil {
			return err
		}
		changes, err := rekey(page, s.key("staged"), s.state)
		if err != nil {
			return err
		}
		if err := stored.Write(s.disk.DB, pebble.NoSync, changes...); err != nil {
			return err
		}
		if next == nil {
			return nil
		}
		from = next
	}
}

// rekey returns the same changes for the keys under another prefix.
func rekey(changes []*stored.Change, from, to []byte) ([]*stored.Change, error) {
	oldPrefix, newPrefix := stored.Key(string(from), ""), stored.Key(string(to), "")
	moved := make([]*stored.Change, len(changes))
	for i, change := range changes {
		rest, ok := bytes.CutPrefix(change.GetKey(), oldPrefix)
		if !ok {
			return nil, fmt.Errorf("the key %.64q is not this log's", change.GetKey())
		}
		moved[i] = &stored.Change{Key: slices.Concat(newPrefix, rest), Value: change.Value}
	}
	return moved, nil
}

package partitions

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/arusmq/arus/partitions/internal/segment"
	"github.com/arusmq/arus/partitions/internal/syncer"
)

// Errors to test for with errors.Is.
var (
	// ErrExists means that a partition's folder is there already.
	ErrExists = errors.New("the partition's folder exists already")
	// ErrNotFound means that a partition has no folder.
	ErrNotFound = errors.New("the partition has no folder")
	// ErrTrimmed means that a position lies before the start of the log.
	ErrTrimmed = errors.New("the position is before the start of the log")
	// ErrClosed means that the log was removed or its store was closed.
	ErrClosed = syncer.ErrClosed
	// ErrDiskFull means that free space has fallen to the reserve.
	ErrDiskFull = errors.New("the disk is nearly full")
)

// DamageError reports bytes that were once durable and are now wrong or missing.
// They are never served, and only Repair drops them.
type DamageError struct {
	File     string
	Position int64 // the byte at which the damage begins
	// The damage begins at FromOffset, and reaches at most up to ToOffset.
	FromOffset, ToOffset int64
	Err                  error
}

func (e *DamageError) Error() string {
	offsets := fmt.Sprintf("offset %d", e.FromOffset)
	if e.ToOffset-1 > e.FromOffset {
		offsets = fmt.Sprintf("offsets %d to %d", e.FromOffset, e.ToOffset-1)
	}
	return fmt.Sprintf("%s is damaged at byte %d, which may affect %s: %v; stop the broker and run `arus repair %s`",
		e.File, e.Position, offsets, e.Err, filepath.Dir(e.File))
}

func (e *DamageError) Unwrap() error { return e.Err }

// toDamageError turns a segment's report of damage into a DamageError.
func toDamageError(err error) error {
	if d, ok := errors.AsType[*segment.Damage](err); ok {
		return &DamageError{File: d.File, Position: d.Pos, FromOffset: d.From, ToOffset: d.To, Err: d.Err}
	}
	return err
}

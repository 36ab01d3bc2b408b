package journal

import (
	"errors"
	"io/fs"
	"syscall"
)

// A Flaw is a run of bytes that were durable, and now cannot be read or put back.
type Flaw struct {
	File      string
	Pos, Size int64
	Cause     error
}

var errWrongBytes = errors.New("part of the journal is wrong or missing")

// hindrances are no damage: once the operator removes one, the journal replays whole.
var hindrances = []error{fs.ErrPermission, syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EMFILE, syscall.ENFILE}

// hindrance returns the first among the causes of flaws, so that no repair gives up a journal over it.
func hindrance(flaws []Flaw) error {
	for _, f := range flaws {
		for _, h := range hindrances {
			if errors.Is(f.Cause, h) {
				return f.Cause
			}
		}
	}
	return nil
}

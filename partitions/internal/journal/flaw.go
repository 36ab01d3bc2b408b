package journal

import (
	"errors"
	"io/fs"
	"syscall"
)

// A Flaw is a run of journal bytes that were durable, and now cannot be read or written back to their segment.
type Flaw struct {
	File      string
	Pos, Size int64
	Cause     error
}

var errWrongBytes = errors.New("part of the journal is wrong or missing")

// transientErrors do not mean damage: once the operator has removed the cause, the whole journal can be replayed.
var transientErrors = []error{fs.ErrPermission, syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EMFILE, syscall.ENFILE}

// firstTransientError returns the first transient error among the causes of flaws, or nil. Callers fail with it instead
// of reporting the flaws, so that a repair never discards a journal that is intact.
func firstTransientError(flaws []Flaw) error {
	for _, f := range flaws {
		for _, h := range transientErrors {
			if errors.Is(f.Cause, h) {
				return f.Cause
			}
		}
	}
	return nil
}

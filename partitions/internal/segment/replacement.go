package segment

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/arusmq/arus/internal/vfs"
)

// replacesInfix joins the two offsets in the name of a Replacement's file.
const replacesInfix = ".replaces-up-to-"

// A Replacement is a complete, synced segment that is about to take the place of the segments from Base up to Next. Once
// its file has that name, the swap is decided, and a start after a crash finishes it.
type Replacement struct{ Base, Next int64 }

// Name returns the path of the replacement's file.
func (r Replacement) Name(dir string) string {
	return fmt.Sprintf("%s%s%d", Stem(dir, r.Base), replacesInfix, r.Next)
}

// Covers reports whether the segment that starts at base is one of those to be replaced.
func (r Replacement) Covers(base int64) bool { return r.Base <= base && base < r.Next }

// Replacements returns those among the names in a log's folder.
func Replacements(names []string) (found []Replacement) {
	for _, name := range names {
		first, second, _ := strings.Cut(name, replacesInfix)
		base, baseErr := strconv.ParseInt(first, 10, 64)
		next, nextErr := strconv.ParseInt(second, 10, 64)
		if r := (Replacement{base, next}); baseErr == nil && nextErr == nil && filepath.Base(r.Name("")) == name {
			found = append(found, r)
		}
	}
	return found
}

// Install durably deletes the old segments, and gives the replacement the name of the first. It may be repeated after a crash.
func (r Replacement) Install(fsys vfs.FS, dir string) error {
	names, err := fsys.List(dir)
	if err != nil {
		return err
	}
	for _, base := range Bases(names, LogSuffix) {
		if base != r.Base && r.Covers(base) {
			if err := Remove(fsys, dir, base); err != nil {
				return err
			}
		}
	}
	return ReplaceFile(fsys, dir, r.Base, r.Name(dir))
}

// ReplaceFile durably renames a file to be the .log file of the segment that starts at base. It deletes the old index
// first, because a load would trust it.
func ReplaceFile(fsys vfs.FS, dir string, base int64, source string) error {
	if err := RemoveIndex(fsys, dir, base); err != nil {
		return err
	}
	if err := fsys.SyncDir(dir); err != nil {
		return err
	}
	if err := fsys.Rename(source, Stem(dir, base)+LogSuffix); err != nil {
		return err
	}
	return fsys.SyncDir(dir)
}

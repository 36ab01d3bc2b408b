package segment

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
)

// LogSuffix ends the name of the file that holds a segment's frames.
const LogSuffix = ".log"

const nameDigits = 20

// Stem returns the path, less the suffix, of the files of the segment that starts at base.
func Stem(dir string, base int64) string {
	return filepath.Join(dir, fmt.Sprintf("%0*d", nameDigits, base))
}

// Bases returns the base offsets of the files that are named by a segment's base offset followed by suffix. names must
// be sorted.
func Bases(names []string, suffix string) []int64 {
	var bases []int64
	for _, name := range names {
		digits, ok := strings.CutSuffix(name, suffix)
		if base, err := strconv.ParseUint(digits, 10, 63); ok && err == nil && len(digits) == nameDigits {
			bases = append(bases, int64(base))
		}
	}
	return bases
}

// OrphanIndexes returns the base offsets that have index files but no .log file among names.
func OrphanIndexes(names []string) []int64 {
	logs := Bases(names, LogSuffix)
	indexes := slices.Concat(Bases(names, index.OffsetSuffix), Bases(names, index.TimeSuffix))
	return slices.DeleteFunc(indexes, func(base int64) bool {
		_, found := slices.BinarySearch(logs, base)
		return found
	})
}

// hasIndex reports whether either index file of a segment is among the sorted names.
func hasIndex(names []string, base int64) bool {
	stem := Stem("", base)
	_, offsets := slices.BinarySearch(names, stem+index.OffsetSuffix)
	_, times := slices.BinarySearch(names, stem+index.TimeSuffix)
	return offsets || times
}

// RemoveIndex deletes a segment's index files. The caller syncs the folder.
func RemoveIndex(fsys vfs.FS, dir string, base int64) error {
	if err := fsys.Remove(Stem(dir, base) + index.OffsetSuffix); err != nil {
		return err
	}
	return fsys.Remove(Stem(dir, base) + index.TimeSuffix)
}

// Remove deletes a segment's files. The caller syncs the folder.
func Remove(fsys vfs.FS, dir string, base int64) error {
	if err := RemoveIndex(fsys, dir, base); err != nil {
		return err
	}
	return fsys.Remove(Stem(dir, base) + LogSuffix)
}

package stored

import (
	"cmp"
	"context"

	"github.com/cockroachdb/pebble/v2"
)

// PurgeName is the last part of the key under which a replicated key-value store has its latest Purge.
const PurgeName = "@purge"

// Reaches reports whether p is the same request as other, or a later one. p may be nil.
func (p *Purge) Reaches(other *Purge) bool {
	return cmp.Or(cmp.Compare(p.GetTerm(), other.GetTerm()), cmp.Compare(p.GetOffset(), other.GetOffset())) >= 0
}

// SnapshotOpen reports whether a snapshot of Pebble is open, as one is while any replica is being copied. It keeps all the values
// that it can see in Pebble's files, whatever DropOldValues does.
func SnapshotOpen(db *pebble.DB) bool { return db.Metrics().Snapshots.Count > 0 }

// DropOldValues returns once none of Pebble's files has a replaced or deleted value of the keys under prefix, unless an
// open snapshot can see it. Pebble must have been opened with DeletingCleaner.
func DropOldValues(ctx context.Context, db *pebble.DB, prefix []byte) error {
	if err := db.Flush(); err != nil {
		return err
	}
	lower, upper := under(prefix)
	if err := db.Compact(ctx, lower, upper, false); err != nil {
		return err
	}
	db.TestOnlyWaitForCleaning() // Pebble deletes files in the background, and has no other way to wait for that.
	return nil
}

// A DeletingCleaner has Pebble delete the write-ahead logs that it is done with. By default Pebble keeps some for reuse, with
// their contents.
type DeletingCleaner struct {
	pebble.DeleteCleaner
	reusesNoFiles
}

// reusesNoFiles has the unexported method by which Pebble tells that a cleaner must be given every file. It is nested, so that
// its Clean is not the one that a DeletingCleaner has.
type reusesNoFiles struct{ pebble.ArchiveCleaner }

// DiskUsage estimates how many bytes of Pebble's files have the keys under prefix.
func DiskUsage(db *pebble.DB, prefix []byte) (int64, error) {
	size, err := db.EstimateDiskUsage(under(prefix))
	return int64(size), err
}

// HasAny reports whether there is a key under prefix.
func HasAny(db *pebble.DB, prefix []byte) (bool, error) {
	lower, upper := under(prefix)
	keys, err := db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return false, err
	}
	found := keys.First()
	return found, keys.Close()
}

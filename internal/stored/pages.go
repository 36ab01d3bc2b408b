package stored

import (
	"bytes"
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// fewKeys is the most keys that Replace deletes one by one; above that it uses a range deletion. A range deletion costs
// the same for any number of keys, but thousands of range deletions would slow every read until Pebble had compacted
// them.
const fewKeys = 1024

// pageBytes is the size of values at which a page ends, however few keys it has.
const pageBytes = 4 << 20

// DumpPage is Dump for at most limit keys and about pageBytes, beginning at the key from, or at the first
// if from is nil. It also returns where the next page begins, which is nil after the last.
func DumpPage(db pebble.Reader, prefix, from []byte, limit int) (page []*Change, next []byte, err error) {
	lower, upper := under(prefix)
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return nil, nil, err
	}
	size := 0
	for it.SeekGE(from); it.Valid(); it.Next() {
		key := bytes.Clone(it.Key())
		if len(page) == limit || size >= pageBytes {
			next = key
			break
		}
		size += len(it.Value())
		page = append(page, &Change{Key: key, Value: append([]byte{}, it.Value()...)})
	}
	return page, next, it.Close()
}

// Replace deletes the keys under prefix and then makes the changes, all or none.
// Its memory does not grow with the number of keys that it deletes.
func Replace(db *pebble.DB, o *pebble.WriteOptions, prefix []byte, changes ...*Change) error {
	old, more, err := DumpPage(db, prefix, nil, fewKeys)
	if err != nil {
		return err
	}
	b := db.NewBatch()
	// The errors are ignored, because only an indexed Pebble batch can fail to take a write, and b is not indexed.
	if more != nil {
		lower, upper := under(prefix)
		_ = b.DeleteRange(lower, upper, nil)
	} else {
		for _, c := range old {
			_ = b.Delete(c.Key, nil)
		}
	}
	addTo(b, changes)
	return errors.Join(b.Commit(o), b.Close())
}

// ReplaceBefore is Replace for only those keys under prefix that come before end.
func ReplaceBefore(db *pebble.DB, o *pebble.WriteOptions, prefix, end []byte, changes ...*Change) error {
	lower, _ := under(prefix)
	b := db.NewBatch()
	_ = b.DeleteRange(lower, end, nil) // Only an indexed Pebble batch can fail to take a write.
	addTo(b, changes)
	return errors.Join(b.Commit(o), b.Close())
}

package journal

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
)

// A Stretch is the entries of a log that the journal holds. The segments were synced as far as From.
type Stretch struct{ From, To index.Point }

// Contents is what a crash left in a journal.
type Contents struct {
	Logs  map[string]Stretch // by folder
	Flaws []Flaw
}

// Survey reads a data folder's journal, if it has one, and changes nothing. A broker may be writing it.
func Survey(fsys vfs.FS, dataDir string) (Contents, error) {
	skip := func(Record) {}
	first, err := read(fsys, dataDir, skip)
	if err != nil || len(first.Flaws) == 0 {
		return first, err
	}
	// A block that was read half written is whole by now, and a file that was being reused is gone.
	second, err := read(fsys, dataDir, skip)
	second.Flaws = slices.DeleteFunc(second.Flaws, func(f Flaw) bool {
		return !slices.ContainsFunc(first.Flaws, func(g Flaw) bool { return f.File == g.File && f.Pos == g.Pos && f.Size == g.Size })
	})
	return second, err
}

// read visits the records of every sound block. They last until visit returns.
func read(fsys vfs.FS, dataDir string, visit func(Record)) (Contents, error) {
	dir := filepath.Join(dataDir, Folder)
	r := reader{fs: fsys, visit: visit, Contents: Contents{Logs: map[string]Stretch{}}}
	names, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return r.Contents, nil
	}
	vouched := map[uint64]int64{} // by id, how much of that file the next one knows to be durable
	for _, name := range names {
		if l, ok := parseLabel(name); ok {
			vouched[l.id-idStep] = l.previousEnd
		}
	}
	for _, name := range names {
		if l, ok := parseLabel(name); ok {
			r.readFile(filepath.Join(dir, name), l, vouched[l.id])
		}
	}
	return r.Contents, cmp.Or(err, hindrance(r.Flaws))
}

type reader struct {
	Contents
	fs    vfs.FS
	visit func(Record)
	buf   []byte
}

// readFile tries every page. A block is begun only once those before it are
// durable, so a flaw is a torn write if no block follows it, and damage if one does.
func (r *reader) readFile(name string, l label, vouched int64) {
	sound := int64(0) // all before it is read or reported
	flawUpTo := func(pos int64, cause error) {
		if pos > sound {
			r.Flaws, sound = append(r.Flaws, Flaw{name, sound, pos - sound, cause}), pos
		}
	}
	f, err := r.fs.Open(name, vfs.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) { // A running broker has retired it.
		return
	} else if err != nil {
		flawUpTo(l.size, err)
		return
	}
	defer f.Close()
	for pos := int64(0); pos < l.size; pos = max(pos+pageSize, sound) {
		page, err := r.readAt(f, pos, pageSize)
		if err == nil && le.Uint64(page) == l.id {
			flawUpTo(pos, errWrongBytes)
			var n int64
			n, err = r.readBlock(f, pos, min(blockOverhead+int64(le.Uint32(page[8:])), l.size-pos, maxBlockSize))
			sound += n
		}
		if errors.Is(err, io.EOF) {
			flawUpTo(l.size, errWrongBytes)
		} else if err != nil {
			flawUpTo(pos+pageSize, err)
		}
	}
	flawUpTo(vouched, errWrongBytes)
}

// readBlock returns the bytes that the block at pos takes up, or 0 if it is not sound.
func (r *reader) readBlock(f vfs.File, pos, size int64) (int64, error) {
	block, err := r.readAt(f, pos, padded(int(size)))
	if err != nil {
		return 0, err
	}
	records, ok := unpack(block[:size])
	if !ok {
		return 0, nil
	}
	for _, record := range records {
		held, known := r.Logs[record.Folder]
		if !known || record.From.Index < held.From.Index {
			held.From = record.From
		}
		if record.To.Index > held.To.Index {
			held.To = record.To
		}
		r.Logs[record.Folder] = held
		r.visit(record)
	}
	return int64(len(block)), nil
}

func (r *reader) readAt(f vfs.File, pos int64, size int) ([]byte, error) {
	r.buf = slices.Grow(r.buf[:0], size)[:size]
	if n, err := f.ReadAt(r.buf, pos); n < size {
		return nil, err
	}
	return r.buf, nil
}

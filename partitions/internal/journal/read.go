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

// An Extent is the range of a log's entries that the journal holds. The log's segments were synced as far as From.
type Extent struct{ From, To index.Point }

// Contents is what a crash left in a journal.
type Contents struct {
	Logs  map[string]Extent // by folder
	Flaws []Flaw
}

// Survey reads a data folder's journal, if it has one, and changes nothing. A broker may be writing it.
func Survey(fsys vfs.FS, dataDir string) (Contents, error) {
	skip := func(Record) {}
	first, err := read(fsys, dataDir, skip)
	if err != nil || len(first.Flaws) == 0 {
		return first, err
	}
	// A flaw counts only if a second read finds it too. If a broker is running, a block that was half written is whole
	// by now, and a file that was being reused is gone.
	second, err := read(fsys, dataDir, skip)
	second.Flaws = slices.DeleteFunc(second.Flaws, func(f Flaw) bool {
		return !slices.ContainsFunc(first.Flaws, func(g Flaw) bool { return f.File == g.File && f.Pos == g.Pos && f.Size == g.Size })
	})
	return second, err
}

// read visits the records of every valid block. A record's bytes are valid only until visit returns.
func read(fsys vfs.FS, dataDir string, visit func(Record)) (Contents, error) {
	dir := filepath.Join(dataDir, Folder)
	r := reader{fs: fsys, visit: visit, Contents: Contents{Logs: map[string]Extent{}}}
	names, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return r.Contents, nil
	}
	knownDurable := map[uint64]int64{} // by id, how much of that file the next file's name says is durable
	for _, name := range names {
		if l, ok := parseLabel(name); ok {
			knownDurable[l.id-idStep] = l.previousEnd
		}
	}
	for _, name := range names {
		if l, ok := parseLabel(name); ok {
			r.readFile(filepath.Join(dir, name), l, knownDurable[l.id])
		}
	}
	return r.Contents, cmp.Or(err, firstTransientError(r.Flaws))
}

type reader struct {
	Contents
	fs    vfs.FS
	visit func(Record)
	buf   []byte
}

// readFile looks for a block at every page. A block is written only once those before it are durable. So bad bytes are
// a torn write if no block follows them, and damage if one does.
func (r *reader) readFile(name string, l label, knownDurable int64) {
	checked := int64(0) // every byte before it has been read or reported as a flaw
	flawUpTo := func(pos int64, cause error) {
		if pos > checked {
			r.Flaws, checked = append(r.Flaws, Flaw{name, checked, pos - checked, cause}), pos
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
	for pos := int64(0); pos < l.size; pos = max(pos+pageSize, checked) {
		page, err := r.readAt(f, pos, pageSize)
		if err == nil && le.Uint64(page) == l.id {
			flawUpTo(pos, errWrongBytes)
			var n int64
			n, err = r.readBlock(f, pos, min(blockOverhead+int64(le.Uint32(page[8:])), l.size-pos, maxBlockSize))
			checked += n
		}
		if errors.Is(err, io.EOF) {
			flawUpTo(l.size, errWrongBytes)
		} else if err != nil {
			flawUpTo(pos+pageSize, err)
		}
	}
	flawUpTo(knownDurable, errWrongBytes)
}

// readBlock visits the records of the block at pos, and returns its padded size. It returns 0 if the block is not
// valid.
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

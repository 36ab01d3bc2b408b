package journal

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
)

// A Flaw is a run of bytes that were durable and are now wrong or missing.
type Flaw struct {
	File      string
	Pos, Size int64
}

// Contents is what a crash left in a journal.
type Contents struct {
	Ends  map[string]index.Point // by folder, how far that log was durable
	Flaws []Flaw
}

// Survey reads a data folder's journal, if it has one, and changes nothing. A broker may be writing it.
func Survey(fsys vfs.FS, dataDir string) (Contents, error) {
	skip := func(Record) error { return nil }
	first, err := read(fsys, dataDir, skip)
	if err != nil || len(first.Flaws) == 0 {
		return first, err
	}
	// A block that was read half written is whole by now, and a file that was being reused is gone.
	second, err := read(fsys, dataDir, skip)
	second.Flaws = slices.DeleteFunc(second.Flaws, func(f Flaw) bool { return !slices.Contains(first.Flaws, f) })
	return second, err
}

// read visits the records of every sound block. They last until visit returns.
func read(fsys vfs.FS, dataDir string, visit func(Record) error) (Contents, error) {
	dir := filepath.Join(dataDir, Folder)
	r := reader{fs: fsys, visit: visit, Contents: Contents{Ends: map[string]index.Point{}}}
	names, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return r.Contents, nil
	}
	for i := 0; i < len(names) && err == nil; i++ {
		if id, size, ok := parseName(names[i]); ok {
			err = r.readFile(filepath.Join(dir, names[i]), id, size)
		}
	}
	return r.Contents, err
}

type reader struct {
	Contents
	fs    vfs.FS
	visit func(Record) error
	buf   []byte
}

// readFile tries every page. A block is begun only once those before it are
// durable, so a flaw is a torn write if no block follows it, and damage if one does.
func (r *reader) readFile(name string, id uint64, size int64) error {
	f, err := r.fs.Open(name, vfs.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) { // A running broker has retired it.
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	for pos, sound := int64(0), int64(0); pos < size; pos += pageSize {
		page, err := r.readAt(f, pos, pageSize)
		if errors.Is(err, io.EOF) {
			r.Flaws = append(r.Flaws, Flaw{name, sound, size - sound})
			return nil
		} else if err != nil {
			return err
		}
		if le.Uint64(page) != id {
			continue
		}
		if pos > sound {
			r.Flaws, sound = append(r.Flaws, Flaw{name, sound, pos - sound}), pos
		}
		n, err := r.readBlock(f, pos, blockOverhead+int64(le.Uint32(page[8:])))
		if err != nil {
			return err
		} else if n > 0 {
			pos, sound = pos+n-pageSize, pos+n
		}
	}
	return nil
}

// readBlock returns the bytes that the block at pos takes up, or 0 if it is not sound.
func (r *reader) readBlock(f vfs.File, pos, size int64) (int64, error) {
	if size > maxBlockSize {
		return 0, nil
	}
	block, err := r.readAt(f, pos, padded(int(size)))
	if errors.Is(err, io.EOF) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	records, ok := unpack(block[:size])
	if !ok {
		return 0, nil
	}
	for _, record := range records {
		if record.End.Index > r.Ends[record.Folder].Index {
			r.Ends[record.Folder] = record.End
		}
		if err := r.visit(record); err != nil {
			return 0, err
		}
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

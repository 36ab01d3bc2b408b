package journal

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
)

const testID = 7

func record(folder string, frames []byte) []byte {
	b := le.AppendUint32(make([]byte, 16), uint32(len(frames)))
	return append(append(append(b, byte(len(folder))), folder...), frames...)
}

func blockOf(records []byte) []byte {
	return seal(append(make([]byte, blockOverhead), records...), testID)
}

func readAll(t *testing.T, file []byte, size int) (records []Record, flaws []Flaw) {
	disk, dir := simdisk.New(1), filepath.Join("/data", Folder)
	if err := vfs.MkdirAll(disk, dir); err != nil {
		t.Fatal(err)
	}
	if err := vfs.WriteNew(disk, filepath.Join(dir, label{id: testID, size: int64(size)}.String()), file); err != nil {
		t.Fatal(err)
	}
	found, err := read(disk, "/data", func(r Record) {
		r.Frames = bytes.Clone(r.Frames)
		records = append(records, r)
	})
	if err != nil {
		t.Fatal(err)
	}
	return records, found.Flaws
}

var frame = batch.New(batch.Header{Index: 2}, batch.Record{Value: bytes.Repeat([]byte("v"), 5000)})

// FuzzRecords puts any bytes under a good checksum. Only whole frames for a log's own folder may come out.
func FuzzRecords(f *testing.F) {
	for _, folder := range []string{"t-0", "", "..", "../t-0", "/t-0"} {
		f.Add(record(folder, frame))
		f.Add(record(folder, frame[:100]))
		f.Add(record(folder, nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		block := blockOf(data)
		records, _ := readAll(t, block, len(block))
		for _, r := range records {
			if _, _, err := batch.Next(r.Frames); err != nil || r.Pos < 0 || filepath.Dir(filepath.Join("/data", r.Folder)) != "/data" {
				t.Fatalf("read a record for %q at %d: %v", r.Folder, r.Pos, err)
			}
		}
	})
}

// FuzzFile changes a file of three blocks. None but the last may go missing with no flaw reported.
func FuzzFile(f *testing.F) {
	block := blockOf(record("t-0", frame))
	last := 2 * len(block)
	clean := append(bytes.Repeat(block, 3), make([]byte, pageSize)...)
	for _, pos := range []int{0, 8, 12, 500, len(block), last, last + 500} {
		f.Add(uint16(pos), []byte("junk"), false)
		f.Add(uint16(pos), []byte{}, true)
	}
	f.Fuzz(func(t *testing.T, at uint16, data []byte, cut bool) {
		file, pos := bytes.Clone(clean), int(at)%len(clean)
		end := pos + copy(file[pos:], data)
		if cut {
			file = file[:end]
		}
		records, flaws := readAll(t, file, len(clean))
		if touchesLast := end > last && len(file) == len(clean); len(records) < 3 && len(flaws) == 0 && !touchesLast {
			t.Fatalf("read %d records of 3, and no flaw", len(records))
		}
		for _, r := range records {
			if r.Folder != "t-0" || !bytes.Equal(r.Frames, frame) {
				t.Fatalf("read a record for %q that was not written", r.Folder)
			}
		}
	})
}

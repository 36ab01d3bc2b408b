package partitions_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

// splice overwrites part of one of a log's files with data, and may end the file there.
func splice(disk *simdisk.Disk, suffix string, file uint8, pos uint16, data []byte, cut bool) {
	names := files(disk, ordersDir, suffix)
	tamper(disk, names[int(file)%len(names)], func(b []byte) []byte {
		at := int(pos) % (len(b) + 1)
		if cut || at+len(data) > len(b) {
			return append(b[:at], data...)
		}
		copy(b[at:], data)
		return b
	})
}

// FuzzRecovery changes any one file of a log. The log must then give back every
// durable entry or report damage, and repair must bring it back into service.
func FuzzRecovery(f *testing.F) {
	clean, frames := closedLog(30, perSegment*frameSize)
	for file := range uint8(len(files(clean, ordersDir, ""))) {
		f.Add(file, uint16(0), []byte{}, true, false)
		f.Add(file, uint16(40), []byte("junk"), false, true)
		f.Add(file, uint16(10*frameSize), []byte(frames[3]), true, true)
	}
	f.Fuzz(func(t *testing.T, file uint8, pos uint16, data []byte, cut, dropIndexes bool) {
		disk := clean.CutPower()
		splice(disk, "", file, pos, data, cut)
		if dropIndexes {
			removeAll(disk, files(disk, ordersDir, "index")...)
		}
		s := open(disk)
		l, err := s.Load(orders)
		if err == nil {
			var got []batch.Frame
			got, err = allEntries(l)
			sameFrames(t, "entries", join(got), join(frames[:len(got)]))
			equal(t, "all entries, or an error", len(got) == len(frames), err == nil)
		}
		if err != nil && !errors.Is(err, batch.ErrNewer) {
			wantMessage(t, wantDamage(t, err), "arus repair")
		}
		check(s.Close())
		wantRepaired(t, disk, frames, lostOffsets(repair(disk)))
	})
}

// FuzzIndex changes an index file, which must make no difference to any answer.
func FuzzIndex(f *testing.F) {
	clean, frames := closedLog(100, 60*frameSize)
	rows := contents(clean, files(clean, ordersDir, ".index")[0])
	for file := range uint8(4) {
		f.Add(file, uint16(0), rows, false)
		f.Add(file, uint16(36), rows[72:], true)
		f.Add(file, uint16(110), []byte{0}, false)
	}
	f.Fuzz(func(t *testing.T, file uint8, pos uint16, data []byte, cut bool) {
		disk := clean.CutPower()
		splice(disk, "index", file, pos, data, cut)
		s := open(disk)
		defer s.Close()
		l := must(s.Load(orders))
		for _, frame := range slices.Backward(frames) {
			h := frame.Header()
			equal(t, "OffsetAt", must(l.OffsetAt(h.AppendTime)), h.BaseOffset)
			sameFrames(t, "Read", must(l.Read(nil, h.BaseOffset, 200, 1)), frame)
			sameFrames(t, "Entries", join(must(l.Entries(h.Index, h.Index+1, 1))), frame)
		}
	})
}

// FuzzRepair harms many of a log's files at once. Inspect must change nothing and
// foresee what Repair does, and each record that is left must be the one that was written.
func FuzzRepair(f *testing.F) {
	clean, frames := closedLog(30, 10*frameSize)
	f.Add([]byte{})
	f.Add([]byte{1, flipBit, 0, 20, 1, zeroBlock, 9, 0, 4, cutShort, 3, 0})
	f.Add([]byte{0, removeFile, 0, 0, 4, dropBytes, 2, 0, 7, repeatBytes, 5, 0})
	f.Add([]byte{9, flipBit, 0, 0, 8, cutShort, 0, 1, 1, removeFile, 0, 0})
	f.Add([]byte{9, cutShort, 0, 48, 6, zeroBlock, 0, 0, 4, removeFile, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		disk, harmed := clean.CutPower(), map[string]bool{}
		for step := range slices.Chunk(script[:min(len(script), 24)/4*4], 4) {
			names := files(disk, ordersDir, "")
			name := names[int(step[0])%len(names)]
			harm(disk, name, step[1], int(step[2])<<8|int(step[3]))
			harmed[filepath.Base(name)] = true
		}
		before := tree(disk, dataDir)
		seen := must(partitions.Inspect(dataDir, partitions.InspectOptions{FS: disk}))
		equal(t, "Inspect changed nothing", tree(disk, dataDir) == before, true)
		if harmed["start"] && (len(seen) == 0 || seen[0].Err != nil && strings.Contains(seen[0].Err.Error(), "has lost both")) {
			return // Nothing says where the log began.
		}
		wantErr(t, seen[0].Err, nil)
		repaired := repair(disk)
		equal(t, "what is lost", fmt.Sprint(lostOffsets(repaired)), fmt.Sprint(lostOffsets(seen[0])))
		after := inspect(disk)
		equal(t, "damage after the repair", fmt.Sprint(after.Damage), "[]")
		equal(t, "records after the repair", after.Records, seen[0].Records)

		s := open(disk)
		defer s.Close()
		kept := slices.DeleteFunc(must(allEntries(must(s.Load(orders)))), func(f batch.Frame) bool { return !hasRecords(f) })
		want := slices.DeleteFunc(slices.Clone(frames), func(f batch.Frame) bool {
			base := f.Header().BaseOffset
			// A loss from an end of the log shows only by the file that says where that end was.
			unseen := harmed["start"] && base < repaired.Start.Offset || harmed["durable"] && base >= repaired.End.Offset
			return unseen || slices.ContainsFunc(lostOffsets(repaired), func(o partitions.Offsets) bool { return o.From <= base && base < o.To })
		})
		sameFrames(t, "records", join(kept), join(want))
	})
}

// The ways to harm a file.
const (
	flipBit = iota
	zeroBlock
	cutShort
	dropBytes
	repeatBytes
	removeFile
	waysToHarm
)

func harm(disk *simdisk.Disk, name string, way byte, pos int) {
	if way%waysToHarm == removeFile {
		removeAll(disk, name)
		return
	}
	tamper(disk, name, func(b []byte) []byte {
		if len(b) == 0 {
			return b
		}
		at := pos % len(b)
		end := min(at+frameSize, len(b))
		switch way % waysToHarm {
		case flipBit:
			b[at] ^= 1 << (way / waysToHarm % 8)
		case zeroBlock:
			clear(b[at:end])
		case cutShort:
			return b[:at]
		case dropBytes:
			return slices.Delete(b, at, end)
		case repeatBytes:
			return slices.Concat(b[:end], b[at:])
		}
		return b
	})
}

// FuzzStrayFiles puts a file of any name and content in a data folder or a
// partition's. It must be passed over, or named in an error.
func FuzzStrayFiles(f *testing.F) {
	clean, frames := closedLog(6, 2*frameSize)
	for _, name := range []string{".DS_Store", "orders-00", "orders-1", "-0", "4.log", "00000000000000000004.log~", "00000000000000000099.index", "+0000000000000000004.log"} {
		f.Add(name, []byte(frames[2]), true)
		f.Add(name, []byte{}, false)
	}
	f.Add("version", []byte("\ufeff2\r\n"), false)
	f.Fuzz(func(t *testing.T, name string, content []byte, inPartition bool) {
		disk, dir := clean.CutPower(), dataDir
		if inPartition {
			dir = ordersDir
		}
		if name == "version" && !inPartition {
			removeAll(disk, filepath.Join(dir, name))
		}
		if strings.ContainsAny(name, `/\`) || slices.Contains(must(disk.List(dir)), name) || vfs.WriteNew(disk, filepath.Join(dir, name), content) != nil {
			return
		}
		s, err := partitions.Open(dataDir, partitions.Options{FS: disk, Logger: quiet})
		if err != nil {
			wantMessage(t, err, "version")
			return
		}
		defer s.Close()
		var got []batch.Frame
		l, err := s.Load(orders)
		if err == nil {
			got, err = allEntries(l)
		}
		if err != nil && strings.HasSuffix(name, ".log") {
			wantMessage(t, err, ordersDir)
			return
		}
		wantErr(t, err, nil)
		sameFrames(t, "entries", join(got), join(frames))
	})
}

package partitions_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/vfs/simdisk"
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

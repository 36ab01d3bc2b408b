package meta

import (
	"bytes"
	"errors"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
)

// FuzzMark changes a mark file whose slots differ. It must read as the furthest slot that is whole.
func FuzzMark(f *testing.F) {
	for _, pos := range []uint16{floorSlot, pointSize, liveSlot - 2, liveSlot + pointSize, 2*slotSize - 1} {
		f.Add("id", uint64(7), int64(9), pos, []byte{1, 2, 3}, uint16(0))
		f.Add("", uint64(1<<63), int64(-1), pos, []byte{0xff}, uint16(slotSize))
	}
	f.Fuzz(func(t *testing.T, topicID string, entry uint64, offset int64, pos uint16, flips []byte, cut uint16) {
		topicID = topicID[:min(len(topicID), MaxTopicID)]
		floor := Record{index.Point{Index: entry / 2, Term: 1}, topicID}
		live := Record{index.Point{Index: entry, Term: ^entry, Offset: offset, Time: ^offset}, topicID}
		file := floor.encodeMark()
		copy(file[liveSlot:], live.encode())
		for i, flip := range flips[:min(len(flips), 4)] { // A checksum of 32 bits finds every such change.
			file[(int(pos)+i)%len(file)] ^= flip
		}
		file = file[:len(file)-int(cut)%len(file)]

		want, wantErr := Record{}, ErrUnreadable
		if bytes.HasPrefix(file[min(liveSlot, len(file)):], live.encode()) {
			want, wantErr = live, nil
		} else if bytes.HasPrefix(file, floor.encode()) {
			want, wantErr = floor, nil
		}
		disk := simdisk.New(1)
		if err := vfs.WriteNew(disk, "/"+MarkFile, file); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadMark(disk, "/"); got != want || !errors.Is(err, wantErr) {
			t.Fatalf("got %v, %v; want %v, %v", got, err, want, wantErr)
		}
	})
}

package batch

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRemovingRecordsKeepsTheOthersAtTheirOffsets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := Header{BaseOffset: 100, AppendTime: 5, ProducerID: 7, Compression: Compression(rapid.IntRange(0, 2).Draw(t, "compression"))}
		want := map[int64]string{}
		records := make([]Record, rapid.IntRange(1, 70).Draw(t, "records"))
		for i := range records {
			records[i].Value = bytes.Repeat(fmt.Append(nil, i, " "), 20)
			want[h.BaseOffset+int64(i)] = string(records[i].Value)
		}
		frame := New(h, records...)
		var remover Remover
		for range 3 {
			unwanted := rapid.SliceOf(rapid.Int64Range(100, 170)).Draw(t, "unwanted")
			before := len(want)
			for _, offset := range unwanted {
				delete(want, offset)
			}
			rest, removed, err := remover.Remove(frame, func(item Item) bool { return slices.Contains(unwanted, item.Offset) })
			if err != nil || removed != before-len(want) || (rest == nil) != (len(want) == 0) {
				t.Fatalf("removed %d of %d with %v, and %d bytes are left; want %d records left", removed, before, err, len(rest), len(want))
			}
			if rest == nil {
				return
			}
			frame, _, err = Next(bytes.Clone(rest))
			if err != nil || frame.Records() != len(want) || frame.Header().Count != len(records) || frame.Header().ProducerID != 7 {
				t.Fatalf("got %+v with %v, want the same header and %d records", frame.Header(), err, len(want))
			}
			got := map[int64]string{}
			next, err := Walk(frame, 100, func(item Item) bool {
				got[item.Offset] = string(item.Decode().Value)
				return true
			})
			if err != nil || fmt.Sprint(got) != fmt.Sprint(want) || next != 100+int64(len(records)) {
				t.Fatalf("got %v up to %d with %v, want %v", got, next, err, want)
			}
		}
	})
}

func TestAWalkPassesAHoleAndStopsAtLostRecords(t *testing.T) {
	hole := Header{BaseOffset: 1, Count: 1000}.Hole().AppendTo(nil)
	lost := NewControl(Header{BaseOffset: 2000}, nil)
	run := slices.Concat(New(Header{}, Record{}), hole, New(Header{BaseOffset: 1001}, Record{}), lost, New(Header{BaseOffset: 2000}, Record{}))
	var offsets []int64
	next, err := Walk(run, 0, func(item Item) bool {
		offsets = append(offsets, item.Offset)
		return true
	})
	if err != nil || next != 1002 || !slices.Equal(offsets, []int64{0, 1001}) {
		t.Fatalf("got %v up to %d with %v", offsets, next, err)
	}
}

func TestAHoleJoinsOnlyWhatFollowsItInItsTerm(t *testing.T) {
	hole := Header{BaseOffset: 10, Count: 5, Term: 2, Index: 3}.Hole()
	joined, ok := hole.JoinHole(Header{BaseOffset: 15, Count: 2, Term: 2, Index: 4, AppendTime: 9, PayloadSize: 50, ProducerID: 1})
	if want := (Header{BaseOffset: 10, Count: 7, Term: 2, Index: 4, AppendTime: 9, Sparse: true}); !ok || joined != want {
		t.Fatalf("got %+v, want %+v", joined, want)
	}
	for name, next := range map[string]Header{
		"another term":     {BaseOffset: 15, Term: 3},
		"lost offsets":     {BaseOffset: 16, Term: 2},
		"too many offsets": {BaseOffset: 15, Term: 2, Count: maxHoleOffsets - 4},
	} {
		if _, ok := hole.JoinHole(next); ok {
			t.Errorf("it was joined over %s", name)
		}
	}
}

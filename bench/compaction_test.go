package main

import (
	"encoding/binary"
	"slices"
	"testing"
)

func TestOnlyTheLastRecordOfEachKeyPassesAsCompacted(t *testing.T) {
	records := newKeyedLog(100, 8)
	var last []int
	for i, key := range records.keyOf {
		if !slices.Contains(records.keyOf[i+1:], key) {
			last = append(last, i)
		}
	}
	replaced := slices.Index(records.isLast, false)
	for name, c := range map[string]struct {
		left []int
		ok   bool
	}{
		"right":             {last, true},
		"a key is lost":     {last[1:], false},
		"a record is twice": {slices.Concat(last[1:2], last[1:]), false},
		"an old value":      {slices.Sorted(slices.Values(slices.Concat([]int{replaced}, last[1:]))), false},
	} {
		handle, verdict := records.checker()
		for _, i := range c.left {
			handle(0, binary.LittleEndian.AppendUint64(nil, uint64(i)))
		}
		if err := <-verdict; (err == nil) != c.ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

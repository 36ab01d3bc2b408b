package raftlog

import (
	"slices"
	"sync"

	"go.etcd.io/raft/v3/raftpb"
)

// maxTailBytes limits the size of a tail. Above it, the oldest entries are dropped, and are read
// from the log when needed.
const maxTailBytes = 64 << 20

// A tail caches the entries that are written but not yet applied, because Raft reads each one back
// to apply it. An idle replica's tail is empty.
type tail struct {
	mu      sync.Mutex
	entries []*raftpb.Entry // with consecutive indexes
	bytes   int
}

func (t *tail) add(entries []*raftpb.Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.entries); n > 0 && t.entries[n-1].GetIndex()+1 != entries[0].GetIndex() {
		t.entries, t.bytes = nil, 0 // The log was truncated.
	}
	t.entries = append(t.entries, entries...)
	for _, e := range entries {
		t.bytes += len(e.GetData())
	}
	for t.bytes > maxTailBytes {
		t.dropOldest()
	}
}

func (t *tail) release(index uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.entries) > 0 && t.entries[0].GetIndex() <= index {
		t.dropOldest()
	}
}

func (t *tail) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.entries, t.bytes = nil, 0
}

func (t *tail) dropOldest() {
	t.bytes -= len(t.entries[0].GetData())
	t.entries[0] = nil
	t.entries = t.entries[1:]
}

// slice returns entries from lo up to hi, about maxBytes of them, or none if it does not hold lo.
func (t *tail) slice(lo, hi uint64, maxBytes int) []*raftpb.Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.entries) == 0 {
		return nil
	}
	first, count := t.entries[0].GetIndex(), uint64(len(t.entries))
	if lo < first || lo >= first+count {
		return nil
	}
	entries := t.entries[lo-first : min(hi-first, count)]
	for i, e := range entries {
		maxBytes -= len(e.GetData())
		if maxBytes < 0 && i > 0 {
			return slices.Clone(entries[:i])
		}
	}
	return slices.Clone(entries)
}

package cleaner

import (
	"hash/maphash"
	"math/bits"
	"runtime"
	"unsafe"
)

const (
	// keyBytes is the memory for each key. A fifth of the slots stay empty, which keeps the probes short, and one byte is for
	// KeyMap.replaced.
	keyBytes = int64(unsafe.Sizeof(slot{}))*5/4 + 1
	// maxQueued is how many keys are added to the table together.
	maxQueued = 64
	// largeMapBytes is the size from which a map is worth a garbage collection.
	largeMapBytes = 32 << 20
)

// A KeyMap has the latest offset of each key, in a fixed amount of memory.
//
// It keeps a hash of 128 bits in the place of each key. The hash has random seeds, so a producer cannot choose keys that collide.
//
// The table is larger than a processor's caches, and most of a compaction's time would go in waiting for its slots. So keys are
// added in groups, whose waits overlap, and most records that were added need no second look at the table.
type KeyMap struct {
	seeds  [2]maphash.Seed
	slots  []slot // a hash table with linear probing
	room   int    // for more keys in the table
	queued []slot // were put, and are not in the table yet
	loaded int64  // only keeps the compiler from removing the loads in flush

	// replaced has a bit for each offset from first on, as far as it reaches. It is set once a later record has the same key.
	replaced []byte
	first    int64 // the first offset that was put, or -1
}

type slot struct {
	hash [2]uint64
	next int64 // the offset after the key's latest record; 0 in an empty slot
}

// NewKeyMap returns a map with room for that many keys, or for as many as fit in maxBytes. It has room for at least one.
func NewKeyMap(keys, maxBytes int64) *KeyMap {
	room := max(1, min(keys, maxBytes/keyBytes))
	if room*keyBytes >= largeMapBytes {
		runtime.GC() // This map can then have the memory of the last one. Otherwise three would be resident at a time.
	}
	return &KeyMap{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, slots: make([]slot, room+room/4+1), room: int(room),
		replaced: make([]byte, room), first: -1,
	}
}

// Put sets a key's latest offset. It reports false, and does nothing, if the key is new and the map is full.
//
// For Replaced to be right, it must be given every record that has a key, in order, from the first that it is given.
func (m *KeyMap) Put(key []byte, offset int64) bool {
	if len(m.queued) >= min(maxQueued, m.room) { // Each queued key may need room.
		m.flush()
	}
	hash := m.hash(key)
	if m.room == 0 && m.find(hash).next == 0 {
		return false
	}
	if m.first < 0 {
		m.first = offset
	}
	m.queued = append(m.queued, slot{hash, offset + 1})
	return true
}

// Replaced reports whether a later record than this one was put with its key.
func (m *KeyMap) Replaced(key []byte, offset int64) bool {
	if len(m.queued) > 0 {
		m.flush()
	}
	if b, mask := m.replacedBit(offset); b != nil {
		return *b&mask != 0
	}
	return m.find(m.hash(key)).next > offset+1
}

// Latest returns the offset that was last put with a key, or -1.
func (m *KeyMap) Latest(key []byte) int64 {
	m.flush()
	return m.find(m.hash(key)).next - 1
}

// flush moves the queued keys into the table.
func (m *KeyMap) flush() {
	// This loop only loads, and no load depends on another, so the processor fetches the slots together.
	var sum int64
	for i := range m.queued {
		sum += m.slots[m.home(m.queued[i].hash[0])].next
	}
	m.loaded = sum
	for _, q := range m.queued {
		s := m.find(q.hash)
		if s.next == 0 {
			m.room--
		} else {
			m.noteReplaced(s.next - 1)
		}
		*s = q
	}
	m.queued = m.queued[:0]
}

func (m *KeyMap) noteReplaced(offset int64) {
	if b, mask := m.replacedBit(offset); b != nil {
		*b |= mask
	}
}

// replacedBit returns where an offset's bit is, or nil if it has none.
func (m *KeyMap) replacedBit(offset int64) (_ *byte, mask byte) {
	place := offset - m.first
	if place < 0 || place/8 >= int64(len(m.replaced)) {
		return nil, 0
	}
	return &m.replaced[place/8], 1 << (place % 8)
}

func (m *KeyMap) hash(key []byte) [2]uint64 {
	return [2]uint64{maphash.Bytes(m.seeds[0], key), maphash.Bytes(m.seeds[1], key)}
}

// home returns the slot at which the search for a hash begins.
func (m *KeyMap) home(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(len(m.slots)))
	return int(i)
}

// find returns the hash's slot, or else the empty one where it belongs.
func (m *KeyMap) find(hash [2]uint64) *slot {
	for i := m.home(hash[0]); ; {
		if s := &m.slots[i]; s.next == 0 || s.hash == hash {
			return s
		}
		i++
		if i == len(m.slots) {
			i = 0
		}
	}
}

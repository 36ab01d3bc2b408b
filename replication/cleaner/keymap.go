package cleaner

import (
	"hash/maphash"
	"math/bits"
	"unsafe"
)

// A KeyMap has the latest offset of each key, in a fixed amount of memory.
//
// It keeps a hash of 128 bits in the place of each key. The hash has random seeds, so a producer cannot choose keys that collide.
type KeyMap struct {
	seeds [2]maphash.Seed
	slots []slot // a hash table with linear probing
	room  int    // for more keys
}

type slot struct {
	hash [2]uint64
	next int64 // the offset after the key's latest record; 0 in an empty slot
}

// NewKeyMap returns a map with room for that many keys, or for as many as fit in maxBytes. It has room for at least one.
func NewKeyMap(keys, maxBytes int64) *KeyMap {
	// A fifth of the slots stay empty, which keeps the probes short.
	room := max(1, min(keys, maxBytes/int64(unsafe.Sizeof(slot{}))*4/5))
	return &KeyMap{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, slots: make([]slot, room+room/4+1), room: int(room)}
}

// find returns the key's slot, or else the empty one where it belongs.
func (m *KeyMap) find(key []byte) (_ *slot, hash [2]uint64) {
	hash = [2]uint64{maphash.Bytes(m.seeds[0], key), maphash.Bytes(m.seeds[1], key)}
	i, _ := bits.Mul64(hash[0], uint64(len(m.slots)))
	for {
		if s := &m.slots[i]; s.next == 0 || s.hash == hash {
			return s, hash
		}
		i++
		if i == uint64(len(m.slots)) {
			i = 0
		}
	}
}

// Put sets a key's latest offset. It reports false, and does nothing, if the key is new and the map is full.
func (m *KeyMap) Put(key []byte, offset int64) bool {
	s, hash := m.find(key)
	if s.next == 0 {
		if m.room == 0 {
			return false
		}
		m.room--
	}
	*s = slot{hash, offset + 1}
	return true
}

// Latest returns a key's latest offset, or -1.
func (m *KeyMap) Latest(key []byte) int64 {
	s, _ := m.find(key)
	return s.next - 1
}

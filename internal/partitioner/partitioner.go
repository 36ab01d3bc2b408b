// Package partitioner maps keys to partitions, in the same way as the Java and browser clients. Of this module it calls
// only gen.
package partitioner

import (
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// Partition returns which of count partitions key belongs to.
func Partition(p arusv1.Partitioner, key []byte, count int32) int32 {
	if p == arusv1.Partitioner_PARTITIONER_JAVA_HASHCODE {
		return (javaHashCode(key)%count + count) % count
	}
	return (murmur2(key) & 0x7fffffff) % count
}

// murmur2 is the 32-bit MurmurHash2 with Kafka's seed.
func murmur2(key []byte) int32 {
	const seed, mix = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		word := binary.LittleEndian.Uint32(key) * mix
		h = h*mix ^ (word^word>>24)*mix
	}
	if len(key) > 0 {
		var tail [4]byte
		copy(tail[:], key)
		h = (h ^ binary.LittleEndian.Uint32(tail[:])) * mix
	}
	h = (h ^ h>>13) * mix
	return int32(h ^ h>>15)
}

// javaHashCode is String.hashCode, which sums UTF-16 code units. Each byte that
// is not part of a valid UTF-8 sequence counts as U+FFFD.
func javaHashCode(key []byte) int32 {
	var h int32
	for len(key) > 0 {
		r, n := utf8.DecodeRune(key)
		key = key[n:]
		if utf16.RuneLen(r) == 2 {
			high, low := utf16.EncodeRune(r)
			h, r = 31*h+high, low
		}
		h = 31*h + r
	}
	return h
}

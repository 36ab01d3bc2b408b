package batch

import (
	"encoding/binary"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// A scanner steps through the fields of a protobuf message. It is as strict as the strictest generated parser: it
// refuses groups, and any tag or length of more than five bytes.
type scanner struct {
	rest []byte // what is left; not empty after the last step if the message is malformed

	number protowire.Number
	kind   protowire.Type
	bytes  []byte // of a length-delimited field
	value  uint64 // of any other
}

// next moves to the next field. It returns false at the end, or at a malformed field.
func (s *scanner) next() bool {
	b := s.rest
	start, end := shortBytesField(b)
	if end > len(b) {
		return s.nextOfAnyKind()
	}
	s.number, s.kind, s.bytes, s.rest = protowire.Number(b[0]>>3), protowire.BytesType, b[start:end:end], b[end:]
	return true
}

// shortBytesField is the fast path for most fields: byte strings under 16 KiB with a one-byte tag. It returns where
// the contents of b's first field start and end. For any other field, the end is past that of b.
func shortBytesField(b []byte) (start, end int) {
	if len(b) < 3 || b[0]&0x87 != byte(protowire.BytesType) || b[0] < 8 || b[1]&b[2] >= 0x80 {
		return 0, math.MaxInt
	}
	if b[1] < 0x80 {
		return 2, 2 + int(b[1])
	}
	return 3, 3 + int(b[1]&0x7f) + int(b[2])<<7
}

func (s *scanner) nextOfAnyKind() bool {
	number, kind, n := protowire.ConsumeTag(s.rest)
	if n < 0 || n > binary.MaxVarintLen32 || number > protowire.MaxValidNumber {
		return false
	}
	b := s.rest[n:]
	s.bytes = nil
	switch kind {
	case protowire.BytesType:
		s.bytes, n = protowire.ConsumeBytes(b)
		if n-len(s.bytes) > binary.MaxVarintLen32 {
			return false
		}
		s.bytes = slices.Clip(s.bytes)
	case protowire.VarintType:
		s.value, n = protowire.ConsumeVarint(b)
	case protowire.Fixed64Type:
		s.value, n = protowire.ConsumeFixed64(b)
	case protowire.Fixed32Type:
		var v uint32
		v, n = protowire.ConsumeFixed32(b)
		s.value = uint64(v)
	default:
		return false
	}
	if n < 0 {
		return false
	}
	s.number, s.kind, s.rest = number, kind, b[n:]
	return true
}

// atEnd reports, once next has returned false, whether the whole message was well formed.
func (s *scanner) atEnd() bool { return len(s.rest) == 0 }

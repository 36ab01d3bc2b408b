package records

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
)

// scratchBytes holds the records of any batch but one of a single, very large record.
const scratchBytes = batch.MaxBytes + framingRoom

// An Encoder converts one partition's frames for one reader.
type Encoder struct {
	Cache     *Cache
	Partition Partition
	// Filter chooses the records that the reader gets; nil for all. The others leave gaps in a batch's offsets.
	Filter filter.Any
	// NoZstd is for a reader that is too old to know zstd. It gets such batches uncompressed.
	NoZstd bool
	// From is the first offset that the reader wants. A batch with gaps leaves out the records before it, so that its
	// count says whether it has anything for the reader.
	From int64
}

// firstWanted returns the offset from which a frame's records are sent.
func (e *Encoder) firstWanted(stored batch.Header) int64 {
	if stored.Sparse || e.Filter != nil {
		return max(e.From, stored.BaseOffset)
	}
	return stored.BaseOffset
}

// Append appends a verified frame of records to dst, as one Kafka batch. It also returns how many records that has.
func (e *Encoder) Append(dst []byte, frame batch.Frame) (_ []byte, count int, err error) {
	stored := frame.Header()
	h := headerOf(stored)
	c := codecOf(stored)
	if c == codecZstd && e.NoZstd {
		c = codecNone
	}
	start := len(dst)
	dst = append(dst, make([]byte, HeaderSize)...)
	if c == codecNone {
		dst, err = e.appendRecords(dst, frame, &h)
	} else {
		dst, err = e.appendCompressed(dst, frame, c, &h)
	}
	if err != nil {
		return dst[:start], 0, err
	}
	h.seal(dst[start:])
	return dst, int(h.count), nil
}

// SetBaseOffset moves an encoded batch to another offset. That field is outside its checksum.
func SetBaseOffset(encoded []byte, offset int64) { binary.BigEndian.PutUint64(encoded, uint64(offset)) }

// AppendGap appends a batch with no records, which moves a reader from one offset to a later one, or as far as a batch
// can span. term is that of the last offset, or 0 if it is unknown.
func AppendGap(dst []byte, from, to int64, term uint64) []byte {
	span := min(to-from, math.MaxInt32)
	h := header{
		baseOffset: from, leaderEpoch: LeaderEpoch(term), lastOffsetDelta: int32(span - 1), firstTime: none, maxTime: none,
		Producer: Producer{none, none, none},
	}
	start := len(dst)
	dst = append(dst, make([]byte, HeaderSize)...)
	h.seal(dst[start:])
	return dst
}

// AppendMarker appends the control batch that ends a producer's transaction. stored is the header of the marker's frame.
func AppendMarker(dst []byte, stored batch.Header, producerID int64, epoch int16, commit bool) []byte {
	h := header{
		baseOffset: stored.BaseOffset, leaderEpoch: LeaderEpoch(stored.Term), attributes: transactionalBit | controlBit,
		firstTime: stored.AppendTime, maxTime: stored.AppendTime, Producer: Producer{producerID, epoch, none}, count: 1,
	}
	// The key is a version and the marker's type, of 2 bytes each. The value is a version and the coordinator's epoch, of 4 bytes.
	key, value := []byte{0, 0, 0, 0}, []byte{0, 0, 0, 0, 0, 0}
	if commit {
		key[3] = 1
	}
	start := len(dst)
	dst = append(dst, make([]byte, HeaderSize)...)
	dst = appendRecord(dst, nil, &batch.View{Key: key, Value: value}, 0, 0)
	h.seal(dst[start:])
	return dst
}

// headerOf returns the header of a frame's batch, without the fields that depend on its records.
func headerOf(stored batch.Header) header {
	h := header{
		baseOffset: stored.BaseOffset, leaderEpoch: LeaderEpoch(stored.Term), lastOffsetDelta: int32(stored.Count - 1),
		Producer: Producer{none, none, none},
	}
	origin, fromKafka := stored.Kafka()
	if fromKafka && stored.ProducerID != 0 {
		h.Producer = Producer{ID: int64(stored.ProducerID - 1), Epoch: origin.Epoch, Sequence: origin.Sequence}
	}
	if origin.AppendTime {
		h.attributes = appendTimeBit
	}
	if origin.Transactional {
		h.attributes |= transactionalBit
	}
	return h
}

// LeaderEpoch returns a Raft term as Kafka's leader epoch. The term 0 stands for an unknown one, which is -1.
func LeaderEpoch(term uint64) int32 {
	if term == 0 {
		return none
	}
	return int32(min(term, math.MaxInt32))
}

func (e *Encoder) appendCompressed(dst []byte, frame batch.Frame, c codec, h *header) ([]byte, error) {
	stored := frame.Header()
	whole := e.Filter == nil && e.firstWanted(stored) == stored.BaseOffset
	if packed := e.Cache.get(e.Partition, stored); packed != nil && whole {
		h.attributes |= int16(packed.codec)
		h.firstTime, h.maxTime, h.count = packed.firstTime, packed.maxTime, int32(frame.Records())
		return append(dst, packed.bytes...), nil
	}
	plain := NewBuffer(scratchBytes)
	defer plain.Free()
	var err error
	plain.Bytes, err = e.appendRecords(plain.Bytes, frame, h)
	if err != nil || h.count == 0 {
		return dst, err
	}
	start := len(dst)
	dst = c.compress(dst, plain.Bytes)
	h.attributes |= int16(c)
	if whole && e.Cache.wants(stored) { // Other groups are likely to read the same batch soon.
		e.Cache.Put(e.Partition, stored.BaseOffset, &Packed{
			bytes: bytes.Clone(dst[start:]), codec: c, firstTime: h.firstTime, maxTime: h.maxTime, frameCRC: stored.PayloadCRC,
		})
	}
	return dst, nil
}

// appendRecords appends a frame's records with no compression, and sets the count and the times in h.
func (e *Encoder) appendRecords(dst []byte, frame batch.Frame, h *header) ([]byte, error) {
	stored := frame.Header()
	inflated := new(Buffer)
	if stored.Compression != batch.None {
		inflated = NewBuffer(scratchBytes)
		defer inflated.Free()
	}
	plain, err := frame.PlainIn(&inflated.Bytes)
	if err != nil {
		return dst, errs.StorageFailed.New("offset %d cannot be read: %v", stored.BaseOffset, err)
	}
	h.firstTime, h.maxTime = stored.AppendTime, stored.AppendTime // for a batch whose records are all removed or filtered out
	dst = slices.Grow(dst, len(plain))
	var v batch.View
	first := e.firstWanted(stored)
	// This is frame.Items written out, which makes the whole conversion a few percent faster.
	kept := frame.Kept()
	for place := 0; len(plain) > 0; place++ {
		var record batch.Encoded
		record, plain = batch.NextRecord(plain)
		place = kept.Next(place)
		if stored.BaseOffset+int64(place) < first || e.Filter != nil && !e.Filter.Matches(record) {
			continue
		}
		v.Parse(record, nil)
		millis := stored.AppendTime
		if v.HasProducerTime {
			millis = v.ProducerTime
		}
		if h.count == 0 {
			h.firstTime, h.maxTime = millis, millis
		}
		h.maxTime = max(h.maxTime, millis)
		h.count++
		dst = appendRecord(dst, record, &v, millis-h.firstTime, int64(place))
	}
	return dst, nil
}

// appendRecord appends one record. v is its parsed form.
func appendRecord(dst []byte, record batch.Encoded, v *batch.View, timeDelta, offsetDelta int64) []byte {
	headerCount, headerBytes := int64(v.HeaderCount), 0
	if v.HeaderCount > 0 {
		for name, value := range record.Headers {
			headerBytes += varintSize(int64(len(name))) + len(name) + bytesSize(value)
		}
	}
	if len(v.Route) > 0 {
		headerCount++
		headerBytes += bytesSize([]byte(routeHeader)) + bytesSize(v.Route)
	}
	const attributes = 0
	size := 1 + varintSize(timeDelta) + varintSize(offsetDelta) + bytesSize(v.Key) + bytesSize(v.Value) + varintSize(headerCount) + headerBytes
	dst = append(binary.AppendVarint(dst, int64(size)), attributes)
	dst = binary.AppendVarint(dst, timeDelta)
	dst = binary.AppendVarint(dst, offsetDelta)
	dst = appendBytes(dst, v.Key)
	dst = appendBytes(dst, v.Value)
	dst = binary.AppendVarint(dst, headerCount)
	if v.HeaderCount > 0 {
		for name, value := range record.Headers {
			dst = append(binary.AppendVarint(dst, int64(len(name))), name...) // A name is never null.
			dst = appendBytes(dst, value)
		}
	}
	if len(v.Route) > 0 {
		dst = appendBytes(appendBytes(dst, []byte(routeHeader)), v.Route)
	}
	return dst
}

// appendBytes appends a length and the bytes, or the length -1 for nil.
func appendBytes(dst, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(dst, none)
	}
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

// bytesSize is how many bytes appendBytes takes. The lengths 0 and -1 each take one.
func bytesSize(b []byte) int { return varintSize(int64(len(b))) + len(b) }

func varintSize(v int64) int {
	zigzag := uint64(v<<1) ^ uint64(v>>63)
	return (bits.Len64(zigzag|1) + 6) / 7
}

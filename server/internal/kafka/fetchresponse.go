package kafka

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// minInsertBytes is the size from which a partition's batches are worth a write of their own.
const minInsertBytes = 64 << 10

// An insert is bytes that are sent from where they are, before the byte of the encoded response that has the index at.
type insert struct {
	at    int
	bytes []byte
}

// appendFetchResponse appends what kmsg would, but leaves large runs of batches out and returns them as inserts. Copying
// them would be a third of a fetch's work. It encodes only the fields that this broker sets.
func appendFetchResponse(dst []byte, res *kmsg.FetchResponse) (_ []byte, inserts []insert) {
	w := fieldWriter{dst, res.IsFlexible()}
	w.int32(res.ThrottleMillis)
	if res.Version >= 7 {
		w.int16(res.ErrorCode)
		w.int32(res.SessionID)
	}
	w.length(len(res.Topics))
	for _, topic := range res.Topics {
		w.string(topic.Topic)
		w.length(len(topic.Partitions))
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			w.partitionFields(res.Version, p)
			w.length(len(p.RecordBatches))
			if len(p.RecordBatches) >= minInsertBytes {
				inserts = append(inserts, insert{len(w.bytes), p.RecordBatches})
			} else {
				w.bytes = append(w.bytes, p.RecordBatches...)
			}
			w.noTags()
		}
		w.noTags()
	}
	w.noTags()
	return w.bytes, inserts
}

// partitionFields writes the fields of a partition that come before its batches.
func (w *fieldWriter) partitionFields(version int16, p *kmsg.FetchResponseTopicPartition) {
	w.int32(p.Partition)
	w.int16(p.ErrorCode)
	w.int64(p.HighWatermark)
	w.int64(p.LastStableOffset)
	if version >= 5 {
		w.int64(p.LogStartOffset)
	}
	if p.AbortedTransactions == nil { // There are none either way.
		w.length(-1)
	} else {
		w.length(0)
	}
	if version >= 11 {
		w.int32(p.PreferredReadReplica)
	}
}

// A fieldWriter appends fields in the forms that a frameReader reads.
type fieldWriter struct {
	bytes    []byte
	flexible bool
}

func (w *fieldWriter) int16(v int16) { w.bytes = binary.BigEndian.AppendUint16(w.bytes, uint16(v)) }
func (w *fieldWriter) int32(v int32) { w.bytes = binary.BigEndian.AppendUint32(w.bytes, uint32(v)) }
func (w *fieldWriter) int64(v int64) { w.bytes = binary.BigEndian.AppendUint64(w.bytes, uint64(v)) }

// length writes the length of a list or of some bytes, or -1 for null.
func (w *fieldWriter) length(n int) {
	if w.flexible {
		w.bytes = binary.AppendUvarint(w.bytes, uint64(n+1))
	} else {
		w.int32(int32(n))
	}
}

// string writes a string that came in a request of the same version, and so fits its length.
func (w *fieldWriter) string(s string) {
	if w.flexible {
		w.length(len(s))
	} else {
		w.int16(int16(len(s)))
	}
	w.bytes = append(w.bytes, s...)
}

func (w *fieldWriter) noTags() {
	if w.flexible {
		w.bytes = append(w.bytes, 0)
	}
}

package kafka

import (
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// isolationOf returns what a request's isolation level stands for. A version that has no such field reads uncommitted records.
func isolationOf(level int8) cluster.Isolation {
	const readUncommitted = 0
	if level == readUncommitted {
		return cluster.ReadUncommitted
	}
	return cluster.ReadCommitted
}

// encode appends a frame to dst as one Kafka batch, and returns how many records that has. A transaction's marker becomes a control batch.
func (p *fetchedPartition) encode(dst []byte, frame batch.Frame) (_ []byte, count int, err error) {
	h := frame.Header()
	if !h.Marker {
		return p.encoder.Append(dst, frame)
	}
	var control stored.Control
	if err := proto.Unmarshal(frame.Control(), &control); err != nil {
		return dst, 0, errs.StorageFailed.New("the marker at offset %d cannot be read: %v", h.BaseOffset, err)
	}
	producer := control.GetMarker().GetKafkaProducer()
	return records.AppendMarker(dst, h, producer.GetId(), int16(producer.GetEpoch()), control.GetMarker().GetCommit()), 0, nil
}

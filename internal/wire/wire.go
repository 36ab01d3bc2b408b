// Package wire owns the Connect codecs. They let batches cross Connect as bytes, while generated code handles
// everything else. Of this module it calls only batch, errs and gen.
//
// Every message that holds batches holds them in field 1. With these codecs
// that field is never parsed: its bytes, tags included, travel as the message's
// unknown fields, which protobuf writes out as they are. Use Batches and
// SetBatches, and never the generated Batch and Batches fields.
package wire

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// MaxMessageBytes bounds any message, in either direction. The largest record
// fits even as base64.
const MaxMessageBytes = 24 << 20

// Batches returns field 1 of a Send, PublishRequest, Delivery or FetchResponse.
// The bytes belong to the caller.
func Batches(m proto.Message) []byte { return m.ProtoReflect().GetUnknown() }

// SetBatches sets field 1 of m to a run of frames. The frames must not change until m has been sent.
func SetBatches(m proto.Message, frames []byte) { m.ProtoReflect().SetUnknown(frames) }

const batchName = "arus.v1.Batch"

// carriers are the messages that hold batches, at any depth.
var carriers = map[protoreflect.FullName]bool{
	"arus.v1.ProduceRequest":    true,
	"arus.v1.Send":              true,
	"arus.v1.PublishRequest":    true,
	"arus.v1.ConsumeResponse":   true,
	"arus.v1.SubscribeResponse": true,
	"arus.v1.Event":             true,
	"arus.v1.Delivery":          true,
	"arus.v1.FetchResponse":     true,
}

// unmarshal merges b into the carrier m. Its batches alias b.
func unmarshal(b []byte, m protoreflect.Message) error {
	batches, others := []byte(m.GetUnknown()), []byte(nil)
	for len(b) > 0 {
		name, n := messageAt(b, m)
		switch {
		case n < 0:
			return protowire.ParseError(n)
		case name == batchName:
			// Batches are normally consecutive. Taking the whole run at once avoids a copy.
			for next, size := name, 0; next == batchName; next, size = messageAt(b[n:], m) {
				n += size
			}
			if batches == nil {
				batches = b[:n:n]
			} else {
				batches = append(batches, b[:n]...)
			}
		case carriers[name]:
			if err := unmarshalChild(b[:n], m); err != nil {
				return err
			}
		default:
			others = append(others, b[:n]...)
		}
		b = b[n:]
	}
	err := proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}.Unmarshal(others, m.Interface())
	m.SetUnknown(batches)
	return err
}

// messageAt returns the size of the field of m that starts b, which is negative
// if it is malformed, and the name of its type if it is a message.
func messageAt(b []byte, m protoreflect.Message) (name protoreflect.FullName, size int) {
	number, kind, size := protowire.ConsumeField(b)
	if size < 0 || kind != protowire.BytesType {
		return "", size
	}
	if field := m.Descriptor().Fields().ByNumber(number); field != nil && field.Message() != nil {
		name = field.Message().FullName()
	}
	return name, size
}

// unmarshalChild merges one well-formed field of m that is itself a carrier.
func unmarshalChild(b []byte, m protoreflect.Message) error {
	number, _, n := protowire.ConsumeTag(b)
	body, _ := protowire.ConsumeBytes(b[n:])
	field := m.Descriptor().Fields().ByNumber(number)
	child := m.Mutable(field)
	if field.IsList() {
		child = child.List().AppendMutable()
	}
	return unmarshal(body, child.Message())
}

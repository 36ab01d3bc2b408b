package wire

import (
	"bytes"
	"context"
	"io"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// asCarrier returns m's reflected form, and reports whether m is a carrier: a message that holds batches.
func asCarrier(m any) (protoreflect.Message, bool) {
	message, ok := m.(proto.Message)
	if !ok {
		return nil, false
	}
	return message.ProtoReflect(), carriers[message.ProtoReflect().Descriptor().FullName()]
}

// Binary returns the protobuf codec of a client. It drops the unknown fields that a newer broker may send.
func Binary() connect.Codec { return newBinaryCodec() }

type binaryCodec struct{ connect.Codec }

func newBinaryCodec() binaryCodec {
	codec := connectproto.NewBinaryCodec()
	codec.UnmarshalOptions.DiscardUnknown = true
	return binaryCodec{codec}
}

func (c binaryCodec) UnmarshalRead(ctx context.Context, src io.Reader, m any) error {
	b, err := readAll(src)
	if err != nil {
		return err
	}
	return c.unmarshal(ctx, b, m)
}

func (c binaryCodec) unmarshal(ctx context.Context, b []byte, m any) error {
	if message, ok := m.(proto.Message); ok {
		if err := checkBinary(b, message.ProtoReflect().Descriptor()); err != nil {
			return err
		}
	}
	if carrier, ok := asCarrier(m); ok {
		return unmarshal(b, carrier)
	}
	return c.Codec.UnmarshalRead(ctx, bytes.NewBuffer(b), m)
}

// JSON returns the JSON codec of a broker. It refuses unknown fields and enum values. It converts batches to and from
// bytes, so that handlers see the same form as with protobuf. It also writes fields that are zero, so that offset 0 is
// shown.
func JSON() connect.Codec {
	codec := connectproto.NewJSONCodec()
	codec.MarshalOptions.EmitDefaultValues = true
	return jsonCodec{codec}
}

type jsonCodec struct{ connect.Codec }

func (jsonCodec) UnmarshalRead(_ context.Context, src io.Reader, m any) error {
	message, ok := m.(proto.Message)
	if !ok {
		return connectproto.ErrNotProtoMessage
	}
	text, err := readAll(transform.NewReader(src, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return err
	}
	if err := checkJSON(text); err != nil {
		return err
	}

	carrier, isCarrier := asCarrier(m)
	parsed := message
	if isCarrier {
		parsed = carrier.New().Interface()
	}
	if err := protojson.Unmarshal(text, parsed); err != nil {
		return explainJSON(text, parsed.ProtoReflect(), err)
	}
	b, err := proto.Marshal(parsed)
	if err != nil {
		return err
	}
	// protojson accepts any number for an enum, so unknown enum values must be refused here.
	if err := checkKnown(b, parsed.ProtoReflect().Descriptor()); err != nil {
		return err
	}
	if isCarrier {
		return unmarshal(b, carrier)
	}
	return nil
}

func (c jsonCodec) MarshalWrite(ctx context.Context, dst io.Writer, m any) error {
	carrier, ok := asCarrier(m)
	if !ok {
		return c.Codec.MarshalWrite(ctx, dst, m)
	}
	b, err := proto.Marshal(carrier.Interface())
	if err != nil {
		return err
	}
	parsed := carrier.New().Interface()
	if err := proto.Unmarshal(b, parsed); err != nil {
		return err
	}
	return c.Codec.MarshalWrite(ctx, dst, parsed)
}

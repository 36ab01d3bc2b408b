package wire

import (
	"bytes"
	"context"
	"io"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// asCarrier returns m if it is a message that holds batches.
func asCarrier(m any) (protoreflect.Message, bool) {
	message, ok := m.(proto.Message)
	if !ok {
		return nil, false
	}
	return message.ProtoReflect(), carriers[message.ProtoReflect().Descriptor().FullName()]
}

// Binary returns the protobuf codec. It drops unknown fields, which would
// otherwise be stored, at any size, with the settings that carry them.
func Binary() connect.Codec {
	codec := connectproto.NewBinaryCodec()
	codec.UnmarshalOptions.DiscardUnknown = true
	return binaryCodec{codec}
}

type binaryCodec struct{ connect.Codec }

func (c binaryCodec) UnmarshalRead(ctx context.Context, src io.Reader, m any) error {
	b, err := readAll(src)
	if err != nil {
		return err
	}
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

// JSON returns the JSON codec. It converts batches to and from bytes, so that
// handlers see one form. It writes zeros too: offset 0 is worth showing.
func JSON() connect.Codec {
	codec := connectproto.NewJSONCodec()
	codec.MarshalOptions.EmitDefaultValues = true
	return jsonCodec{codec}
}

type jsonCodec struct{ connect.Codec }

func (c jsonCodec) UnmarshalRead(ctx context.Context, src io.Reader, m any) error {
	text, err := readAll(src)
	if err != nil {
		return err
	}
	if err := checkJSON(text); err != nil {
		return err
	}
	carrier, ok := asCarrier(m)
	if !ok {
		return c.Codec.UnmarshalRead(ctx, bytes.NewBuffer(text), m)
	}
	parsed := carrier.New().Interface()
	if err := c.Codec.UnmarshalRead(ctx, bytes.NewBuffer(text), parsed); err != nil {
		return err
	}
	b, err := proto.Marshal(parsed)
	if err != nil {
		return err
	}
	return unmarshal(b, carrier)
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

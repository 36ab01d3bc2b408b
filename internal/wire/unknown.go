package wire

import (
	"context"
	"io"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/arusmq/arus/internal/errs"
)

const (
	apiPackage          = "arus.v1"
	metadataRequestName = "arus.v1.MetadataRequest"
	newerClientAdvice   = "if the client is newer than the broker, upgrade the broker or leave it out"
)

// BinaryRequests returns the protobuf codec of a broker. It refuses a request with a field or
// an enum value that this version lacks, because serving the rest would not do what was asked.
//
// A Metadata request is exempt, so that a client of any version can ask what the broker supports.
func BinaryRequests() connect.Codec { return strictBinaryCodec{newBinaryCodec()} }

type strictBinaryCodec struct{ binaryCodec }

func (c strictBinaryCodec) UnmarshalRead(ctx context.Context, src io.Reader, m any) error {
	b, err := readAll(src)
	if err != nil {
		return err
	}
	if message, ok := m.(proto.Message); ok {
		descriptor := message.ProtoReflect().Descriptor()
		if descriptor.FullName().Parent() == apiPackage && descriptor.FullName() != metadataRequestName {
			if err := checkKnown(b, descriptor); err != nil {
				return err
			}
		}
	}
	return c.unmarshal(ctx, b, m)
}

// checkKnown fails if b, a message of type m, has an unknown field or enum value at any depth. Batches are left to
// batch.Check, so that a bad batch does not fail the whole request. Malformed bytes are left for the decoder to report.
func checkKnown(b []byte, m protoreflect.MessageDescriptor) error {
	fields := m.Fields()
	for len(b) > 0 {
		number, wireType, tagSize := protowire.ConsumeTag(b)
		if tagSize < 0 {
			return nil
		}
		b = b[tagSize:]
		valueSize := protowire.ConsumeFieldValue(number, wireType, b)
		if valueSize < 0 {
			return nil
		}
		field := fields.ByNumber(number)
		if field == nil {
			return errs.InvalidRequest.New("this broker does not know field %d of %s; %s", number, m.FullName(), newerClientAdvice)
		}
		if err := checkKnownValue(b[:valueSize], wireType, field); err != nil {
			return err
		}
		b = b[valueSize:]
	}
	return nil
}

func checkKnownValue(value []byte, wireType protowire.Type, field protoreflect.FieldDescriptor) error {
	packed := field.IsList() && wireType == protowire.BytesType
	if wireType != wireTypeOf(field.Kind()) && !packed { // The decoder would drop it as an unknown field.
		return errs.InvalidRequest.New("%s is encoded as another type than it has; generate the client from Arus's .proto files", field.FullName())
	}
	if wireType == protowire.BytesType {
		value, _ = protowire.ConsumeBytes(value)
	}
	switch {
	case field.Message() != nil && field.Message().FullName() != batchName:
		return checkKnown(value, field.Message())
	case field.Enum() != nil:
		return checkEnumNumbers(value, field)
	}
	return nil
}

// checkEnumNumbers checks one varint, or a packed list of them.
func checkEnumNumbers(varints []byte, field protoreflect.FieldDescriptor) error {
	for len(varints) > 0 {
		varint, size := protowire.ConsumeVarint(varints)
		if size < 0 {
			return nil
		}
		number := protoreflect.EnumNumber(varint)
		if field.Enum().Values().ByNumber(number) == nil {
			return errs.InvalidRequest.New("this broker does not know the value %d of %s; %s", number, field.FullName(), newerClientAdvice)
		}
		varints = varints[size:]
	}
	return nil
}

func wireTypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.MessageKind, protoreflect.StringKind, protoreflect.BytesKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}

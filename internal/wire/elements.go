package wire

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/arusmq/arus/internal/errs"
)

// maxElements bounds the objects that one message may be decoded into. Two encoded bytes can become an object of over a
// hundred bytes, so the limit on a message's size alone would allow gigabytes. The limit on each list does not help,
// because it is checked only after decoding.
const maxElements = 1 << 20

var errTooManyElements = errs.InvalidRequest.New("the message has more than %d elements; split it into smaller ones", maxElements)

// checkBinary fails if b, a message of type m, has too many elements.
func checkBinary(b []byte, m protoreflect.MessageDescriptor) error {
	if len(b) > 2*maxElements && binaryElements(b, m) > maxElements {
		return errTooManyElements
	}
	return nil
}

// binaryElements counts the messages and strings in lists, at any depth. Batches are never decoded, so they do not
// count. Malformed bytes are left for the decoder to report.
func binaryElements(b []byte, m protoreflect.MessageDescriptor) (count int) {
	for len(b) > 0 && count <= maxElements {
		number, kind, size := protowire.ConsumeField(b)
		if size < 0 {
			break
		}
		if field := m.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			count += fieldElements(b[:size], field)
		}
		b = b[size:]
	}
	return count
}

func fieldElements(b []byte, field protoreflect.FieldDescriptor) (count int) {
	if child := field.Message(); child != nil {
		if child.FullName() == batchName {
			return 0
		}
		_, _, n := protowire.ConsumeTag(b)
		body, _ := protowire.ConsumeBytes(b[n:])
		count = binaryElements(body, child)
	}
	if field.Cardinality() == protoreflect.Repeated {
		count++
	}
	return count
}

// checkJSON fails if b has too many objects.
func checkJSON(b []byte) error {
	if bytes.Count(b, []byte("{")) <= maxElements {
		return nil
	}
	objects, quoted := 0, false // Braces inside strings, such as a record's text, are not objects.
	for i := 0; i < len(b); i++ {
		switch {
		case b[i] == '\\':
			i++
		case b[i] == '"':
			quoted = !quoted
		case b[i] == '{' && !quoted:
			objects++
		}
	}
	if objects > maxElements {
		return errTooManyElements
	}
	return nil
}

package connect

import (
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/wire"
)

// maxControls is how many control characters a record may have and still be given as text. JSON
// takes six bytes for each, so the largest record could take more memory than a small broker has.
const maxControls = 1 << 20

// textOf returns a record for a fetch of text.
func textOf(item batch.Item) *arusv1.TextRecord {
	r := item.Decode()
	m := wire.ToText(r, item.Offset, item.AppendTime)
	if len(item.Encoded) <= maxControls || countControls(item.Encoded) <= maxControls {
		return m
	}
	return inBase64(m, r)
}

// textOfReply returns a reply for a request that was given as text. A reply is not stored, so it has no append time.
func textOfReply(r batch.Record) *arusv1.TextRecord {
	m := wire.ToText(r, 0, 0)
	m.AppendTime = nil
	controls := countControls(r.Key) + countControls(r.Value)
	for _, h := range r.Headers {
		controls += countControls(h.Value)
	}
	if controls <= maxControls {
		return m
	}
	return inBase64(m, r)
}

// inBase64 changes m, which is r as text, to have bytes throughout.
func inBase64(m *arusv1.TextRecord, r batch.Record) *arusv1.TextRecord {
	if r.Key != nil {
		m.KeyForm = &arusv1.TextRecord_KeyBase64{KeyBase64: r.Key}
	}
	if r.Value != nil {
		m.ValueForm = &arusv1.TextRecord_ValueBase64{ValueBase64: r.Value}
	}
	for i, h := range r.Headers {
		m.Headers[i].ValueForm = &arusv1.TextHeader_ValueBase64{ValueBase64: h.Value}
	}
	return m
}

// countControls counts the control characters other than white space, which has short escapes in JSON.
func countControls(b []byte) (n int) {
	for _, c := range b {
		if c < ' ' && c != '\t' && c != '\n' && c != '\r' {
			n++
		}
	}
	return n
}

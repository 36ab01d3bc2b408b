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

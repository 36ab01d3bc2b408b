package coordinator

import (
	"bytes"
	"slices"
	"strings"

	"github.com/arusmq/arus/consumergroup/internal/deadletter"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
)

// reportFailedRequests passes on the requests among a batch of dead letters that has just been stored. The batch is not
// compressed.
func (c *Coordinator) reportFailedRequests(group string, letters batch.Frame) {
	if c.OnFailedRequests == nil || !bytes.Contains(letters, []byte(names.ReplyToHeader)) {
		return
	}
	plain, err := letters.Plain()
	if err != nil {
		return
	}
	lastErrors := map[string]string{}
	for encoded := range batch.Records(plain) {
		letter, err := deadletter.Unwrap(encoded.Decode())
		headers := letter.Record.Headers
		i := slices.IndexFunc(headers, func(h batch.RecordHeader) bool { return h.Name == names.ReplyToHeader })
		if err == nil && i >= 0 {
			lastErrors[string(headers[i].Value)] = strings.ToValidUTF8(letter.Error, "\uFFFD")
		}
	}
	c.OnFailedRequests(group, lastErrors)
}

package arus

import (
	"slices"
	"time"

	"github.com/arusmq/arus/internal/batch"
)

// decodeRecords decodes len(records) records from the start of a checked batch's uncompressed payload, and returns the
// rest of the payload. The records must be zero, and afterwards alias its bytes.
//
// This is a consumer's hottest loop, so it allocates nothing for each record. Headers share one slice, and a route or
// a header's name that is the same as the previous record's reuses that string.
func decodeRecords(records []Record, plain []byte) ([]byte, error) {
	var view batch.View
	var headers []Header
	previous := new(Record)
	addHeader := func(name, value []byte) {
		likely := ""
		if index := view.HeaderCount - 1; index < len(previous.Headers) {
			likely = previous.Headers[index].Name
		}
		headers = append(headers, Header{Name: stringLike(name, likely), Value: value, Null: value == nil})
	}
	for i := range records {
		encoded, rest := batch.NextRecord(plain)
		if encoded == nil {
			return nil, batch.ErrShort
		}
		plain = rest
		view.Parse(encoded, addHeader)

		r := &records[i]
		r.Key, r.Value = view.Key, view.Value
		if len(view.Route) > 0 {
			r.Route = stringLike(view.Route, previous.Route)
		}
		if view.HasProducerTime {
			r.ProducerTime = time.UnixMilli(view.ProducerTime)
		}
		if view.HeaderCount > 0 {
			r.Headers = slices.Clip(headers[len(headers)-view.HeaderCount:])
		}
		previous = r
	}
	return plain, nil
}

// stringLike returns b as a string. If b equals likely, it returns likely and allocates nothing.
func stringLike(b []byte, likely string) string {
	if string(b) == likely {
		return likely
	}
	return string(b)
}

package arus

import (
	"slices"
	"strconv"
	"time"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
)

const expiryFeature = "expiry"

// withTTLHeader returns r, or a copy that has its TTL as a header. measure checks that header.
func withTTLHeader(r *Record) *Record {
	if r.TTL == 0 {
		return r
	}
	milliseconds := r.TTL.Milliseconds()
	if r.TTL%time.Millisecond > 0 {
		milliseconds++
	}
	copied := *r
	copied.TTL = 0
	copied.Headers = append(slices.Clip(r.Headers), Header{Name: names.TTLHeader, Value: strconv.AppendInt(nil, milliseconds, 10)})
	return &copied
}

func checkTTLHeader(h Header) error {
	if h.Name == names.TTLHeader && batch.ParseTTL(h.Value) == 0 {
		return ErrInvalidRequest.errorf("the record's time to live is %.32q milliseconds; use a whole number from 1 up to ten years", h.Value)
	}
	return nil
}

func hasTTL(r *Record) bool {
	return slices.ContainsFunc(r.Headers, func(h Header) bool { return h.Name == names.TTLHeader })
}

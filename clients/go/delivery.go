package arus

import (
	"log/slog"
	"slices"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/wire"
)

// A delivery is what a session has received of a partition and not yet handed
// on: batches as they were stored, or else a gap. Batches are verified and
// decoded one at a time when their turn comes, so that the session's window
// bounds its memory.
type delivery struct {
	message *arusv1.Delivery
	frames  []byte // those not decoded yet
	gap     *Gap

	from, to int64    // the partition's cursor before and after it
	session  *session // whose window it takes from
}

func newDelivery(s *session, from int64, m *arusv1.Delivery) *delivery {
	d := &delivery{message: m, frames: wire.Batches(m), from: from, to: from, session: s}
	for rest := d.frames; len(rest) > 0; {
		h, err := batch.ParseHeader(rest)
		if err != nil || h.FrameSize() > len(rest) {
			break // decodeNext reports it, after the records before it.
		}
		d.to, rest = max(d.to, h.NextOffset()), rest[h.FrameSize():]
	}
	return d
}

func newGap(from int64, m *arusv1.Gap) *delivery {
	gap := &Gap{Topic: m.GetTopic(), Partition: m.GetPartition(), StartOffset: m.GetStartOffset(), EndOffset: m.GetEndOffset()}
	return &delivery{gap: gap, from: from, to: gap.EndOffset}
}

// decodeNext takes the next batch, and returns its records and the offset that
// commands use for the first.
func (d *delivery) decodeNext() (records []Record, base int64, err error) {
	frame, rest, err := batch.Next(d.frames)
	if err != nil {
		return nil, 0, d.damaged(err)
	}
	plain, err := frame.Plain()
	if err != nil {
		return nil, 0, d.damaged(err)
	}
	d.frames = rest

	h, m := frame.Header(), d.message
	first, appended := h.BaseOffset, time.UnixMilli(h.AppendTime)
	if m.SourceOffset != nil {
		first = m.GetSourceOffset()
	}
	records = make([]Record, min(h.Count, batch.MaxRecords))
	var headers []Header // The batch's records share it.
	n := 0
	for encoded := range batch.Records(plain) {
		if n == len(records) {
			break
		}
		fields, r := encoded.Decode(), &records[n]
		r.Topic, r.Partition, r.Offset = m.Topic, m.Partition, first+int64(n)
		r.Key, r.Value, r.Route = fields.Key, fields.Value, fields.Route
		r.Time, r.Redriven = appended, m.SourceOffset != nil
		if fields.HasProducerTime {
			r.ProducerTime = time.UnixMilli(fields.ProducerTime)
		}
		if len(fields.Headers) > 0 {
			start := len(headers)
			for _, header := range fields.Headers {
				headers = append(headers, Header(header))
			}
			r.Headers = slices.Clip(headers[start:])
		}
		n++
	}
	if n != h.Count {
		return nil, 0, d.damaged(batch.ErrShort)
	}
	return records, h.BaseOffset, nil
}

func (d *delivery) damaged(cause error) error {
	return ErrStorageFailed.errorf("cannot read partition %d of topic %q between offsets %d and %d: %v; check it with `arus inspect`",
		d.message.GetPartition(), d.message.GetTopic(), d.from, d.to, cause)
}

// logGap is what happens to a gap when the user has not asked to be told.
func logGap(log *slog.Logger) func(Gap) {
	return func(g Gap) {
		log.Warn("records were removed before they were read",
			"topic", g.Topic, "partition", g.Partition, "start_offset", g.StartOffset, "end_offset", g.EndOffset)
	}
}

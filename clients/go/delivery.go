package arus

import (
	"errors"
	"log/slog"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/wire"
)

// decodeChunk is how many records are decoded at a time, into one allocation. A chunk this small is still in the
// processor's cache when it is handled, which a whole batch would not be.
const decodeChunk = 128

// A delivery is a part of a partition that a session has received and not yet handed on. It is one of three things:
// batches as they were stored, a gap, or (with neither set) a range that the filters skipped. Batches are verified and
// decoded only when they are needed, so that the session's window bounds its memory.
type delivery struct {
	message *arusv1.Delivery
	gap     *Gap

	frames []byte       // the batches not opened yet
	header batch.Header // the offset and count of the open batch's remaining records
	plain  []byte       // those records, encoded

	from, to int64    // the partition's read offset before and after this delivery
	session  *session // the session whose flow-control window it uses
}

func newDelivery(s *session, from int64, m *arusv1.Delivery) *delivery {
	d := &delivery{message: m, frames: wire.Batches(m), from: from, to: from, session: s}
	for rest := d.frames; len(rest) > 0; {
		h, err := batch.ParseHeader(rest)
		if err != nil || h.FrameSize() > len(rest) {
			break // decodeNext reports the damage, after it has returned the earlier records.
		}
		d.to, rest = max(d.to, h.NextOffset()), rest[h.FrameSize():]
	}
	return d
}

func newGap(from int64, m *arusv1.Gap) *delivery {
	return &delivery{gap: new(gapOf(m)), from: from, to: m.GetEndOffset()}
}

func gapOf(m *arusv1.Gap) Gap {
	return Gap{Topic: m.GetTopic(), Partition: m.GetPartition(), StartOffset: m.GetStartOffset(), EndOffset: m.GetEndOffset()}
}

func (d *delivery) isSkip() bool { return d.message == nil && d.gap == nil }

// more reports whether decodeNext has anything left.
func (d *delivery) more() bool { return d.header.Count > 0 || len(d.frames) > 0 }

// skipRest leaves nothing to decode.
func (d *delivery) skipRest() { d.frames, d.header.Count = nil, 0 }

// decodeNext returns the next few records, possibly none. base is the offset by which commits and acks refer to the
// first of them. For redriven records it differs from Record.Offset.
func (d *delivery) decodeNext() (records []Record, base int64, err error) {
	if d.header.Count == 0 {
		if err := d.openBatch(); err != nil {
			return nil, 0, d.damaged(err)
		}
	}
	m, base, appended := d.message, d.header.BaseOffset, time.UnixMilli(d.header.AppendTime)
	first := base
	if m.SourceOffset != nil {
		first = m.GetSourceOffset()
	}
	records = make([]Record, min(d.header.Count, decodeChunk))
	if d.plain, err = decodeRecords(records, d.plain); err != nil {
		return nil, 0, d.damaged(err)
	}
	for i := range records {
		r := &records[i]
		r.Topic, r.Partition, r.Offset = m.Topic, m.Partition, first+int64(i)
		r.Time, r.Redriven = appended, m.SourceOffset != nil
	}
	d.header.BaseOffset += int64(len(records))
	d.header.Count -= len(records)
	return records, base, nil
}

// openBatch verifies and decompresses the next batch.
func (d *delivery) openBatch() error {
	frame, rest, err := batch.Next(d.frames)
	if err != nil {
		return err
	}
	// Brokers keep such batches to themselves.
	if h := frame.Header(); h.Sparse || h.Marker || h.Slot != 0 || h.HasTTL || h.Scheduling != batch.Unscheduled {
		return batch.ErrNewer
	}
	d.frames, d.header = rest, frame.Header()
	d.plain, err = frame.Plain()
	return err
}

func (d *delivery) damaged(cause error) error {
	advice := "check it with `arus inspect`"
	if errors.Is(cause, batch.ErrNewer) {
		advice = "upgrade this client"
	}
	return ErrStorageFailed.errorf("cannot read partition %d of topic %q between offsets %d and %d: %v; %s",
		d.message.GetPartition(), d.message.GetTopic(), d.from, d.to, cause, advice)
}

// logGap returns the default OnGap, which logs a warning.
func logGap(log *slog.Logger) func(Gap) {
	return func(g Gap) {
		log.Warn("records were removed before they were read",
			"topic", g.Topic, "partition", g.Partition, "start_offset", g.StartOffset, "end_offset", g.EndOffset)
	}
}

// logDelay logs a transient stall.
func logDelay(log *slog.Logger, tp TopicPartition, why *Error) {
	log.Warn("a partition cannot be read for now", "topic", tp.Topic, "partition", tp.Partition, "error", why)
}

package arus

import (
	"context"
	"iter"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
)

const scheduleFeature = "scheduling"

func isScheduleHeader(h Header) bool {
	return h.Name == names.DelayHeader || h.Name == names.DeliverAtHeader
}

func (r *Record) hasScheduleField() bool { return r.Delay != 0 || !r.DeliverAt.IsZero() }

// withScheduleHeaders returns r, or else a copy that has headers in place of Delay and DeliverAt. Times are rounded up to
// a millisecond, so that the record is never early.
func withScheduleHeaders(r *Record) *Record {
	if !r.hasScheduleField() {
		return r
	}
	sent := *r
	sent.Headers = append(make([]Header, 0, len(r.Headers)+1), r.Headers...)
	add := func(name string, ms int64, remainder time.Duration) {
		if remainder > 0 {
			ms++
		}
		sent.Headers = append(sent.Headers, Header{Name: name, Value: strconv.AppendInt(nil, ms, 10)})
	}
	if r.Delay != 0 {
		add(names.DelayHeader, r.Delay.Milliseconds(), r.Delay%time.Millisecond)
	}
	if !r.DeliverAt.IsZero() {
		add(names.DeliverAtHeader, r.DeliverAt.UnixMilli(), time.Duration(r.DeliverAt.Nanosecond())%time.Millisecond)
	}
	sent.Delay, sent.DeliverAt = 0, time.Time{}
	return &sent
}

// checkSchedule reports whether r's headers schedule it. It fails if they are not valid, since a broker would refuse the
// whole batch that held r.
func checkSchedule(r *Record) (scheduled bool, err error) {
	var headers []batch.RecordHeader
	for _, h := range r.Headers {
		if isScheduleHeader(h) {
			headers = append(headers, batch.RecordHeader{Name: h.Name, Value: h.Value})
		}
	}
	if headers == nil {
		return false, nil
	}
	if problem := batch.ScheduleProblem(headers, time.Now()); problem != "" {
		return true, ErrInvalidRequest.errorf("the record %s", problem)
	}
	return true, nil
}

// ListScheduledRecords yields the records that wait to be appended to a topic, the earliest due first. It fetches each page when
// it is needed. An error ends the iteration.
func (a *Admin) ListScheduledRecords(ctx context.Context, req *arusv1.ListScheduledRecordsRequest) iter.Seq2[*arusv1.ScheduledRecord, error] {
	return paged(func(token string) ([]*arusv1.ScheduledRecord, string, error) {
		page := new(arusv1.ListScheduledRecordsRequest)
		proto.Merge(page, req)
		if token != "" {
			page.PageToken = token
		} else if err := a.require(ctx, scheduleFeature, "listing scheduled records"); err != nil {
			return nil, "", err
		}
		res, err := call(ctx, a.client, query, page, (*server).ListScheduledRecords)
		return res.GetRecords(), res.GetNextPageToken(), err
	})
}

// CancelScheduledRecords discards scheduled records, or with DryRun counts them. A record that it counts as cancelled is never
// appended. After an error some may be left, so call it again.
func (a *Admin) CancelScheduledRecords(ctx context.Context, req *arusv1.CancelScheduledRecordsRequest) (*arusv1.CancelScheduledRecordsResponse, error) {
	if err := a.require(ctx, scheduleFeature, "cancelling scheduled records"); err != nil {
		return nil, err
	}
	return call(ctx, a.client, mutationUnless(req.GetDryRun()), req, (*server).CancelScheduledRecords)
}

// CancelScheduled discards the scheduled record that a producer got a receipt for. It reports false if the record has been
// appended or cancelled already, or if its transaction is still open.
func (a *Admin) CancelScheduled(ctx context.Context, receipt Receipt) (cancelled bool, err error) {
	id := &arusv1.ScheduledId{Partition: receipt.Partition, Offset: receipt.Offset}
	res, err := a.CancelScheduledRecords(ctx, &arusv1.CancelScheduledRecordsRequest{Topic: receipt.Topic, Ids: []*arusv1.ScheduledId{id}})
	return res.GetCancelled() > 0, err
}

package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/server/internal/auth"
)

const (
	defaultScheduledPage = 100
	maxScheduledPage     = 1000
	maxCancelledIDs      = 10_000
)

// admitScheduled checks a batch in which some record has a scheduling header.
func (b *Broker) admitScheduled(ctx context.Context, topic *arusv1.Topic, frame batch.Frame) error {
	if err := b.node.Require(feature.Release2, "scheduling a record"); err != nil {
		return err
	}
	if err := frame.CheckSchedules(b.node.Now()); err != nil {
		return err
	}
	err := b.node.AllowHoles(ctx, topic.GetId())
	if errors.Is(err, errs.OutcomeUnknown) { // That is the outcome of the topic's change, and not of the batch.
		return errs.Unavailable.New("topic %q is not ready for its first scheduled record; try again: %v", topic.GetName(), err)
	}
	return err
}

// markScheduled notes in each part's frame whether it has scheduled records.
func markScheduled(parts []part) error {
	for _, p := range parts {
		if err := p.frame.MarkScheduled(); err != nil {
			return err
		}
	}
	return nil
}

// ListScheduledRecords returns a page of a topic's scheduled records. The caller must be allowed to read all of the topic.
func (b *Broker) ListScheduledRecords(ctx context.Context, req *arusv1.ListScheduledRecordsRequest) (*arusv1.ListScheduledRecordsResponse, error) {
	if err := auth.CallerOf(ctx).ReadsAll(req.GetTopic()); err != nil {
		return nil, err
	}
	if err := b.node.Require(feature.Release2, "listing scheduled records"); err != nil {
		return nil, err
	}
	limit := int(req.GetPageSize())
	switch {
	case limit < 0 || limit > maxScheduledPage:
		return nil, errs.InvalidRequest.New("a page has 1 to %d scheduled records, not %d", maxScheduledPage, limit)
	case limit == 0:
		limit = defaultScheduledPage
	}
	from, err := parseScheduledToken(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	topic, err := b.node.Topic(ctx, req.GetTopic(), "")
	if err != nil {
		return nil, err
	}
	page, err := b.node.ListScheduled(ctx, topic, keyOf(req, req.GetKeyForm() != nil), from, limit)
	if err != nil {
		return nil, err
	}
	return encodeScheduledPage(topic, page)
}

func encodeScheduledPage(topic *arusv1.Topic, page cluster.ScheduledPage) (*arusv1.ListScheduledRecordsResponse, error) {
	res := &arusv1.ListScheduledRecordsResponse{TopicId: topic.GetId(), Total: page.Total}
	if page.Next != nil {
		res.NextPageToken = scheduledToken(*page.Next)
	}
	for _, r := range page.Records {
		record := new(arusv1.Record)
		if err := proto.Unmarshal(r.GetRecord(), record); err != nil {
			return nil, errs.StorageFailed.New("the scheduled record of offset %d in partition %d cannot be read: %v", r.GetOffset(), r.Partition, err)
		}
		res.Records = append(res.Records, &arusv1.ScheduledRecord{
			Id: &arusv1.ScheduledId{Partition: r.Partition, Offset: r.GetOffset()}, Record: record,
			DueTime: timestamppb.New(time.UnixMilli(r.GetDueMs())), ScheduleTime: timestamppb.New(time.UnixMilli(r.GetTimeMs())),
		})
	}
	return res, nil
}

const scheduledTokenFormat = "%d.%d.%d"

func scheduledToken(p cluster.ScheduledPosition) string {
	return fmt.Sprintf(scheduledTokenFormat, p.DueMs, p.Partition, p.Offset)
}

func parseScheduledToken(token string) (p cluster.ScheduledPosition, err error) {
	if token == "" {
		return p, nil
	}
	const maxDueMs = 1 << 62
	_, err = fmt.Sscanf(token, scheduledTokenFormat, &p.DueMs, &p.Partition, &p.Offset)
	if err != nil || scheduledToken(p) != token || p.DueMs < 0 || p.DueMs > maxDueMs || p.Offset < 0 {
		return p, errs.InvalidRequest.New("the page token %.64q is not one that a list of scheduled records gave", token)
	}
	return p, nil
}

// A keyedRequest has a key as text or as bytes.
type keyedRequest interface {
	GetKey() string
	GetKeyBase64() []byte
}

// keyOf returns a request's key, which is nil only if it has none.
func keyOf(req keyedRequest, hasKey bool) []byte {
	if !hasKey {
		return nil
	}
	return append(append([]byte{}, req.GetKey()...), req.GetKeyBase64()...) // At most one is set.
}

// CancelScheduledRecords discards scheduled records, or previews that.
func (b *Broker) CancelScheduledRecords(ctx context.Context, req *arusv1.CancelScheduledRecordsRequest) (*arusv1.CancelScheduledRecordsResponse, error) {
	if err := mayCancel(auth.CallerOf(ctx), req); err != nil {
		return nil, err
	}
	if err := b.node.Require(feature.Release2, "cancelling scheduled records"); err != nil {
		return nil, err
	}
	topic, err := b.node.Topic(ctx, req.GetTopic(), req.GetTopicId())
	if err != nil {
		return nil, err
	}
	chosen, err := selectionOf(topic, req)
	if err != nil {
		return nil, err
	}
	ctx, cancel := b.untilDraining(ctx, ErrDraining)
	defer cancel()
	res := &arusv1.CancelScheduledRecordsResponse{TopicId: topic.GetId()}
	if req.GetDryRun() {
		res.Cancelled, err = b.node.CountScheduled(ctx, topic, chosen)
	} else {
		res.Cancelled, err = b.node.CancelScheduled(ctx, topic, chosen)
	}
	return res, err
}

// mayCancel fails unless the caller administers the topic. To cancel by id or by key, it is enough to be allowed both to produce
// to the topic and to read all of it, as an application that keeps timers in it is.
func mayCancel(caller *auth.Caller, req *arusv1.CancelScheduledRecordsRequest) error {
	if !req.GetAll() && caller.OnTopic(auth.Produce, req.GetTopic()) == nil && caller.ReadsAll(req.GetTopic()) == nil {
		return nil
	}
	return caller.OnTopic(auth.Admin, req.GetTopic())
}

func selectionOf(topic *arusv1.Topic, req *arusv1.CancelScheduledRecordsRequest) (cluster.ScheduledSelection, error) {
	chosen := cluster.ScheduledSelection{Key: keyOf(req, req.GetKeyForm() != nil)}
	ways := 0
	for _, used := range []bool{len(req.GetIds()) > 0, chosen.Key != nil, req.GetAll()} {
		if used {
			ways++
		}
	}
	switch {
	case ways != 1:
		return chosen, errs.InvalidRequest.New("choose the records to cancel by exactly one of ids, a key and all")
	case len(req.GetIds()) > maxCancelledIDs:
		return chosen, errs.LimitExceeded.New("a call cancels at most %d ids, not %d", maxCancelledIDs, len(req.GetIds()))
	case len(req.GetIds()) > 0:
		chosen.Offsets = map[int32][]int64{}
	}
	for _, id := range req.GetIds() {
		if err := cluster.CheckPartition(topic, id.GetPartition()); err != nil {
			return chosen, err
		}
		if id.GetOffset() < 0 {
			return chosen, errs.InvalidRequest.New("a scheduled record's offset cannot be %d", id.GetOffset())
		}
		chosen.Offsets[id.GetPartition()] = append(chosen.Offsets[id.GetPartition()], id.GetOffset())
	}
	return chosen, nil
}

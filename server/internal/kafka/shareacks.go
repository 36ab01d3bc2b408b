package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/delivery"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
)

// Kafka's types of acknowledgement.
const (
	ackGap = iota
	ackAccept
	ackRelease
	ackReject
	ackRenew
)

var ackCodes = errorCodes{
	errs.NotAssigned: kerr.InvalidRecordState,
	errs.StaleEpoch:  kerr.InvalidRecordState,
}

type ackBatch = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// A sharePartition is a partition as share requests name it.
type sharePartition struct {
	topic uuid
	index int32
}

// shareAcks are the acknowledgements of one request.
type shareAcks struct {
	// renewing means that the request may renew locks, and closing that it closes its session.
	renewing, closing bool
	partitions        []sharePartition // in the request's order
	batches           map[sharePartition][]ackBatch
}

func (a *shareAcks) add(p sharePartition, batches ...ackBatch) {
	if a.batches == nil {
		a.batches = map[sharePartition][]ackBatch{}
	}
	if _, named := a.batches[p]; !named {
		a.partitions = append(a.partitions, p)
	}
	a.batches[p] = append(a.batches[p], batches...)
}

// outcome returns what a type of acknowledgement does in a queue.
func (a *shareAcks) outcome(kind int8) (delivery.Outcome, error) {
	switch {
	case kind == ackAccept:
		return delivery.Ack, nil
	case kind == ackReject:
		return delivery.Reject, nil
	case kind == ackRelease && a.closing: // A client that closes releases the records that it has fetched and not started.
		return delivery.Release, nil
	case kind == ackRelease, kind == ackGap: // Every offset that a session is given has a record, so a gap must not drop it.
		return delivery.Fail, nil
	case kind == ackRenew && a.renewing:
		return delivery.Extend, nil
	case kind == ackRenew:
		return 0, errs.InvalidRequest.New("a request that renews a lock must set IsRenewAck")
	}
	return 0, errs.InvalidRequest.New("there is no acknowledgement of type %d", kind)
}

// spans checks one partition's batches, and returns what they say.
func (a *shareAcks) spans(batches []ackBatch) (spans []delivery.Span, err error) {
	last := int64(-1)
	for _, b := range batches {
		switch types := int64(len(b.AcknowledgeTypes)); {
		case b.FirstOffset <= last || b.LastOffset < b.FirstOffset:
			return nil, errs.InvalidRequest.New("acknowledgements must be in the order of their offsets, and must not overlap")
		case types == 0 || types > 1 && types-1 != b.LastOffset-b.FirstOffset:
			return nil, errs.InvalidRequest.New("a batch of acknowledgements needs one type, or one for each offset")
		}
		last = b.LastOffset
		for i, kind := range b.AcknowledgeTypes {
			span := delivery.Span{First: b.FirstOffset + int64(i), Last: b.FirstOffset + int64(i)}
			if len(b.AcknowledgeTypes) == 1 {
				span.Last = b.LastOffset
			}
			if span.Outcome, err = a.outcome(kind); err != nil {
				return nil, err
			}
			if n := len(spans) - 1; n >= 0 && spans[n].Outcome == span.Outcome && spans[n].Last+1 == span.First {
				spans[n].Last = span.Last
			} else if spans = append(spans, span); len(spans) > delivery.MaxPulled {
				return nil, errs.NotAssigned.New("a session holds at most %d records", delivery.MaxPulled)
			}
		}
	}
	return spans, nil
}

// settle begins to carry out a request's acknowledgements. The caller must call wait, which returns why some partitions' were
// refused.
func (s *shareSession) settle(ctx context.Context, finder topicFinder, acks *shareAcks) (wait func() map[sharePartition]error) {
	refusals := map[sharePartition]error{}
	var begun []sharePartition
	var settlements []broker.ShareSettlement
	for _, p := range acks.partitions {
		settlement := broker.ShareSettlement{Partition: p.index}
		settlement.Topic, refusals[p] = s.findTopic(ctx, finder, p.topic, false)
		if refusals[p] == nil {
			settlement.Spans, refusals[p] = acks.spans(acks.batches[p])
		}
		if refusals[p] == nil {
			begun, settlements = append(begun, p), append(settlements, settlement)
		}
	}
	settling, err := s.Settle(ctx, settlements)
	return func() map[sharePartition]error {
		if err != nil {
			for _, p := range begun {
				refusals[p] = err
			}
			return refusals
		}
		ctx, cancel := context.WithTimeout(ctx, shareTimeout)
		defer cancel()
		for i, result := range settling.Wait(ctx) {
			refusals[begun[i]] = result
		}
		return refusals
	}
}

func (c *conn) shareAcknowledge(ctx context.Context, req *kmsg.ShareAcknowledgeRequest, res *kmsg.ShareAcknowledgeResponse) error {
	s, err := c.sessionToAcknowledge(ctx, shareHeader{req.GroupID, req.MemberID, req.ShareSessionEpoch})
	if err != nil {
		res.ErrorCode, res.ErrorMessage = c.shareSessionRefusal(err)
		return nil
	}
	acks := &shareAcks{renewing: req.IsRenewAck, closing: req.ShareSessionEpoch == closeEpoch}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			acks.add(sharePartition{t.TopicID, p.Partition}, p.AcknowledgementBatches...)
		}
	}
	refusals := s.settle(ctx, c.newTopicFinder(ctx), acks)()
	res.AcquisitionLockTimeoutMillis = s.lockMillis()
	for _, p := range acks.partitions {
		if len(res.Topics) == 0 || res.Topics[len(res.Topics)-1].TopicID != p.topic {
			res.Topics = append(res.Topics, kmsg.ShareAcknowledgeResponseTopic{TopicID: p.topic})
		}
		result := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: p.index}
		result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = -1, -1
		result.ErrorCode, result.ErrorMessage = c.refusal(ackCodes, refusals[p])
		topic := &res.Topics[len(res.Topics)-1]
		topic.Partitions = append(topic.Partitions, result)
	}
	if acks.closing {
		c.closeShareSession(ctx)
	}
	return nil
}

func (c *conn) sessionToAcknowledge(ctx context.Context, h shareHeader) (*shareSession, error) {
	if err := h.check(ctx); err != nil {
		return nil, err
	}
	if h.epoch == openEpoch { // Only a ShareFetch opens a session.
		return nil, kerr.InvalidShareSessionEpoch
	}
	return c.continueShareSession(ctx, h)
}

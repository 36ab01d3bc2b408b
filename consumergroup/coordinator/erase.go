package coordinator

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/internal/deadletter"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

const (
	// maxEraseRounds bounds how often the groups' topics are erased, if copies keep arriving in them.
	maxEraseRounds = 5
	// eraseReaders is how many partitions an erasure reads at once to count records.
	eraseReaders = 4
)

// EraseKey implements the call of that name.
//
// It erases the topic first, so that no new dead letter can be made from the records. Copies may still be on their way between a
// group's dead-letter and retry topics, so it then erases those until no new copy has arrived. The errors that
// handlers gave for the records go last.
func (c *Coordinator) EraseKey(ctx context.Context, req *arusv1.EraseKeyRequest) (*arusv1.EraseKeyResponse, error) {
	if req.GetKeyForm() == nil {
		return nil, errs.InvalidRequest.New("an erasure needs the key whose records to erase")
	}
	lead, err := c.current()
	if err != nil {
		return nil, err
	}
	topic, err := c.node.Topic(ctx, req.GetName(), req.GetTopicId())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(lead.ctx, func() { cancel(errNoCoordinator) })()
	key := append([]byte(req.GetKey()), req.GetKeyBase64()...) // At most one is set.
	e := &eraser{node: c.node, logs: c.logs, lead: lead, topic: topic, key: key, down: map[uint64]bool{}}
	reply := &arusv1.EraseKeyResponse{TopicId: topic.GetId()}
	reply.Records, err = e.count(ctx, []*arusv1.Topic{topic}, nil)
	if err == nil {
		reply.Copies, err = e.count(ctx, e.groupTopics(), nil)
	}
	if err == nil {
		reply.Scheduled, err = c.node.CountScheduled(ctx, topic, cluster.ScheduledSelection{Key: append([]byte{}, key...)})
	}
	if err != nil || req.GetDryRun() {
		return reply, err
	}
	err = e.eraseRecords(ctx)
	if err == nil {
		err = e.eraseErrors(ctx)
	}
	if err != nil {
		reason := errs.From(err).Reason
		if reason == errs.Unavailable || reason == errs.Draining || ctx.Err() != nil { // Those would say that nothing was done.
			reason = errs.OutcomeUnknown
		}
		return nil, reason.New("the erasure is unfinished, and some copies may be left; run it again: %v", err)
	}
	reply.BrokersDown = slices.Sorted(maps.Keys(e.down))
	return reply, nil
}

// An eraser erases one key from a topic, and its records' copies from the groups' topics.
type eraser struct {
	node  *cluster.Node
	logs  logReader
	lead  *leadership
	topic *arusv1.Topic
	key   []byte
	down  map[uint64]bool // the brokers that have yet to erase something
}

// groupTopics returns the dead-letter and retry topics of all groups. Any of them may have copies, since bindings can change.
func (e *eraser) groupTopics() []*arusv1.Topic {
	return slices.DeleteFunc(slices.Clone(e.node.Catalog.Topics()), func(t *arusv1.Topic) bool {
		return !names.Reserved(t.GetName()) || t.GetId() == e.topic.GetId()
	})
}

// matches reports whether a record of the topic with this id is to be erased.
func (e *eraser) matches(topicID string, record batch.Encoded) bool {
	key := record.Key()
	return key != nil && bytes.Equal(key, e.key) && (topicID == e.topic.GetId() || record.HasHeader(deadletter.SourceTopicHeader, e.topic.GetName()))
}

func (e *eraser) eraseRecords(ctx context.Context) error {
	if err := e.unlist(ctx, []*arusv1.Topic{e.topic}); err != nil {
		return err
	}
	if _, err := e.erase(ctx, cluster.Erasure{Topics: []*arusv1.Topic{e.topic}}); err != nil {
		return err
	}
	var ends map[string]int64
	for round := range maxEraseRounds {
		if err := e.lead.intents.awaitOpen(ctx); err != nil {
			return err
		}
		topics := e.groupTopics()
		if len(topics) == 0 {
			return nil
		}
		// The first round cannot be skipped. A file may still have copies that were purged or redriven, and that no read finds.
		if round > 0 {
			if arrived, err := e.count(ctx, topics, ends); err != nil || arrived == 0 {
				return err
			}
		}
		if err := e.unlist(ctx, topics); err != nil {
			return err
		}
		var err error
		ends, err = e.erase(ctx, cluster.Erasure{Topics: topics, HeaderName: deadletter.SourceTopicHeader, HeaderValue: e.topic.GetName()})
		if err != nil {
			return err
		}
	}
	return errs.LimitExceeded.New("records with the key keep being dead-lettered or redriven; stop their producer first")
}

func (e *eraser) erase(ctx context.Context, erasure cluster.Erasure) (ends map[string]int64, err error) {
	erasure.Key = e.key
	erased, err := e.node.Erase(ctx, erasure)
	for _, node := range erased.Down {
		e.down[node] = true
	}
	return erased.Ends, err
}

// count returns how many records of some topics are to be erased. For a log that has an offset in since, it counts from there,
// and counts one more if records after it have been trimmed, since those might have been such records.
func (e *eraser) count(ctx context.Context, topics []*arusv1.Topic, since map[string]int64) (int64, error) {
	var count atomic.Int64
	reading, ctx := errgroup.WithContext(ctx)
	reading.SetLimit(eraseReaders)
	for _, topic := range topics {
		for i := range topic.GetConfig().GetPartitions() {
			from, resumes := since[stored.Log(topic.GetId(), i)]
			reading.Go(func() error {
				bounds, err := e.find(ctx, topic, i, from, func(int64) { count.Add(1) })
				if resumes && bounds.Start > from {
					count.Add(1)
				}
				return err
			})
		}
	}
	err := reading.Wait()
	return count.Load(), err
}

// find calls found with the offset of each record that is to be erased, from an offset up to the partition's present end.
func (e *eraser) find(ctx context.Context, topic *arusv1.Topic, index int32, from int64, found func(offset int64)) (cluster.Bounds, error) {
	p, err := e.node.Partition(ctx, topic.GetId(), index)
	if err != nil {
		return cluster.Bounds{}, err
	}
	bounds, err := p.Bounds(ctx)
	if err != nil || from >= bounds.End {
		return bounds, err
	}
	for item, err := range e.logs.records(ctx, topic.GetId(), index, []*stored.Range{{Start: from, End: bounds.End}}) {
		if err != nil {
			return bounds, err
		}
		if e.matches(topic.GetId(), item.Encoded) {
			found(item.Offset)
		}
	}
	return bounds, nil
}

// unlist purges the matching dead letters from their groups, so that they are neither counted nor redriven. It ignores the
// topics that are not a group's dead-letter topic.
func (e *eraser) unlist(ctx context.Context, topics []*arusv1.Topic) error {
	for _, topic := range topics {
		group, isDeadLetters := names.DeadLetterOwner(topic.GetName())
		if !isDeadLetters {
			continue
		}
		var matching []*stored.Range
		_, err := e.find(ctx, topic, 0, 0, func(offset int64) { matching = withOffset(matching, offset) })
		if err == nil && len(matching) > 0 {
			err = e.lead.run(consumergroup.TakeDeadLetters{Group: group, TopicID: topic.GetId(), Ranges: matching, Taken: new(int64)})
		}
		if err != nil && !errors.Is(err, errs.GroupNotFound) {
			return err
		}
	}
	return nil
}

package coordinator

import (
	"context"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/batchcache"
	"github.com/arusmq/arus/consumergroup/internal/deadletter"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// deadLetterOverhead is an upper bound on the bytes that a dead letter's headers add to its record, not counting the
// topic's name and the error text.
const deadLetterOverhead = 256

// addDeadLetters reads the records of work's dead letters, and adds them to the builder. It skips records that no
// longer exist. If work is Unsized, it takes as many dead letters as fit one batch, commits that number, and removes
// the rest from work.
func (r *intentRunner) addDeadLetters(ctx context.Context, to *batch.Builder, work *consumergroup.Perform) error {
	letters := work.DeadLetters
	if work.Unsized && r.node.Level() < feature.Release2 {
		letters = letters[:1]
	}
	reader := &sourceReader{node: r.node, cache: r.cache, term: r.lead.term.Number, confirm: !work.Unsized, sources: map[batchcache.Source]*source{}}
	taken := 0
	for _, d := range letters {
		mayStop := work.Unsized && taken > 0
		from, item, err := reader.read(ctx, d)
		if err != nil && mayStop { // Send the dead letters that were read, so that this error does not hold them up.
			break
		}
		if err != nil {
			return err
		}
		if item != nil {
			size := len(item.Encoded) + len(from.topic) + len(d.GetError()) + deadLetterOverhead
			if mayStop && to.Size()+size > pageBytes {
				break
			}
			if err := addDeadLetter(to, from.topic, *item, d); err != nil {
				return err
			}
		}
		taken++
	}
	if work.Unsized && taken > 1 {
		if err := r.lead.run(consumergroup.SizeBatch{Group: work.Group, Intent: work.Intent.GetId(), Size: taken}); err != nil {
			return err
		}
	}
	work.DeadLetters, work.Unsized = letters[:taken], false
	return nil
}

func addDeadLetter(to *batch.Builder, topic string, item batch.Item, d *stored.DeadLetter) (err error) {
	letter := deadletter.Letter{Record: item.Decode(), Topic: topic, Partition: d.GetPartition(), Offset: item.Offset}
	if names.IsRetryTopic(topic) { // A redriven record keeps its original source, and gets no second set of headers.
		letter, err = deadletter.Unwrap(letter.Record)
		if err != nil {
			return err
		}
	}
	letter.Attempts, letter.Error = d.GetAttempts(), d.GetError()
	to.Add(new(letter.Wrap()))
	return nil
}

// A sourceReader reads the records that one batch of dead letters names.
type sourceReader struct {
	node  *cluster.Node
	cache *batchcache.Cache
	term  uint64
	// confirm makes the reader catch up with each partition's leader first. A replica that is behind could otherwise
	// supply records that were gone when the batch was sized, and make the batch too large.
	confirm bool
	sources map[batchcache.Source]*source
}

// A source is a partition that dead letters come from.
type source struct {
	topic     string
	partition *cluster.Partition // nil if the topic is deleted
	confirmed bool               // this broker has caught up with the leader
}

// read returns a dead letter's partition and record. The record is nil if it no longer exists.
func (r *sourceReader) read(ctx context.Context, d *stored.DeadLetter) (*source, *batch.Item, error) {
	key := batchcache.Source{Term: r.term, TopicID: d.GetTopicId(), Partition: d.GetPartition()}
	s, err := r.open(ctx, key)
	if err != nil || s.partition == nil {
		return s, nil, err
	}
	for {
		records, err := r.cache.Read(ctx, s.partition, key, d.GetOffset())
		if item := records.At(d.GetOffset()); item != nil || err != nil || s.confirmed {
			return s, item, err
		}
		if err := s.catchUp(ctx); err != nil { // The record might exist, and not have reached this broker yet.
			return s, nil, err
		}
	}
}

func (r *sourceReader) open(ctx context.Context, key batchcache.Source) (*source, error) {
	if s := r.sources[key]; s != nil {
		return s, nil
	}
	node := r.node
	if node.Catalog.ByID(key.TopicID) == nil { // The topic is deleted, or the catalog here is behind.
		if err := node.Sync(ctx); err != nil {
			return nil, err
		}
	}
	s := new(source)
	if topic := node.Catalog.ByID(key.TopicID); topic != nil {
		partition, err := node.Partition(ctx, key.TopicID, key.Partition)
		if err != nil {
			return nil, err
		}
		s.topic, s.partition = topic.GetName(), partition
	}
	if r.confirm && s.partition != nil {
		if err := s.catchUp(ctx); err != nil {
			return nil, err
		}
	}
	r.sources[key] = s
	return s, nil
}

func (s *source) catchUp(ctx context.Context) error {
	_, err := s.partition.Bounds(ctx)
	s.confirmed = err == nil
	return err
}

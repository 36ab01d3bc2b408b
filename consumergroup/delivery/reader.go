package delivery

import (
	"context"
	"errors"
	"slices"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

const maxSources = 1_000

// reader is the state of a session that has no group. It numbers its own epochs.
type reader struct {
	session   *Session
	sources   map[string]*source  // by topic id; fixed once the session is open
	lastEpoch consumergroup.Epoch // guarded by the session's lock
}

type source struct {
	topic   *arusv1.Topic // as last seen
	filters []*arusv1.Filter
	whole   bool // partitions added later are read too
	// erasureVersion is the version that the client has. It is nil if the client did not ask about erasures, or has been told of one.
	erasureVersion *uint64
}

// openReader makes the session a reader of some sources.
func (s *Session) openReader(read *arusv1.Read) error {
	if n := len(read.GetSources()); n == 0 || n > maxSources {
		return errs.InvalidRequest.New("a reader needs from 1 to %d sources, not %d", maxSources, n)
	}
	s.reader = &reader{session: s, sources: map[string]*source{}}
	var assignments []consumergroup.Assignment
	for _, wanted := range read.GetSources() {
		topic, err := s.reader.topicOf(wanted)
		if err != nil {
			return err
		}
		if s.reader.sources[topic.GetId()] != nil {
			return errs.InvalidRequest.New("topic %q is among the sources twice", topic.GetName())
		}
		if _, err := newFilter(wanted.GetFilters()); err != nil {
			return err
		}
		starts, err := s.reader.starts(topic, wanted)
		if err != nil {
			return err
		}
		assignments = append(assignments, starts...)
		s.reader.sources[topic.GetId()] = &source{
			topic: topic, filters: wanted.GetFilters(), whole: len(wanted.GetPartitions()) == 0, erasureVersion: wanted.ErasureVersion,
		}
	}
	s.queueOpened(new(arusv1.Opened))
	s.reader.begin(assignments)
	return nil
}

// topicOf looks up a source's topic. A reader that resumes may know of partitions that this broker has yet to hear of.
func (r *reader) topicOf(wanted *arusv1.Source) (*arusv1.Topic, error) {
	s := r.session
	node := s.hub.node
	topic, err := node.Topic(s.ctx, wanted.GetTopic(), wanted.GetTopicId())
	if err != nil {
		return nil, err
	}
	for index := range wanted.GetOffsets() {
		if index >= topic.GetConfig().GetPartitions() {
			if err := node.Sync(s.ctx); err != nil {
				return nil, err
			}
			return node.Topic(s.ctx, wanted.GetTopic(), wanted.GetTopicId())
		}
	}
	return topic, nil
}

// starts returns where reading a source begins. If retention has already removed a requested offset, the reader still
// starts there, so that the reader is told of the gap.
func (r *reader) starts(topic *arusv1.Topic, wanted *arusv1.Source) ([]consumergroup.Assignment, error) {
	s := r.session
	for index := range wanted.GetOffsets() {
		if err := cluster.CheckPartition(topic, index); err != nil {
			return nil, err
		}
		if len(wanted.GetPartitions()) > 0 && !slices.Contains(wanted.GetPartitions(), index) {
			return nil, errs.InvalidRequest.New("topic %q has an offset for partition %d, which is not among its partitions to read", topic.GetName(), index)
		}
	}
	assignments := fromBeginning(topic, 0)
	if len(wanted.GetPartitions()) > 0 {
		assignments = nil
		for _, index := range slices.Compact(slices.Sorted(slices.Values(wanted.GetPartitions()))) {
			if err := cluster.CheckPartition(topic, index); err != nil {
				return nil, err
			}
			assignments = append(assignments, consumergroup.Assignment{Topic: topic.GetName(), TopicID: topic.GetId(), Partition: index})
		}
	}
	return assignments, cluster.ForEach(s.ctx, len(assignments), func(ctx context.Context, i int) error {
		a, at := &assignments[i], wanted.GetStart()
		if offset, ok := wanted.GetOffsets()[a.Partition]; ok {
			at = &arusv1.Position{At: &arusv1.Position_Offset{Offset: offset}}
		}
		offset, bounds, err := s.hub.node.Seek(ctx, topic, a.Partition, at)
		a.Offset = offset
		if errors.Is(err, errs.OffsetOutOfRange) && 0 <= offset && offset < bounds.Start {
			return nil
		}
		return err
	})
}

// fromBeginning assigns a topic's partitions, from the one numbered first on, at offset 0.
func fromBeginning(topic *arusv1.Topic, first int32) (assignments []consumergroup.Assignment) {
	for index := first; index < topic.GetConfig().GetPartitions(); index++ {
		assignments = append(assignments, consumergroup.Assignment{Topic: topic.GetName(), TopicID: topic.GetId(), Partition: index})
	}
	return assignments
}

func (r *reader) begin(assignments []consumergroup.Assignment) {
	s := r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range assignments {
		r.lastEpoch++
		a := &assignments[i]
		a.Epoch, a.Committed, a.Filters = r.lastEpoch, a.Offset, r.sources[a.TopicID].filters
	}
	s.begin(assignments)
}

// reportErasure tells the client, if it has asked, that a key has been erased from a source.
func (r *reader) reportErasure(src *source) {
	s := r.session
	if src.erasureVersion == nil || *src.erasureVersion == s.hub.node.Catalog.ErasureVersion(src.topic.GetId()) {
		return
	}
	src.erasureVersion = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Erased{Erased: &arusv1.Erased{Topic: src.topic.GetName()}}})
}

// watchTopics gives a reader the partitions that are added, reports erasures, and ends its session if a topic is deleted.
// It also ends the session if the catalog is stale and cannot be refreshed, so that the client moves to another broker.
func (r *reader) watchTopics() {
	s := r.session
	catalog := s.hub.node.Catalog
	for {
		changed := catalog.Changed()
		for _, src := range r.sources {
			topic := catalog.ByID(src.topic.GetId())
			if topic == nil {
				s.end(errs.TopicNotFound.New("topic %q was deleted", src.topic.GetName()))
				return
			}
			if added := fromBeginning(topic, src.topic.GetConfig().GetPartitions()); src.whole && len(added) > 0 {
				r.begin(added)
			}
			src.topic = topic
			r.reportErasure(src)
		}
		select {
		case <-changed:
		case <-s.hub.node.WhenCatalogStale():
			if err := s.hub.node.Freshen(s.ctx); err != nil {
				s.end(err)
				return
			}
		case <-s.ctx.Done():
			return
		}
	}
}

package kafka

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/broker"
)

// The session epochs with a meaning of their own.
const (
	openEpoch  = 0
	closeEpoch = -1
)

const (
	// shareTimeout is how long a request waits for the coordinator, besides its own wait for records. Clients allow 5 s or more.
	shareTimeout = 3 * time.Second
	// maxSharePartitions bounds the partitions that a session fetches, and maxShareMemberBytes its member's id.
	maxSharePartitions  = 10_000
	maxShareMemberBytes = 255
	// A session counts for shareSessionCost, and sharePartitionCost for each partition, in the memory that long polls may keep.
	shareSessionCost   = 4 << 10
	sharePartitionCost = 128
)

// A shareSession is the state of one share consumer on one connection. Clients send a session's fetches and acknowledgements on
// one connection, and Kafka too ends a session with its connection. So it does not matter which broker a load balancer chose.
type shareSession struct {
	*broker.ShareSession
	server        *Server
	group, member string
	epoch         int32 // of the next request
	topics        map[uuid]*shareTopic
	count         int   // of the partitions in topics
	changed       bool  // the queue has yet to learn of a change in what it fetches
	charged       int64 // in the memory for long polls
}

// A shareTopic is a topic that a session fetches.
type shareTopic struct {
	found      *arusv1.Topic // nil until it is found
	partitions map[int32]bool
	refusal    error // why it cannot be fetched, as of the latest request
}

func (t *shareTopic) canFetch(index int32) bool {
	return t.refusal == nil && index >= 0 && index < t.found.GetConfig().GetPartitions()
}

// partitionRefusal returns why a partition cannot be fetched, or nil.
func (t *shareTopic) partitionRefusal(index int32) error {
	if t.refusal == nil && !t.canFetch(index) {
		return errs.PartitionNotFound.New("topic %q has no partition %d", t.found.GetName(), index)
	}
	return t.refusal
}

// A shareHeader is the fields that ShareFetch and ShareAcknowledge both begin with.
type shareHeader struct {
	group, member *string
	epoch         int32
}

// check fails unless the caller may consume in the group, and the request is well formed.
func (h shareHeader) check(ctx context.Context) error {
	if h.group == nil {
		return errs.InvalidRequest.New("the group id is null")
	}
	if err := auth.CallerOf(ctx).OnGroup(auth.Consume, groupName(*h.group)); err != nil {
		return err
	}
	if h.member == nil || *h.member == "" || len(*h.member) > maxShareMemberBytes || !utf8.ValidString(*h.member) {
		return errs.InvalidRequest.New("the member id must be valid UTF-8 of 1 to %d bytes", maxShareMemberBytes)
	}
	return nil
}

// openShareSession replaces the connection's session, if it has one.
func (c *conn) openShareSession(ctx context.Context, h shareHeader) (*shareSession, error) {
	c.closeShareSession(ctx)
	member, err := c.server.Broker.OpenShareSession(ctx, groupName(*h.group), *h.member)
	if err != nil {
		return nil, err
	}
	c.share = &shareSession{ShareSession: member, server: c.server, group: *h.group, member: *h.member, epoch: 1, topics: map[uuid]*shareTopic{}}
	joining, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	if err := member.AwaitJoin(joining); err != nil {
		c.closeShareSession(ctx)
		return nil, err
	}
	return c.share, nil
}

// continueShareSession returns the session that a request goes on with or closes.
func (c *conn) continueShareSession(ctx context.Context, h shareHeader) (*shareSession, error) {
	if c.share != nil && c.share.Err() != nil {
		c.closeShareSession(ctx)
	}
	s := c.share
	switch {
	case s == nil || s.group != *h.group || s.member != *h.member:
		return nil, kerr.ShareSessionNotFound
	case h.epoch != s.epoch && h.epoch != closeEpoch:
		return nil, kerr.InvalidShareSessionEpoch
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	return s, nil
}

// closeShareSession ends the connection's session, if it has one, and gives its records back at once.
func (c *conn) closeShareSession(ctx context.Context) {
	if c.share == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	c.share.Close(ctx)
	c.server.polling.Release(c.share.charged)
	c.share = nil
}

// abandonShareSession ends the session of a connection that has ended, if it has one.
func (c *conn) abandonShareSession() {
	if c.share != nil {
		c.share.Abandon()
		c.server.polling.Release(c.share.charged)
	}
}

// lockMillis returns the session's lease, as a response has it.
func (s *shareSession) lockMillis() int32 {
	return int32(cmp.Or(s.Lease(), kafkaconfig.ShareConfigs{}.LockDuration()).Milliseconds())
}

// update adds the partitions that a request names, and removes those that it forgets. After an error the session must be closed.
func (s *shareSession) update(req *kmsg.ShareFetchRequest) error {
	for _, named := range req.Topics {
		for _, p := range named.Partitions {
			s.add(named.TopicID, p.Partition)
		}
	}
	for _, forgotten := range req.ForgottenTopicsData {
		for _, index := range forgotten.Partitions {
			s.forget(forgotten.TopicID, index)
		}
	}
	if s.count > maxSharePartitions {
		return as(kerr.ShareSessionLimitReached, errs.LimitExceeded.New("a share session fetches at most %d partitions", maxSharePartitions))
	}
	cost := shareSessionCost + int64(s.count+len(s.topics))*sharePartitionCost
	if cost <= s.charged {
		s.server.polling.Release(s.charged - cost)
	} else if !s.server.polling.TryAcquire(cost - s.charged) {
		return as(kerr.ShareSessionLimitReached, errs.Overloaded.New("the broker has no memory for a share session of %d partitions; raise --max-memory", s.count))
	}
	s.charged = cost
	return nil
}

func (s *shareSession) add(id uuid, index int32) {
	if s.topics[id] == nil {
		s.topics[id] = &shareTopic{partitions: map[int32]bool{}}
	}
	if t := s.topics[id]; !t.partitions[index] {
		t.partitions[index], s.changed = true, true
		s.count++
	}
}

func (s *shareSession) forget(id uuid, index int32) {
	t := s.topics[id]
	if t == nil || !t.partitions[index] {
		return
	}
	delete(t.partitions, index)
	s.count--
	s.changed = true
	if len(t.partitions) == 0 {
		delete(s.topics, id)
	}
}

// A topicFinder looks topics up for one request. It lists them at most once.
type topicFinder func() (map[uuid]*arusv1.Topic, error)

func (c *conn) newTopicFinder(ctx context.Context) topicFinder {
	return sync.OnceValues(func() (map[uuid]*arusv1.Topic, error) { return c.topicsByUUID(ctx) })
}

// findTopic returns a topic that the caller may use in the session.
func (s *shareSession) findTopic(ctx context.Context, finder topicFinder, id uuid, lookAgain bool) (topic *arusv1.Topic, err error) {
	if t := s.topics[id]; t != nil && t.found != nil && !lookAgain {
		topic = t.found
	} else if topic, err = findByUUID(finder, id); err != nil {
		return nil, err
	}
	return topic, s.MayUse(ctx, topic.GetName())
}

// refresh checks the caller's grants on the session's topics, looks again for those that lacked a partition, and tells the queue
// what the session can now fetch.
func (s *shareSession) refresh(ctx context.Context, finder topicFinder) {
	for id, t := range s.topics {
		lacking := false
		for index := range t.partitions {
			lacking = lacking || index >= t.found.GetConfig().GetPartitions()
		}
		found, refusal := s.findTopic(ctx, finder, id, lacking)
		s.changed = s.changed || (refusal == nil) != (t.refusal == nil) || found.GetConfig().GetPartitions() != t.found.GetConfig().GetPartitions()
		t.found, t.refusal = found, refusal
	}
	if !s.changed {
		return
	}
	fetched := map[*arusv1.Topic][]int32{}
	for _, t := range s.topics {
		for index := range t.partitions {
			if t.canFetch(index) {
				fetched[t.found] = append(fetched[t.found], index)
			}
		}
	}
	s.Subscribe(fetched)
	s.changed = false
}

// shareSessionRefusal is refusal for a whole ShareFetch or ShareAcknowledge.
func (c *conn) shareSessionRefusal(err error) (code int16, message *string) {
	if errors.Is(err, errs.Draining) { // The client opens another session, at the broker that its metadata names by then.
		err = as(kerr.ShareSessionNotFound, err)
	}
	return c.groupRefusal(err)
}

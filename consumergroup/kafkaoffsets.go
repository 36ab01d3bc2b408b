package consumergroup

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A Kafka client may commit any offset, and reads back just what it committed. The group's own position, which lag,
// retention and native members go by, follows only the offsets that are known to be within the log. So a commit past
// the end neither releases nor skips the records that get those offsets later.

// noOffset is Kafka's value for a missing offset or leader epoch.
const noOffset = -1

// commitVersionWithGroupNotFound is the first version of OffsetCommit that has that error.
const commitVersionWithGroupNotFound = 9

// The bounds on the metadata of commits, which is all kept in memory.
const (
	maxGroupMetadataBytes = 16 << 20
	maxTotalMetadataBytes = 256 << 20
)

// A KafkaOffset is what a Kafka client commits in one partition.
type KafkaOffset struct {
	TopicID   string
	Partition int32
	Commit    *stored.KafkaCommit
	// InLog means that the offset is from 0 up to the partition's end.
	InLog bool
}

// KafkaCommit is OffsetCommit. It stores all of its offsets or none. Use has their topics.
type KafkaCommit struct {
	// Request names the group and the member. Its topics are ignored.
	Request *kmsg.OffsetCommitRequest
	Offsets []KafkaOffset
	Use     KafkaUse
	// Transaction is set for TxnOffsetCommit. The offsets then wait for its marker, and the caller has made the group its participant.
	Transaction *arusv1.Transaction
}

func (c KafkaCommit) run(s *step) error {
	req := c.Request
	_, err := s.group(req.Group)
	if errors.Is(err, errs.GroupNotFound) && req.Generation >= 0 {
		if req.Version >= commitVersionWithGroupNotFound {
			return kerr.GroupIDNotFound
		}
		return kerr.IllegalGeneration
	}
	g, err := s.groupForKafka(req.Group, c.Use)
	if err != nil {
		return err
	}
	if err := c.check(s, g); err != nil {
		return err
	}
	if c.Transaction != nil {
		return c.prepare(s, g)
	}
	if err := s.checkMetadataRoom(g, c.metadataGrowth(g)); err != nil {
		return err
	}
	s.useForKafka(g, c.Use)
	var earlier []*stored.PendingOffset
	for _, o := range c.Offsets {
		p := g.partition(o.TopicID, o.Partition)
		s.commitForKafka(p, o.Commit, o.InLog)
		earlier = append(earlier, p.pending...)
	}
	s.supersede(g, earlier)
	return nil
}

func (s *step) commitForKafka(p *partition, commit *stored.KafkaCommit, inLog bool) {
	if inLog {
		s.moveTo(p, commit.Offset)
	}
	s.setKafkaCommit(p, commit)
	s.save(p)
}

func (c KafkaCommit) check(s *step, g *group) error {
	for _, t := range c.Use.Topics {
		b := g.binding(t.Name)
		switch {
		case names.IsRetryTopic(t.Name):
			return s.checkBind(g, t.binding(g))
		case b == nil && t.dropsFor(g):
			return errs.InvalidRequest.New("a first commit of group %q could have topic %q drop its earlier records unread; "+
				"bind it with `arus group update`, or subscribe to it", g.name, t.Name)
		case b != nil && b.TopicId != t.Replaces && (b.TopicId != t.ID || topicMissing(b)):
			return errs.Unavailable.New("topic %q was deleted during the call; try again", t.Name)
		}
	}
	if g.kafka != nil && c.Transaction != nil {
		return c.checkTransactionalMember(s, g)
	}
	if g.kafka != nil {
		return g.kafka.CheckCommit(s.now, c.Request, c.partitions)
	}
	if c.Request.Generation >= 0 || len(g.members) > 0 {
		return kerr.UnknownMemberID
	}
	return nil
}

// metadataGrowth returns how much the commit adds to the group's metadata. A commit that makes no metadata longer always fits.
func (c KafkaCommit) metadataGrowth(g *group) (growth int) {
	for _, o := range c.Offsets {
		old := 0
		if p := g.partition(o.TopicID, o.Partition); p != nil {
			old = len(p.KafkaCommit.GetMetadata())
		}
		growth += max(0, len(o.Commit.Metadata)-old)
	}
	return growth
}

func (m *Machine) checkMetadataRoom(g *group, growth int) error {
	if g.metadataBytes+growth > maxGroupMetadataBytes || m.metadataBytes+growth > maxTotalMetadataBytes {
		cause := errs.LimitExceeded.New("the metadata of commits may have %d MiB in a group, and %d MiB in all groups",
			maxGroupMetadataBytes>>20, maxTotalMetadataBytes>>20)
		return errors.Join(cause, kerr.OffsetMetadataTooLarge)
	}
	return nil
}

// setKafkaCommit replaces a partition's commit, and keeps count of the metadata. commit may be nil.
func (m *Machine) setKafkaCommit(p *partition, commit *stored.KafkaCommit) {
	m.countMetadata(p.group, len(commit.GetMetadata())-len(p.KafkaCommit.GetMetadata()))
	p.KafkaCommit = commit
}

func (m *Machine) countMetadata(g *group, bytes int) {
	g.metadataBytes += bytes
	m.metadataBytes += bytes
}

func (c KafkaCommit) partitions(yield func(kafkagroup.Partition) bool) {
	for _, o := range c.Offsets {
		if !yield(kafkagroup.Partition{Topic: names.TopicUUID(o.TopicID), Index: o.Partition}) {
			return
		}
	}
}

// Position returns a group's position in a partition, or 0 if it has none. The log is known to reach that far.
func (m *Machine) Position(group, topicID string, index int32) int64 {
	g, err := m.group(group)
	if err != nil || g.partition(topicID, index) == nil {
		return 0
	}
	return g.partition(topicID, index).Committed
}

// hasOffset reports whether a Kafka client finds a committed offset in the partition.
func (p *partition) hasOffset() bool { return !p.Unset || p.KafkaCommit != nil }

// agreesWithKafka reports whether a Kafka client would go on from the group's own position.
func (p *partition) agreesWithKafka() bool {
	return !p.Unset && (p.KafkaCommit == nil || p.KafkaCommit.Offset == p.Committed)
}

// kafkaOffset returns the offset that a Kafka client goes on from. p may be nil.
func (p *partition) kafkaOffset(index int32) kmsg.OffsetFetchResponseGroupTopicPartition {
	found := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: index, Offset: noOffset, LeaderEpoch: noOffset, Metadata: new("")}
	switch {
	case p == nil:
	case p.deadLettering(): // The group has given that record up, and keeps it until it is copied.
		found.Offset = p.Committed + 1
	case p.KafkaCommit != nil:
		found.Offset, found.LeaderEpoch, found.Metadata = p.KafkaCommit.Offset, p.KafkaCommit.LeaderEpoch, new(string(p.KafkaCommit.Metadata))
	case !p.Unset:
		found.Offset = p.Committed
	}
	return found
}

// kafkaStart is kafkaOffset, except where the group's commits have an until-acked topic remove records. A client with no
// offset, or with one outside the log, would most likely start at the end, and its first commit would have the earlier
// records removed unread. So there it gets the group's position instead.
func (m *Machine) kafkaStart(p *partition, index int32, untilAcked func(topicID string) bool) kmsg.OffsetFetchResponseGroupTopicPartition {
	found := p.kafkaOffset(index)
	if p == nil || p.agreesWithKafka() || p.deadLettering() {
		return found
	}
	if p.group.releases() && untilAcked(p.binding.TopicId) {
		found.Offset, found.LeaderEpoch = max(p.Committed, m.floorOf(p.partitionID())), noOffset
	}
	return found
}

// KafkaOffsets serves OffsetFetch for one group. A request that names no topics gets every committed offset. With
// requireStable, a partition whose offset a transaction may yet change gets an error that clients retry.
func (m *Machine) KafkaOffsets(
	req kmsg.OffsetFetchRequestGroup, requireStable bool, untilAcked func(topicID string) bool,
) (topics []kmsg.OffsetFetchResponseGroupTopic, err error) {
	g, err := m.group(req.Group)
	if errors.Is(err, errs.GroupNotFound) {
		g, err = newGroup(req.Group), nil
	}
	if consumer, ok := g.kafkaConsumer(); ok {
		err = consumer.CheckFetch(req)
	}
	if err != nil {
		return nil, err
	}
	if req.Topics == nil {
		topics = g.allKafkaOffsets()
	}
	for _, asked := range req.Topics {
		t := kmsg.OffsetFetchResponseGroupTopic{Topic: asked.Topic}
		topicID := g.binding(asked.Topic).GetTopicId()
		// A partition that is named twice is answered once, so that its metadata cannot multiply the response.
		for _, index := range slices.Compact(slices.Sorted(slices.Values(asked.Partitions))) {
			t.Partitions = append(t.Partitions, m.kafkaStart(g.partition(topicID, index), index, untilAcked))
		}
		topics = append(topics, t)
	}
	if requireStable && len(g.pending) > 0 {
		g.withholdUnstable(topics)
	}
	return topics, nil
}

// kafkaConsumer returns the group's membership if it uses the protocol of KIP-848. g may be nil.
func (g *group) kafkaConsumer() (consumer *kafkagroup.Consumer, ok bool) {
	if g != nil {
		consumer, ok = g.kafka.(*kafkagroup.Consumer)
	}
	return consumer, ok
}

func (g *group) allKafkaOffsets() (topics []kmsg.OffsetFetchResponseGroupTopic) {
	for _, b := range g.Bindings {
		t := kmsg.OffsetFetchResponseGroupTopic{Topic: b.Topic}
		for _, p := range g.topics[b.TopicId] {
			if p.hasOffset() {
				t.Partitions = append(t.Partitions, p.kafkaOffset(p.index))
			}
		}
		if len(t.Partitions) > 0 && !names.IsRetryTopic(b.Topic) {
			topics = append(topics, t)
		}
	}
	return topics
}

// KafkaDeleteOffsets is OffsetDelete. A topic that is left with no offsets is unbound.
type KafkaDeleteOffsets struct {
	Group  string
	Topics []kmsg.OffsetDeleteRequestTopic
	// Subscribed receives the topics that were left as they are, because a member subscribes to them.
	Subscribed map[string]bool
}

func (c KafkaDeleteOffsets) run(s *step) error {
	g, err := s.group(c.Group)
	if err != nil {
		return err
	}
	if err := g.checkOpenToKafka(); err != nil {
		return err
	}
	if g.hasKafkaMembers() && g.kafkaProtocolType() != kafkagroup.ConsumerType {
		return g.checkNoKafkaMembers("whose subscriptions are unknown")
	}
	for _, t := range c.Topics {
		b := g.binding(t.Topic)
		switch {
		case g.subscribesTo(t.Topic):
			c.Subscribed[t.Topic] = true
		case b != nil && !names.IsRetryTopic(t.Topic):
			for _, named := range t.Partitions {
				s.deleteOffset(g.partition(b.TopicId, named.Partition))
			}
			s.unbindIfUnused(g, b)
		}
	}
	g.untidySince = s.now
	return nil
}

// deleteOffset leaves a partition with no committed offset. The group then holds all of its records. p may be nil.
func (s *step) deleteOffset(p *partition) {
	if p != nil {
		s.moveTo(p, s.floorOf(p.partitionID()))
		p.Unset = true
		s.supersede(p.group, p.pending)
	}
}

// A Start is where a native member would begin in a partition that has no committed offset.
type Start struct {
	Topic     string
	TopicID   string
	Partition int32
	Offset    int64
	// SkipsUnacked is as in Binding.
	SkipsUnacked bool
}

// Unstarted returns the partitions with no committed offset that a native member of a group would read. With no topics,
// it reads all of the group's.
func (m *Machine) Unstarted(group string, topics []string) (starts []Start) {
	g, err := m.group(group)
	if err != nil {
		return nil
	}
	for p := range g.partitions {
		if !p.hasOffset() && (len(topics) == 0 || slices.Contains(topics, p.binding.Topic)) {
			starts = append(starts, Start{Topic: p.binding.Topic, TopicID: p.binding.TopicId, Partition: p.index})
		}
	}
	return starts
}

// takeOverFromKafka gives the group a position in each partition that a native member subscribes to. One with no
// committed offset and no start is read from where the group's hold begins.
func (s *step) takeOverFromKafka(m *member, starts []Start) {
	g := m.group
	s.forgetKafka(g)
	for _, start := range starts {
		if p := g.partition(start.TopicID, start.Partition); p != nil && !p.hasOffset() {
			s.moveTo(p, max(start.Offset, s.floorOf(p.partitionID())))
		}
	}
	for p := range g.partitions {
		if !m.subscribes(p.binding.Topic) {
			continue
		}
		if p.binding.ByKafka {
			p.binding.ByKafka = false
			s.save(g)
		}
		if !p.agreesWithKafka() {
			p.Unset = false
			s.setKafkaCommit(p, nil)
			s.save(p)
		}
	}
}

package coordinator

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

const (
	// maxCommitMetadataBytes is the default of Kafka's offset.metadata.max.bytes.
	maxCommitMetadataBytes = 4 << 10
	// endCheckTimeout is how long partitions that have no leader may hold up a commit.
	endCheckTimeout = 2 * time.Second
)

// A topicIndex has the topics of a request that exist, by name.
type topicIndex map[string]consumergroup.KafkaTopic

func (index topicIndex) has(topic string, partition int32) bool {
	return partition >= 0 && partition < index[topic].Partitions
}

// index looks up a request's topics. highest has the highest partition that it names in each.
func (t kafkaTopics) index(ctx context.Context, group string, highest map[string]int32) (topicIndex, error) {
	var topicNames []string
	behind := false
	for name, partition := range highest {
		topicNames = append(topicNames, name)
		topic := findTopic(t.node, name)
		behind = behind || topic != nil && partition >= topic.GetConfig().GetPartitions()
	}
	if behind { // The topic may have just grown.
		if err := t.node.Sync(ctx); err != nil {
			return nil, err
		}
	}
	topics, err := t.confirm(ctx, group, topicNames)
	index := topicIndex{}
	for _, topic := range topics {
		index[topic.Name] = topic
	}
	return index, err
}

// A pendingOffset is an offset to commit, and where its result goes.
type pendingOffset struct {
	consumergroup.KafkaOffset
	topic string
	code  *int16
}

// commit stores offsets, or adds them to a transaction if that is not nil.
func (k *kafkaServer) commit(ctx context.Context, transaction *arusv1.Transaction, req *kmsg.OffsetCommitRequest, res *kmsg.OffsetCommitResponse) error {
	highest := map[string]int32{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			highest[t.Topic] = max(highest[t.Topic], p.Partition)
		}
	}
	topics, err := k.topics.index(ctx, req.Group, highest)
	if err != nil {
		return err
	}
	pending := acceptOffsets(req, res, topics)
	k.checkEnds(ctx, req.Group, pending)

	commit := consumergroup.KafkaCommit{Request: req, Use: useOf(nil), Transaction: transaction}
	pending = slices.DeleteFunc(pending, func(o pendingOffset) bool { return *o.code != 0 })
	for _, o := range pending {
		commit.Offsets = append(commit.Offsets, o.KafkaOffset)
		if topic, first := topics[o.topic]; first {
			commit.Use.Topics = append(commit.Use.Topics, topic)
			delete(topics, o.topic)
		}
	}
	if len(pending) == 0 {
		return nil
	}
	if transaction == nil {
		return k.lead.run(commit)
	}
	if err := k.lead.admit(commit); err != nil {
		return err
	}
	return k.lead.await(k.lead.joining(transaction, req.Group, commit))
}

// acceptOffsets gives the response an entry for each partition, and returns the offsets that are well formed.
func acceptOffsets(req *kmsg.OffsetCommitRequest, res *kmsg.OffsetCommitResponse, topics topicIndex) (pending []pendingOffset) {
	for _, t := range req.Topics {
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		res.Topics = append(res.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			commit := &stored.KafkaCommit{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch}
			if p.Metadata != nil {
				commit.Metadata = []byte(*p.Metadata)
			}
			switch {
			case !topics.has(t.Topic, p.Partition):
				results[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
			case len(commit.Metadata) > maxCommitMetadataBytes:
				results[i].ErrorCode = kerr.OffsetMetadataTooLarge.Code
			default:
				offset := consumergroup.KafkaOffset{TopicID: topics[t.Topic].ID, Partition: p.Partition, Commit: commit}
				pending = append(pending, pendingOffset{offset, t.Topic, &results[i].ErrorCode})
			}
		}
	}
	return pending
}

// checkEnds finds which offsets are within their logs. It asks a partition's leader only if neither the group's position
// nor a replica here shows that, so the repeated commits of an idle group leave its partitions quiesced.
func (k *kafkaServer) checkEnds(ctx context.Context, group string, pending []pendingOffset) {
	node := k.topics.node
	k.lead.mu.Lock()
	for i, o := range pending {
		pending[i].InLog = o.Commit.Offset >= 0 && o.Commit.Offset <= k.lead.machine.Position(group, o.TopicID, o.Partition)
	}
	k.lead.mu.Unlock()
	var doubtful []*pendingOffset
	for i, o := range pending {
		if o.InLog || o.Commit.Offset < 0 {
			continue
		}
		end, here := node.EndHere(o.TopicID, o.Partition)
		pending[i].InLog = here && o.Commit.Offset <= end
		if !pending[i].InLog {
			*o.code = kerr.CoordinatorLoadInProgress.Code // Unless the leader answers. Clients try again, on the same connection.
			doubtful = append(doubtful, &pending[i])
		}
	}
	ctx, cancel := context.WithTimeout(ctx, endCheckTimeout)
	defer cancel()
	_ = cluster.ForEach(ctx, len(doubtful), func(ctx context.Context, i int) error {
		checkEnd(ctx, node, doubtful[i])
		return nil
	})
}

// checkEnd compares an offset with the end that its partition's leader has. If the leader does not answer, the offset keeps
// its error: to confirm it would leave the group's position, and so its lag and its native members, at the previous commit.
//
// An until-acked topic refuses an offset that is past the end. Once the log had grown, a client could go on from
// there, and its next commit would have the records before it removed unread.
func checkEnd(ctx context.Context, node *cluster.Node, o *pendingOffset) {
	p, err := node.Partition(ctx, o.TopicID, o.Partition)
	if err != nil {
		return
	}
	bounds, err := p.Bounds(ctx)
	if err != nil {
		return
	}
	o.InLog, *o.code = o.Commit.Offset <= bounds.LogEnd(), 0
	if !o.InLog && node.Catalog.ByID(o.TopicID).GetConfig().GetRetention().GetUntilAcked() {
		*o.code = kerr.OffsetOutOfRange.Code
	}
}

func (k *kafkaServer) fetchOffsets(req *kmsg.OffsetFetchRequest, res *kmsg.OffsetFetchResponse) error {
	c, asked := k.lead.coordinator, first(req.Groups)
	k.lead.mu.Lock()
	behind := k.lead.machine.IsBehind(asked.Group, c.followCatalog())
	k.lead.mu.Unlock()
	if behind { // It would give the offsets of a deleted topic, or none for a new partition that it must read from the start.
		if err := k.lead.followTopics(); err != nil {
			return err
		}
	}
	return k.lead.read(func(m *consumergroup.Machine) error {
		topics, err := m.KafkaOffsets(asked, req.RequireStable, c.isUntilAcked)
		res.Groups = []kmsg.OffsetFetchResponseGroup{{Group: asked.Group, Topics: topics}}
		return err
	})
}

func (k *kafkaServer) deleteOffsets(ctx context.Context, req *kmsg.OffsetDeleteRequest, res *kmsg.OffsetDeleteResponse) error {
	highest := map[string]int32{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			highest[t.Topic] = max(highest[t.Topic], p.Partition)
		}
	}
	topics, err := k.topics.index(ctx, req.Group, highest)
	if err != nil {
		return err
	}
	command := consumergroup.KafkaDeleteOffsets{Group: req.Group, Topics: req.Topics, Subscribed: map[string]bool{}}
	if err := k.run(ctx, command); err != nil {
		return err
	}
	k.lead.coordinator.withdrawRoutes(ctx)
	for _, t := range req.Topics {
		result := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			code := int16(0)
			switch {
			case !topics.has(t.Topic, p.Partition):
				code = kerr.UnknownTopicOrPartition.Code
			case command.Subscribed[t.Topic]:
				code = kerr.GroupSubscribedToTopic.Code
			}
			result.Partitions = append(result.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		res.Topics = append(res.Topics, result)
	}
	return nil
}

package consumergroup

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A Kafka client adds offsets to a transaction at any time before it ends, and may add them again. They may go back, and other
// commits may come meanwhile. As in Kafka, of the commits that take effect in a partition, the one that was sent last stands.

const (
	// pendingOffsetCost is what a pending offset counts for in the bounds on metadata, besides its own metadata.
	pendingOffsetCost = 64
	// maxPendingBytes bounds what one transaction has pending in a group, which is stored under one key.
	maxPendingBytes = 4 << 20
)

// kafkaCost returns what the offsets of Kafka's clients count for.
func kafkaCost(offsets []*stored.PendingOffset) (bytes int) {
	for _, o := range offsets {
		if o.GetKafka() != nil {
			bytes += pendingOffsetCost + len(o.Kafka.Metadata)
		}
	}
	return bytes
}

// checkTransactionalMember is looser than the check of a plain commit. A producer need not name a member, as none did before
// KIP-447. A rebalance does not refuse it, because the partition's next owner waits for the transaction.
func (c KafkaCommit) checkTransactionalMember(s *step, g *group) error {
	if req := c.Request; req.Generation < 0 && req.MemberID == "" && req.InstanceID == nil {
		return nil
	}
	err := g.kafka.CheckCommit(s.now, c.Request, c.partitions)
	if errors.Is(err, kerr.RebalanceInProgress) {
		return nil
	}
	return err
}

// prepare adds the offsets to their transaction, in place of any that it has in the same partitions.
func (c KafkaCommit) prepare(s *step, g *group) error {
	pending := g.pending[c.Transaction.GetEpoch()]
	if pending == nil {
		pending = &pendingCommit{PendingCommit: &stored.PendingCommit{Transaction: c.Transaction}, group: g}
	}
	offsets := c.mergedWith(g, pending.Offsets)
	if kafkaCost(offsets) > maxPendingBytes {
		cause := errs.LimitExceeded.New("a transaction's offsets in one group may have %d MiB, with their metadata", maxPendingBytes>>20)
		return errors.Join(cause, kerr.InvalidCommitOffsetSize)
	}
	if err := s.checkMetadataRoom(g, kafkaCost(offsets)-kafkaCost(pending.Offsets)); err != nil {
		return err
	}
	s.useForKafka(g, c.Use)
	s.detach(pending)
	pending.Offsets, pending.gone = offsets, false
	s.attach(pending)
	s.save(pending)
	return nil
}

// mergedWith returns the commit's offsets, and those of earlier that are in other partitions.
func (c KafkaCommit) mergedWith(g *group, earlier []*stored.PendingOffset) (merged []*stored.PendingOffset) {
	named := map[partitionID]bool{}
	for _, o := range slices.Backward(c.Offsets) { // If a partition is named twice, the last counts.
		id := partitionID{o.TopicID, o.Partition}
		if named[id] {
			continue
		}
		named[id] = true
		added := &stored.PendingOffset{TopicId: o.TopicID, Partition: o.Partition, Kafka: o.Commit, InLog: o.InLog}
		if p := g.partition(o.TopicID, o.Partition); p != nil {
			for _, other := range p.pending {
				added.Order = max(added.Order, other.GetOrder()+1)
			}
		}
		merged = append(merged, added)
	}
	for _, o := range earlier {
		if !named[partitionID{o.GetTopicId(), o.GetPartition()}] {
			merged = append(merged, o)
		}
	}
	return merged
}

// commitKafkaOffsets applies the offsets that Kafka's clients added to a transaction. It has committed, and is detached.
func (s *step) commitKafkaOffsets(pending *pendingCommit) {
	var earlier []*stored.PendingOffset
	for p, o := range pending.partitions {
		if o.GetKafka() == nil || o.GetSuperseded() {
			continue
		}
		s.cancelScan(p)
		s.commitForKafka(p, o.Kafka, o.InLog)
		for _, other := range p.pending {
			if other.GetOrder() < o.GetOrder() {
				earlier = append(earlier, other)
			}
		}
	}
	s.supersede(pending.group, earlier)
}

// supersede keeps some of a group's pending offsets from taking effect. It ignores those of Arus's own members.
func (s *step) supersede(g *group, offsets []*stored.PendingOffset) {
	marked := map[*stored.PendingOffset]bool{}
	for _, o := range offsets {
		if o.GetKafka() != nil && !o.Superseded {
			o.Superseded, marked[o] = true, true
		}
	}
	if len(marked) == 0 {
		return
	}
	for _, pending := range g.pending {
		if slices.ContainsFunc(pending.Offsets, func(o *stored.PendingOffset) bool { return marked[o] }) {
			s.save(pending)
		}
	}
}

// mayGetOffset reports whether a transaction's commit would give the partition an offset.
func (p *partition) mayGetOffset() bool {
	return slices.ContainsFunc(p.pending, func(o *stored.PendingOffset) bool { return !o.GetSuperseded() })
}

// withholdUnstable replaces the offsets that a transaction may yet change with an error.
func (g *group) withholdUnstable(topics []kmsg.OffsetFetchResponseGroupTopic) {
	for _, t := range topics {
		topicID := g.binding(t.Topic).GetTopicId()
		for i, found := range t.Partitions {
			if p := g.partition(topicID, found.Partition); p != nil && len(p.pending) > 0 {
				t.Partitions[i] = kmsg.OffsetFetchResponseGroupTopicPartition{
					Partition: found.Partition, Offset: noOffset, LeaderEpoch: noOffset, Metadata: new(""), ErrorCode: kerr.UnstableOffsetCommit.Code,
				}
			}
		}
	}
}

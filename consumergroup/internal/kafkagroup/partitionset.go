package kafkagroup

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/stored"
)

// A partitionSet is some partitions. For those that a member owns, the value is the epoch in which it got each.
type partitionSet map[Partition]int32

func (set partitionSet) has(p Partition) bool {
	_, found := set[p]
	return found
}

// without returns the partitions that other lacks.
func (set partitionSet) without(other partitionSet) partitionSet {
	rest := partitionSet{}
	for p, epoch := range set {
		if !other.has(p) {
			rest[p] = epoch
		}
	}
	return rest
}

func (set partitionSet) overlaps(other partitionSet) bool { return len(set.without(other)) < len(set) }

func (set partitionSet) equals(other partitionSet) bool {
	return maps.EqualFunc(set, other, func(int32, int32) bool { return true })
}

// byTopic returns the set in its stored form, in order.
func (set partitionSet) byTopic() (topics []*stored.KafkaPartitions) {
	inOrder := slices.SortedFunc(maps.Keys(set), func(a, b Partition) int {
		return cmp.Or(bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Index, b.Index))
	})
	for i, p := range inOrder {
		if i == 0 || p.Topic != inOrder[i-1].Topic {
			topics = append(topics, &stored.KafkaPartitions{TopicUuid: p.Topic[:]})
		}
		last := topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.Index)
		last.Epochs = append(last.Epochs, set[p])
	}
	return topics
}

func loadPartitionSet(topics []*stored.KafkaPartitions) partitionSet {
	set := partitionSet{}
	for _, t := range topics {
		var p Partition
		copy(p.Topic[:], t.TopicUuid)
		for i := range min(len(t.Partitions), len(t.Epochs)) {
			p.Index = t.Partitions[i]
			set[p] = t.Epochs[i]
		}
	}
	return set
}

// ownedPartitions returns those that a heartbeat says its member owns, or nil if it does not say.
func ownedPartitions(req *kmsg.ConsumerGroupHeartbeatRequest) partitionSet {
	if req.Topics == nil {
		return nil
	}
	set := partitionSet{}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			set[Partition{t.TopicID, index}] = 0
		}
	}
	return set
}

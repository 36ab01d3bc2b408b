// Package produce checks producers' batches, splits them by partition and appends them. It owns the limit on pending
// batches, and the fences that keep each stream's batches in order. It calls cluster to append, the group coordinator
// to check mandatory records, auth and telemetry.
package produce

import (
	"context"
	"hash/maphash"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/partitioner"
	"github.com/arusmq/arus/server/internal/telemetry"
)

// A Service is what all of a broker's producers share.
type Service struct {
	node       *cluster.Node
	groups     *coordinator.Coordinator
	meter      *telemetry.Meter
	autoCreate bool
	// pending bounds the batches that the whole broker has taken and not yet answered.
	pending         *semaphore.Weighted
	maxPendingBytes int64

	// roundRobin counters spread keyless records over partitions. A topic uses the counter that its id hashes to.
	roundRobin [256]atomic.Uint32
	seed       maphash.Seed
}

// New returns the service. With autoCreate, writing to an unknown topic makes it.
func New(node *cluster.Node, groups *coordinator.Coordinator, meter *telemetry.Meter, autoCreate bool, maxPendingBytes int64) *Service {
	return &Service{
		node: node, groups: groups, meter: meter, autoCreate: autoCreate,
		pending: semaphore.NewWeighted(maxPendingBytes), maxPendingBytes: maxPendingBytes, seed: maphash.MakeSeed(),
	}
}

// Topic returns a topic that may be written to. If id is not empty, the topic must have it.
func (s *Service) Topic(ctx context.Context, name, id string) (*arusv1.Topic, error) {
	if err := checkWritable(name); err != nil {
		return nil, err
	}
	if s.autoCreate && id == "" {
		return s.node.EnsureTopic(ctx, name, nil)
	}
	return s.node.Topic(ctx, name, id)
}

func checkWritable(topic string) error {
	if names.Reserved(topic) {
		return errs.InvalidName.New("topic %.249q is reserved: only its group writes to it", topic)
	}
	return nil
}

// A part is the records of one Send that go to one partition.
type part struct {
	partition     int32
	frame         batch.Frame
	indexes       []int32 // of its records in the Send's batch; nil if the part is the whole batch
	partitionedBy int32   // the partition count that chose its partition; 0 if any count would do
	// brokerChoseCount means that the sender gave neither a partition nor a count.
	brokerChoseCount bool
}

// split divides a checked batch by partition.
func (s *Service) split(topic *arusv1.Topic, send *arusv1.Send, frame batch.Frame) ([]part, error) {
	config, h := topic.GetConfig(), frame.Header()
	switch {
	case send.Partition != nil:
		whole := part{partition: send.GetPartition(), frame: frame, partitionedBy: send.GetPartitionCount()}
		return []part{whole}, cluster.CheckPartition(topic, send.GetPartition())
	case h.ProducerID != 0:
		return nil, errs.InvalidRequest.New("a numbered batch must name its partition, since sequences are per partition")
	case config.GetPartitions() == 1:
		return []part{{frame: frame, partitionedBy: 1}}, nil
	}
	plain, err := frame.Plain()
	if err != nil {
		return nil, err
	}
	turn := s.roundRobin[maphash.String(s.seed, topic.GetId())%uint64(len(s.roundRobin))].Add(1)
	keyless := int32(turn % uint32(config.GetPartitions()))

	var parts []part
	var builders []batch.Builder
	partOf, index := map[int32]int{}, int32(0)
	for record := range batch.Records(plain) {
		partition, key := keyless, record.Key()
		if key != nil {
			partition = partitioner.Partition(config.GetPartitioner(), key, config.GetPartitions())
		}
		i, ok := partOf[partition]
		if !ok {
			i, partOf[partition] = len(parts), len(parts)
			parts, builders = append(parts, part{partition: partition}), append(builders, batch.Builder{})
		}
		if key != nil {
			parts[i].partitionedBy = config.GetPartitions()
		}
		builders[i].AddEncoded(record)
		parts[i].indexes = append(parts[i].indexes, index)
		index++
	}
	if len(parts) == 1 {
		return []part{{partition: parts[0].partition, frame: frame, partitionedBy: parts[0].partitionedBy}}, nil
	}
	for i := range parts {
		parts[i].frame = builders[i].Frame(batch.Header{Compression: h.Compression})
	}
	return parts, nil
}

// checkCount fails if the sender partitioned its keys by a different partition count than the topic has.
func checkCount(topic *arusv1.Topic, send *arusv1.Send) error {
	if used, count := send.GetPartitionCount(), topic.GetConfig().GetPartitions(); used != 0 && used != count {
		return errs.StalePartitionCount.New(
			"the records were placed over %d partitions, but topic %q has %d; place them again", used, topic.GetName(), count)
	}
	return nil
}

// checkRouted fails if some records of a batch match no binding.
func checkRouted(topic *arusv1.Topic, unroutable []int32) error {
	if len(unroutable) == 0 {
		return nil
	}
	return errs.Unroutable.New("record %d of the batch is mandatory, and matches no group's binding to topic %q; "+
		"`arus group list` shows the bindings", unroutable[0], topic.GetName())
}

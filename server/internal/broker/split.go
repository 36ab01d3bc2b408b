package broker

import (
	"hash/maphash"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/partitioner"
)

// A part is the records of one Send that go to one partition.
type part struct {
	partition     int32
	frame         batch.Frame
	times         batch.Times
	indexes       []int32 // of its records in the Send's batch; nil if the part is the whole batch
	partitionedBy int32   // the partition count that chose its partition; 0 if any count would do
	// brokerChoseCount means that the sender gave neither a partition nor a count.
	brokerChoseCount bool
	// These are from its Send.
	converted, knownProducerOnly bool
	transaction                  *arusv1.Transaction
	kafkaProducer                *KafkaProducer
}

// split divides a checked batch by partition.
func (b *Broker) split(topic *arusv1.Topic, send Send, frame batch.Frame, times batch.Times) ([]part, error) {
	config, h := topic.GetConfig(), frame.Header()
	switch {
	case send.Partition != nil:
		whole := part{partition: *send.Partition, frame: frame, times: times, partitionedBy: send.PartitionCount}
		return []part{whole}, cluster.CheckPartition(topic, *send.Partition)
	case h.ProducerID != 0:
		return nil, errs.InvalidRequest.New("a numbered batch must name its partition, since sequences are per partition")
	case config.GetPartitions() == 1:
		return []part{{frame: frame, times: times, partitionedBy: 1}}, nil
	}
	plain, err := frame.Plain()
	if err != nil {
		return nil, err
	}
	turn := b.roundRobin[maphash.String(b.seed, topic.GetId())%uint64(len(b.roundRobin))].Add(1)
	keyless := int32(turn % uint32(config.GetPartitions()))

	var parts []part
	var builders []batch.Builder
	partOf, index := map[int32]int{}, int32(0)
	var fields batch.View
	for record := range batch.Records(plain) {
		fields.Parse(record, nil)
		partition, key := keyless, fields.Key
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
		parts[i].times.Add(fields.ProducerTime, fields.HasProducerTime)
		parts[i].indexes = append(parts[i].indexes, index)
		index++
	}
	if len(parts) == 1 {
		return []part{{partition: parts[0].partition, frame: frame, times: times, partitionedBy: parts[0].partitionedBy}}, nil
	}
	for i := range parts {
		parts[i].frame = builders[i].Frame(batch.Header{Compression: h.Compression, HasTTL: h.HasTTL})
	}
	return parts, nil
}

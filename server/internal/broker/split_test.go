package broker

import (
	"errors"
	"fmt"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/partitioner"
)

var fourPartitions = &arusv1.Topic{Name: "t", Id: "id", Config: &arusv1.TopicConfig{Partitions: new(int32(4))}}

func TestSplitKeepsEachKeyInOrderInItsPartition(t *testing.T) {
	var records []batch.Record
	for i := range 100 {
		records = append(records, batch.Record{Key: fmt.Append(nil, i%10), Value: fmt.Append(nil, i), ProducerTime: int64(i), HasProducerTime: i > 0})
	}
	parts, err := New(Options{}).split(fourPartitions, Send{}, batch.New(batch.Header{}, records...), batch.Times{})
	if err != nil {
		t.Fatal(err)
	}
	total := 0
	for _, p := range parts {
		i := 0
		for record := range batch.Records(p.frame.Payload()) {
			sent := records[p.indexes[i]]
			want := partitioner.Partition(arusv1.Partitioner_PARTITIONER_MURMUR2, sent.Key, 4)
			if string(record.Decode().Value) != string(sent.Value) || p.partition != want || i > 0 && p.indexes[i] <= p.indexes[i-1] {
				t.Fatalf("record %d is number %d of partition %d; want it in order in partition %d", p.indexes[i], i, p.partition, want)
			}
			i++
		}
		if p.partitionedBy != 4 {
			t.Errorf("partition %d was chosen by a count of %d, want 4", p.partition, p.partitionedBy)
		}
		if want, err := p.frame.Times(); err != nil || p.times != want {
			t.Errorf("partition %d is given the times %+v, but its records have %+v, %v", p.partition, p.times, want, err)
		}
		total += i
	}
	if total != len(records) {
		t.Errorf("the parts have %d records, want %d", total, len(records))
	}
}

func TestKeylessBatchesStayWholeAndTakeTurns(t *testing.T) {
	b, used := New(Options{}), map[int32]bool{}
	for range 4 {
		parts, err := b.split(fourPartitions, Send{}, batch.New(batch.Header{}, batch.Record{}, batch.Record{}), batch.Times{})
		if err != nil || len(parts) != 1 || parts[0].indexes != nil {
			t.Fatalf("got %v and %v, want the whole batch", parts, err)
		}
		used[parts[0].partition] = true
	}
	if len(used) != 4 {
		t.Errorf("four batches went to the partitions %v, want all four", used)
	}
}

func TestSplitRefusesWhatHasNoPartition(t *testing.T) {
	b, numbered := New(Options{}), batch.New(batch.Header{ProducerID: 7}, batch.Record{})
	if _, err := b.split(fourPartitions, Send{}, numbered, batch.Times{}); !errors.Is(err, errs.InvalidRequest) {
		t.Errorf("a numbered batch with no partition: got %v", err)
	}
	if _, err := b.split(fourPartitions, Send{Partition: new(int32(4))}, numbered, batch.Times{}); !errors.Is(err, errs.PartitionNotFound) {
		t.Errorf("a partition past the last: got %v", err)
	}
}

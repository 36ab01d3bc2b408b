package chaos

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"path/filepath"
	"strings"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/tests/chaos/history"
)

// drain lets the groups finish, and writes down all that the brokers then have.
func (r *run) drain() {
	r.awaitHealthy()
	r.awaitGroups("the groups have finished", func(p *arusv1.GroupPartitionStatus) bool { return p.GetCommittedOffset() == p.GetEndOffset() })
	r.filtered.drain()
	if r.ctx.Err() != nil {
		return
	}
	for _, b := range r.brokers {
		b.noteSetAside()
	}
	for _, a := range r.actors {
		a.stop()
	}
	client, err := arus.NewClient(arus.Config{Servers: []string{r.anyBroker().front.Addr()}})
	need(r.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()

	r.readBack(ctx, client, history.Log)
	r.compareReplicas(history.Log)
	r.noteEnds(history.Jobs)
	for group := range history.TopicOf {
		r.readDeadLetters(ctx, client, group)
		r.compareReplicas(names.DeadLetterTopic(group))
	}
}

func (r *run) readBack(ctx context.Context, client *arus.Client, topic string) {
	reader, err := client.NewReader(ctx, arus.ReaderConfig{Topics: []string{topic}, StopAtEnd: true, OnGap: func(gap arus.Gap) { r.broke("the last reader", gap) }})
	need(r.t, err)
	defer reader.Close()
	for record, err := range reader.All(ctx) {
		need(r.t, err)
		r.Add(history.Event{
			Op: history.Kept, Who: "run", Topic: topic, Partition: record.Partition, Offset: record.Offset, Key: string(record.Key), Value: string(record.Value),
		})
	}
}

// noteEnds waits until an until-acked topic has dropped all its records.
func (r *run) noteEnds(topic string) {
	for _, p := range r.awaitPartitions(topic, "is trimmed", func(p *arusv1.PartitionStatus) error {
		return unless(p.GetStartOffset() == p.GetEndOffset(), "it is %v", p)
	}) {
		r.Add(history.Event{Op: history.Start, Who: "run", Topic: topic, Partition: p.GetPartition(), Offset: p.GetStartOffset()})
	}
}

func (r *run) readDeadLetters(ctx context.Context, client *arus.Client, group string) {
	for letter, err := range client.Admin().ListDeadLetters(ctx, group) {
		need(r.t, err)
		r.Add(history.Event{
			Op: history.DeadLetter, Who: "run", Group: group, ID: uint64(letter.GetOffset()),
			Topic: letter.GetSourceTopic(), Partition: letter.GetSourcePartition(), Offset: letter.GetSourceOffset(),
			Key: string(letter.GetRecord().GetKey()), Value: string(letter.GetRecord().GetValue()), Text: letter.GetError(),
		})
	}
}

func (r *run) awaitPartitions(topic, what string, obstacle func(*arusv1.PartitionStatus) error) (partitions []*arusv1.PartitionStatus) {
	r.await(fmt.Sprint("each partition of ", topic, " ", what), func() error {
		described, err := call(r, r.anyBroker().admin.DescribeTopic, &arusv1.DescribeTopicRequest{Name: topic})
		partitions = described.GetPartitions()
		for _, p := range partitions {
			err = errors.Join(err, unless(p.GetError() == nil, "it is %v", p), obstacle(p))
		}
		return err
	})
	return partitions
}

// compareReplicas reads each replica's own files, since a call may be forwarded. It waits
// until each is whole and reaches the end, as damage is found and mended in the background.
func (r *run) compareReplicas(topic string) {
	copies := map[int32][]history.Event{}
	r.awaitPartitions(topic, "is on the disk of each replica", func(p *arusv1.PartitionStatus) error {
		copies[p.GetPartition()] = nil
		for _, id := range p.GetReplicas() {
			b := r.brokers[id-1]
			count, sum, err := b.digest(topic, p.GetPartition())
			if err != nil || count != p.GetEndOffset() {
				return fmt.Errorf("%v has %d records (%w) of %v", b, count, err, p)
			}
			copies[p.GetPartition()] = append(copies[p.GetPartition()], history.Event{
				Op: history.Replica, Who: b.String(), Topic: topic, Partition: p.GetPartition(), Text: fmt.Sprintf("%d records with the sum %08x", count, sum),
			})
		}
		return nil
	})
	for _, events := range copies {
		for _, e := range events {
			r.Add(e)
		}
	}
}

// digest counts and sums the records in a replica's segments, with their offsets and times.
func (b *broker) digest(topic string, partition int32) (count int64, sum uint32, _ error) {
	disk, dir := b.folder()
	dir = filepath.Join(dir, fmt.Sprint(topic, "-", partition))
	files, err := disk.List(dir)
	var frames []byte
	for _, name := range files {
		if strings.HasSuffix(name, ".log") {
			segment, readErr := vfs.ReadFile(disk, filepath.Join(dir, name), math.MaxInt32)
			frames, err = append(frames, segment...), errors.Join(err, readErr)
		}
	}
	for rest := frames; err == nil && len(rest) > 0; {
		_, rest, err = batch.Next(rest)
	}
	if err != nil {
		return 0, 0, err
	}
	for item, err := range batch.Items(frames, 0) {
		if err != nil {
			return 0, 0, err
		}
		count, sum = count+1, crc32.Update(sum, crc32.IEEETable, fmt.Append(nil, item.Offset, item.AppendTime, string(item.Encoded)))
	}
	return count, sum, nil
}

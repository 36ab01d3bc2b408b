package tests

import (
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// These are the steps with which the sample folders are made, and later used.

// bootAll starts the brokers, a single one with no peers, and waits until they are healthy.
func (c *cluster) bootAll() {
	c.t.Helper()
	if len(c.nodes) > 1 {
		c.found()
		return
	}
	c.nodes[0].Start()
	c.awaitHealthy()
}

func (n *node) store(topic string, partition int32, batch *arusv1.Batch) *arusv1.Stored {
	n.t.Helper()
	return demand(n.t, n.api.Publish, &arusv1.PublishRequest{Topic: topic, Partition: &partition, Batch: batch}).GetOutcomes()[0].GetStored()
}

// fetchToEnd joins the replies to a request and those after it, since each stops at a segment's end.
func (n *node) fetchToEnd(request *arusv1.FetchRequest) *arusv1.FetchResponse {
	n.t.Helper()
	all := demand(n.t, n.api.Fetch, request)
	for all.GetNextOffset() < all.GetEndOffset() {
		request.Start = &arusv1.Position{At: &arusv1.Position_Offset{Offset: all.GetNextOffset()}}
		more := demand(n.t, n.api.Fetch, request)
		equal(n.t, "a fetch moves on", more.GetNextOffset() > all.GetNextOffset(), true)
		all.Batches, all.NextOffset = append(all.Batches, more.GetBatches()...), more.GetNextOffset()
	}
	return all
}

func (n *node) awaitStart(topic string, offset int64) {
	n.t.Helper()
	n.cluster.awaitPartitions(topic, fmt.Sprint("starts at ", offset), func(p *arusv1.PartitionStatus) bool { return p.GetStartOffset() == offset })
}

func (n *node) awaitDeadLetters(group string, count int64) {
	n.t.Helper()
	n.cluster.await("the dead letters of "+group+" are stored", func() error {
		got := demand(n.t, n.admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: group}).GetSummary().GetDeadLetters()
		return unless(got == count, "there are %d, not %d", got, count)
	})
}

// joinAsClerk joins a group as the member "clerk", whose place is kept for an hour if its stream breaks.
func (n *node) joinAsClerk(group string) stubMember {
	n.t.Helper()
	join := &arusv1.Join{Group: group, MemberId: "clerk", SessionTimeout: durationpb.New(time.Hour)}
	return n.stub().open(&arusv1.Open{Role: &arusv1.Open_Join{Join: join}})
}

// A spot is where a record is, as its delivery gives it.
type spot struct {
	topic     string
	partition int32
	offset    int64
}

func (s spot) in(d *arusv1.Delivery) bool {
	for _, b := range d.GetBatches() {
		if first := b.GetBaseOffset(); first <= s.offset && s.offset < first+int64(len(b.GetRecords())) {
			return d.GetTopic() == s.topic && d.GetPartition() == s.partition
		}
	}
	return false
}

// handle joins a group, passes a verdict on one record once that is delivered, and leaves.
func (n *node) handle(group string, record spot, v verdict) {
	n.t.Helper()
	m := n.joinAsClerk(group)
	d := next(m, (*arusv1.Event).GetDelivery)
	for !record.in(d) {
		d = next(m, (*arusv1.Event).GetDelivery)
	}
	command := v(d.GetEpoch(), record.offset)
	command.Id = 1
	check(n.t, m.stream.Send(&arusv1.ConsumeRequest{Commands: []*arusv1.Command{command}}))
	if refusal := next(m, (*arusv1.Event).GetReply).GetError(); refusal != nil {
		n.t.Fatalf("%v in group %s: %v", command, group, refusal)
	}
	m.depart()
}

func (m stubMember) depart() {
	m.t.Helper()
	check(m.t, m.stream.CloseSend())
	equal(m.t, "the end of the stream", m.end(), io.EOF)
}

// A verdict is what a member says of a record.
type verdict func(epoch uint64, offset int64) *arusv1.Command

func committing(epoch uint64, offset int64) *arusv1.Command { return commitOf(epoch, offset+1)[0] }

func acking(epoch uint64, offset int64) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Ack{Ack: &arusv1.Offsets{Epoch: epoch, Offsets: []int64{offset}}}}
}

func failing(why string) verdict {
	return func(epoch uint64, offset int64) *arusv1.Command {
		return &arusv1.Command{Kind: &arusv1.Command_Fail{Fail: &arusv1.Fail{Epoch: epoch, Offset: offset, Error: why}}}
	}
}

func rejecting(why string) verdict {
	return func(epoch uint64, offset int64) *arusv1.Command {
		command := failing(why)(epoch, offset)
		command.GetFail().Reject = true
		return command
	}
}

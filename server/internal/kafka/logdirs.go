package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// describeLogDirs lists the replicas in this broker's one data folder. The request does not say which broker it is for.
func (c *conn) describeLogDirs(ctx context.Context, req *kmsg.DescribeLogDirsRequest, res *kmsg.DescribeLogDirsResponse) error {
	usage, err := c.server.Broker.DiskUsage(ctx)
	if err != nil { // Before version 3 there is no code, and a client takes an empty list to mean that it has no access.
		res.ErrorCode = c.code(transientAs(kerr.RequestTimedOut), clusterRefusal(err))
		return nil
	}
	const replicaCost = 128
	if err := c.reserveFor(ctx, len(usage.Replicas), replicaCost); err != nil {
		return err
	}
	asked := map[string][]int32{}
	for _, t := range req.Topics {
		asked[t.Topic] = append(asked[t.Topic], t.Partitions...)
	}
	for _, partitions := range asked {
		slices.Sort(partitions)
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir, dir.UsableBytes = usage.Dir, usage.FreeBytes
	for _, r := range usage.Replicas {
		if _, wanted := slices.BinarySearch(asked[r.Topic], r.Partition); !wanted && req.Topics != nil {
			continue
		}
		if len(dir.Topics) == 0 || dir.Topics[len(dir.Topics)-1].Topic != r.Topic {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: r.Topic})
		}
		t := &dir.Topics[len(dir.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: r.Partition, Size: r.Bytes})
	}
	res.Dirs = append(res.Dirs, dir)
	return nil
}

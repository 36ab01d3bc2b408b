package cluster

import (
	"path/filepath"

	"github.com/arusmq/arus/internal/stored"
)

// DiskUsage is what this broker has in its data folder.
type DiskUsage struct {
	Dir       string
	FreeBytes int64
	// Replicas are those that are in service, by topic name and partition.
	Replicas []ReplicaSize
}

// A ReplicaSize is the size of one replica's segments.
type ReplicaSize struct {
	Topic     string
	Partition int32
	Bytes     int64
}

// DiskUsage measures this broker's replicas of partitions. It makes no network call.
func (n *Node) DiskUsage() (usage DiskUsage, err error) {
	usage.Dir, err = filepath.Abs(n.options.Dir)
	if err != nil {
		return usage, err
	}
	for _, topic := range n.Catalog.Topics() {
		for _, r := range n.replicas.Survey(topic.GetId()) {
			if _, partition := stored.SplitLog(r.GetLog()); r.GetError() == nil {
				usage.Replicas = append(usage.Replicas, ReplicaSize{Topic: topic.GetName(), Partition: partition, Bytes: r.GetBytes()})
			}
		}
	}
	usage.FreeBytes, _, err = n.Space()
	return usage, err
}

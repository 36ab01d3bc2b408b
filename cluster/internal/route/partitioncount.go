package route

import (
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// checkPartitionCount fails if a batch's keys were partitioned over fewer partitions than its topic has. The leader
// checks this, because the broker that received the batch may not have known of the new partitions.
func (r *Router) checkPartitionCount(log string, partitionedBy int32) error {
	if partitionedBy == 0 {
		return nil
	}
	topicID, _ := stored.SplitLog(log)
	topic := r.Catalog.ByID(topicID)
	count := topic.GetConfig().GetPartitions()
	if count <= partitionedBy {
		return nil
	}
	return errs.StalePartitionCount.New("the records were placed over %d partitions, but topic %q has %d; place them again",
		partitionedBy, topic.GetName(), count)
}

package topicconfig

import (
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// CheckGrowth fails if a change adds partitions and leaves the topic compacted. A setting that change lacks stays as it is in old.
func CheckGrowth(old, change *arusv1.TopicConfig) error {
	compacted := change.GetCompact() || change.Compact == nil && old.GetCompact()
	if !compacted || change.GetPartitions() <= old.GetPartitions() {
		return nil
	}
	return errs.InvalidRequest.New("a compacted topic cannot gain partitions: a key that moved would keep its old value in its old partition, " +
		"and come back after it was deleted; create a compacted topic with more partitions, and copy the records to it")
}

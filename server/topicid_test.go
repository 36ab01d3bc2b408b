package server_test

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func TestAChangeThatNamesAnIDLeavesATopicThatWasCreatedAgain(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 2, Config{})
	for _, b := range brokers { // One is the controller, and the other passes the call on.
		update := func(id string) error {
			return second(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", TopicId: id, Config: &arusv1.TopicConfig{Partitions: new(int32(2))}}))
		}
		remove := func(id string) error {
			return second(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "t", TopicId: id}))
		}
		partitions := func() int {
			return len(must(b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: "t"}))(t).GetPartitions())
		}
		old := b.topic("t", 1).GetId()
		b.deleteTopic("t")
		current := b.topic("t", 1).GetId()

		refused(t, update(old), errs.TopicNotFound)
		refused(t, remove(old), errs.TopicNotFound)
		equal(t, "partitions after the refusals", partitions(), 1)

		must(0, update(current))(t)
		equal(t, "partitions after the update", partitions(), 2)
		must(0, remove(current))(t)
		refused(t, remove(""), errs.TopicNotFound)
	}
}

package server_test

import (
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func prioritized(topic string, priority int32) *arusv1.Binding {
	return &arusv1.Binding{Topic: topic, Priority: &priority}
}

func TestAPriorityOutlastsItsCoordinatorAndItsTopic(t *testing.T) {
	t.Parallel()
	coordinator, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0]
	b.topic("bulk", 3)
	b.topic("urgent", 1)
	b.bound("q", queueMode, whole("bulk"), prioritized("urgent", 7))
	coordinator.awaitMetrics(map[string]float64{"arus_queue_priority q urgent": 7})
	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "urgent"}))(t)
	b.topic("urgent", 1)
	for partition := range int32(3) {
		b.put("bulk", partition, slices.Repeat([]string{"b"}, 100)...)
	}
	// Each scan finds only two of these, which is fewer than the worker takes at once.
	for range 9 {
		b.put("urgent", 0, "u "+strings.Repeat("x", 600<<10))
	}
	b.awaitLag("q", 309)
	coordinator.stop()
	b.eventually("there is a coordinator again, and each partition can be read", func() bool {
		reply, err := b.DescribeGroup(b.ctx, &arusv1.DescribeGroupRequest{Name: "q"})
		return err == nil && reply.GetSummary().GetLag() == 309
	})
	equal(t, "the first records", namesOf(b.joined(worker("x", 8)).receive(8)), slices.Repeat([]string{"u"}, 8))
}

func TestATopicHasOnePriorityInAGroup(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	request := &arusv1.UpdateGroupRequest{Name: "q", Bind: []*arusv1.Binding{prioritized("t", 1), prioritized("t", 2)}}
	refused(t, second(b.UpdateGroup(b.ctx, request)), errs.InvalidRequest)
	b.bind("q", whole("t"), prioritized("t", 2))
	b.joined(worker("x", 1, "t"))
	equal(t, "the priority after a join", b.group("q").GetSummary().GetGroup().GetBindings()[0].GetPriority(), 2)
}

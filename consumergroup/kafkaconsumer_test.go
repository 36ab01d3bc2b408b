package consumergroup

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
)

func TestAPartitionMovesOnlyOnceItIsReleased(t *testing.T) {
	w := newKafkaWorld(t)
	w.hears(beat("a/1", 0), "epoch 1 [0 1 2 3]")
	w.storesNothing(beat("a/1", 1, 0, 1, 2, 3))
	w.hears(beat("b", 0), "epoch 2 []")
	w.hears(beat("a/1", 1, 0, 1, 2, 3), "epoch 1 [0 1]")
	w.failOver()
	w.hears(beat("b", 2), "epoch 3 []")
	w.expect(kafkaCommit("a/1", 1, 3, 10))
	w.hears(beat("a/1", 1, 0, 1), "epoch 3 [0 1]")
	w.hears(beat("a/1", 1, 0, 1), "epoch 3 [0 1]") // The response was lost.
	w.hears(beat("a/1", 1, 0, 1, 2), "FENCED_MEMBER_EPOCH")
	w.hears(beat("b", 3), "epoch 3 [2 3]")

	w.expect(kafkaCommit("a/1", 1, 0, 10))
	w.expect(kafkaCommit("a/1", 1, 3, 11), "STALE_MEMBER_EPOCH")
	w.expect(kafkaCommit("b", 2, 3, 11), "STALE_MEMBER_EPOCH")
	w.expect(kafkaCommit("c", 3, 3, 11), "UNKNOWN_MEMBER_ID")

	w.failOver()
	w.storesNothing(beat("b", 3, 2, 3))
	w.hears(beat("a/1", -1), "epoch -1")
	w.hears(beat("b", 3, 2, 3), "epoch 4 [0 1 2 3]")
	w.hears(beat("a/1", 3), "UNKNOWN_MEMBER_ID")
}

func TestAConsumerIsRemovedAtEachDeadline(t *testing.T) {
	w := newKafkaWorld(t)
	w.hears(beat("a", 0), "epoch 1 [0 1 2 3]")
	w.hears(beat("b", 0), "epoch 2 []")
	w.hears(beat("a", 1, 0, 1, 2, 3), "epoch 1 [0 1]")
	w.wait(29 * time.Second)
	w.hears(beat("a", 1, 0, 1, 2, 3), "epoch 1 [0 1]")
	w.wait(time.Second)
	w.hears(beat("a", 1, 0, 1), "UNKNOWN_MEMBER_ID")
	w.hears(beat("b", 2), "epoch 3 [0 1 2 3]")
	w.wait(45 * time.Second)
	w.hears(beat("b", 3), "UNKNOWN_MEMBER_ID")
}

func TestAStaticConsumerKeepsItsPartitionsWhileAway(t *testing.T) {
	w := newKafkaWorld(t)
	w.hears(asInstance("i", beat("a", 0)), "epoch 1 [0 1 2 3]")
	w.hears(asInstance("i", beat("a2", 0)), "UNRELEASED_INSTANCE_ID")
	w.hears(asInstance("i", beat("a", -2)), "epoch -2")
	w.hears(beat("b", 0), "epoch 2 [2 3]")
	w.failOver()
	w.hears(asInstance("i", beat("a2", 0)), "epoch 3 [0 1]")
	w.hears(asInstance("i", beat("a", 1)), "FENCED_INSTANCE_ID")
	w.hears(beat("b", 2, 2, 3), "epoch 3 [2 3]")
}

func TestTheRangeAssignorKeepsTopicsTogether(t *testing.T) {
	w := newKafkaWorld(t)
	ranged := func(c KafkaConsumerHeartbeat, assignor string) KafkaConsumerHeartbeat {
		c.Request.ServerAssignor, c.Use = &assignor, use("t", "u")
		return c
	}
	w.hears(ranged(beat("a", 0), "other"), "UNSUPPORTED_ASSIGNOR")
	w.hears(ranged(beat("c", 0), "range"), "epoch 1 [0 1 2 3] [0 1 2 3]")
	w.hears(ranged(beat("a", 0), "range"), "epoch 2 []")
	w.hears(ranged(beat("b", 0), "range"), "epoch 3 []")
	w.hears(ranged(beat("c", 1), "range"), "epoch 3 [3] [3]")
	w.hears(ranged(beat("a", 2), "range"), "epoch 3 [0 1] [0 1]")
	w.hears(ranged(beat("b", 3), "range"), "epoch 3 [2] [2]")
}

func TestAConsumerGroupFollowsItsTopic(t *testing.T) {
	w := newKafkaWorld(t)
	w.hears(beat("a", 0), "epoch 1 [0 1 2 3]")
	w.expect(FollowTopics{Lookup: func(string) (int32, bool) { return 5, false }})
	w.hears(beat("a", 1, 0, 1, 2, 3), "epoch 2 [0 1 2 3 4]")
	w.expect(FollowTopics{Lookup: func(string) (int32, bool) { return 0, true }})
	gone := beat("a", 2, 0, 1, 2, 3, 4)
	gone.Use = use()
	w.hears(gone, "epoch 2 []")
}

// A modelConsumer acts as a client does. It releases a partition only some time after it is told to.
type modelConsumer struct {
	epoch         int32
	owned, wanted []int32
	highest       int32
}

func (c *modelConsumer) send(w *kafkaWorld, id string, loseResponse bool) {
	heartbeat := beat(id, c.epoch, c.owned...)
	_, err := w.step(heartbeat)
	switch res := heartbeat.Response; {
	case err != nil:
		c.epoch, c.owned, c.wanted = 0, nil, nil
	case loseResponse:
	case res.MemberEpoch < c.highest || c.epoch == 0 && res.MemberEpoch == c.highest:
		w.t.Fatalf("%s got epoch %d after %d", id, res.MemberEpoch, c.highest)
	default:
		c.epoch, c.highest = res.MemberEpoch, res.MemberEpoch
		if res.Assignment != nil {
			c.wanted = nil
			for _, t := range res.Assignment.Topics {
				c.wanted = t.Partitions
			}
		}
		c.owned = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.owned, c.wanted))))
	}
}

func TestNoTwoConsumersEverOwnAPartition(t *testing.T) {
	w := newKafkaWorld(t)
	random := rand.New(rand.NewPCG(1, 2))
	consumers := make([]modelConsumer, 5)
	for step := range 4000 {
		i := random.IntN(len(consumers))
		c, id := &consumers[i], fmt.Sprint("m", i)
		switch roll := random.IntN(100); {
		case roll < 2:
			w.failOver()
		case roll < 8:
			c.epoch, c.owned, c.wanted = 0, nil, nil
			_, _ = w.step(beat(id, -1))
		case roll < 35:
			c.owned = c.wanted
		default:
			c.send(w, id, roll < 45)
		}
		var owned []int32
		for _, c := range consumers {
			owned = append(owned, c.owned...)
		}
		if len(slices.Compact(slices.Sorted(slices.Values(owned)))) < len(owned) {
			t.Fatalf("step %d: %+v", step, consumers)
		}
	}
	for range 6 {
		for i := range consumers {
			consumers[i].send(w, fmt.Sprint("m", i), false)
			consumers[i].owned = consumers[i].wanted
		}
	}
	w.same(w.m.ListForKafka()[0].GroupState, kafkagroup.StateStable)
}

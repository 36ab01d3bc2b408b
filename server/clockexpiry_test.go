package server_test

import (
	"sync/atomic"
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/raftlog"
)

const aMonth = 30 * 24 * time.Hour

// awaitExpiryEverywhere returns once every broker has applied retention by age to a record that is stored now.
func (b *broker) awaitExpiryEverywhere(brokers int32) {
	b.t.Helper()
	b.topicWith("witness", &arusv1.TopicConfig{Partitions: &brokers, Retention: aSecond})
	for i := range brokers {
		b.put("witness", i, "seen")
	}
	for i := range int(brokers) {
		b.eventually("the witness has expired", func() bool { return b.partition("witness", i).GetStartOffset() == 1 })
	}
}

func TestALoneBrokersClockThatJumpsAheadExpiresNothingEarly(t *testing.T) {
	t.Parallel()
	b, jump := startJumpy(t, 0)
	b.topic("t", 1)
	b.put("t", 0, "kept for a week")
	jump(aMonth)
	b.awaitExpiryEverywhere(1)
	equal(t, "the records", must(b.values("t", 0))(t), []string{"kept for a week"})
}

func TestALeaderWhoseClockIsAheadExpiresNothingEarly(t *testing.T) {
	t.Parallel()
	var skew atomic.Int64
	config := Config{Peers: testbroker.ReservePeers(t, 3)}
	var brokers []*broker
	for config.NodeID = 1; config.NodeID <= 3; config.NodeID++ {
		var clock func() time.Time
		if config.NodeID == 3 {
			clock = func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
		}
		brokers = append(brokers, must(startOnWithClock(t, simdisk.New(config.NodeID), clock, config))(t))
	}
	for _, b := range brokers {
		b.awaitReady()
	}
	b := brokers[0]
	b.topic("t", 3)
	for i := range int32(3) {
		b.put("t", i, "before")
	}

	// After a restart, only its peers can tell that its clock is wrong.
	brokers[2].stop()
	skew.Store(int64(aMonth))
	brokers[2].restartOn(brokers[2].disk).awaitReady()
	led := 0
	b.eventually("it leads a partition", func() bool {
		led = (led + 1) % 3
		return b.partition("t", led).GetLeader() == 3
	})
	b.awaitExpiryEverywhere(3)
	b.put("t", int32(led), "after")
	// A follower returns what it has applied so far, so the second record may take another fetch.
	var batches []*arusv1.Batch
	request := &arusv1.FetchRequest{Topic: "t", Partition: int32(led)}
	b.eventually("the fetches reach the end", func() bool {
		reply := must(b.Fetch(b.ctx, request))(t)
		batches = append(batches, reply.GetBatches()...)
		request.Start = at(reply.GetNextOffset())
		return reply.GetNextOffset() >= 2
	})
	equal(t, "the records", valuesOf(batches), []string{"before", "after"})
	for _, batch := range batches {
		if stamp := time.UnixMilli(batch.GetAppendTimeMs()); time.Until(stamp) > time.Hour {
			t.Errorf("a record was stamped %v", stamp)
		}
	}
}

func TestALeaderWhoseClockIsBehindShortensNoTombstonesRetention(t *testing.T) {
	t.Parallel()
	const behind = 9 * time.Second // A clock that is further off is ignored.
	config := Config{Peers: testbroker.ReservePeers(t, 3)}
	var brokers []*broker
	for config.NodeID = 1; config.NodeID <= 3; config.NodeID++ {
		var clock func() time.Time
		if config.NodeID == 3 {
			clock = func() time.Time { return time.Now().Add(-behind) }
		}
		brokers = append(brokers, must(startOnWithClock(t, simdisk.New(config.NodeID), clock, config))(t))
	}
	for _, b := range brokers {
		b.awaitReady()
	}
	b, began := brokers[2], time.Now()
	settings := compacted(time.Hour)
	settings.Partitions = new(int32(3))
	topic := b.topicWith("t", settings)
	var led int32
	b.eventually("the broker that is behind leads a partition", func() bool {
		led = (led + 1) % 3
		return b.partition("t", int(led)).GetLeader() == 3
	})

	must(b.publish("t", led, changes("a")))(t)
	b.compact()

	// Any later leader counts the retention from the time that is stored. Each trim writes that to the checkpoint.
	checkpoint := new(stored.Checkpoint)
	b.eventually("the tombstones' retention had begun", func() bool {
		must(b.publish("t", led, changes("a")))(t)
		b.trimTopic(&arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_LATEST}}, false)
		must(stored.Get(b.server.Node().State(), raftlog.Key(partitions.ID{TopicID: topic.GetId(), Partition: led}, "applied"), checkpoint))(t)
		return checkpoint.GetCompactionWanted().GetEverywhereBelow() > 0
	})
	if early := began.Sub(time.UnixMilli(checkpoint.GetCompactionWanted().GetEverywhereTimeMs())); early > time.Second {
		t.Errorf("the retention counts from %v before the first tombstone was stored", early)
	}
}

package server_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
)

// byRole returns the leader of a topic's first partition, and the other brokers.
func byRole(brokers []*broker, topic string) (leader *broker, others []*broker) {
	at := int(brokers[0].partition(topic, 0).GetLeader() - 1)
	return brokers[at], slices.Delete(slices.Clone(brokers), at, at+1)
}

func (b *broker) fullBrokers() (n int) {
	for _, status := range b.cluster().GetBrokers() {
		if status.GetDiskFull() {
			n++
		}
	}
	return n
}

func TestADamagedLeaderGivesWayToOneThatAFollowerCanCopy(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topicWith("t", &arusv1.TopicConfig{SegmentBytes: new(int64(4096))})
	leader, others := byRole(brokers, "t")
	var want []string
	for i := range 20 {
		want = append(want, fmt.Sprint(i, strings.Repeat(".", 1000)))
		leader.put("t", 0, want[i])
	}
	const segment = "data/t-0/00000000000000000000.log"
	must(0, leader.disk.SetReadOnly(segment, false))(t)
	file := must(leader.disk.Open(segment, vfs.ReadWrite))(t)
	must(file.WriteAt([]byte("!"), 700))(t)
	must(0, file.Close())(t)

	others[0].crash()
	emptied := others[0].restartOn(simdisk.New(9))
	emptied.awaitReady()
	emptied.eventually("both are rebuilt", func() bool {
		text, _ := vfs.ReadFile(leader.disk, segment, 1<<20) // It is missing for a moment.
		c := emptied.cluster()
		return len(text) > 700 && text[700] == '.' && c.GetSettled() && c.GetUnderReplicated() == 0
	})
	others[1].stop()
	equal(t, "the records", must(emptied.values("t", 0))(t), want)
}

func TestOneBrokerDownAndOneFullRefusesRecordsAtOnce(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{DiskReserveBytes: 1 << 20})
	brokers[0].topic("t", 1)
	leader, others := byRole(brokers, "t")
	others[0].stop()
	others[1].disk.SetFree(300 << 10)
	leader.eventually("it is full", func() bool { return leader.fullBrokers() == 1 })
	refused(t, second(leader.publish("t", 0, batchOf("a"))), errs.DiskFull)
}

func TestAFullLeaderHandsOver(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{DiskReserveBytes: 1 << 20})
	brokers[0].topic("t", 1)
	leader, _ := byRole(brokers, "t")
	leader.disk.SetFree(900 << 10)
	leader.eventually("records are taken again", func() bool { return second(leader.publish("t", 0, batchOf("a"))) == nil })
}

func TestABrokerThatMissedALongerRetentionDeletesNothing(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	config := &arusv1.TopicConfig{Replicas: new(int32(1)), SegmentBytes: new(int64(4096)), RetentionBytes: new(int64(4096))}
	topic := brokers[0].topicWith("t", config)
	holder, others := byRole(brokers, "t")
	for _, b := range others { // Its catalog may be out of date, so it must not trim.
		b.stop()
	}
	holder.eventually("it has no controller", func() bool { return holder.cluster().GetController() == 0 })
	holder.eventually("it no longer leads the catalog", func() bool { _, leads := holder.server.Node().Catalog.Term(); return !leads })
	// With no controller it refuses clients, so the test goes to the partition itself.
	log := must(holder.server.Node().Partition(holder.ctx, topic.GetId(), 0))(t)
	for range 10 {
		equal(t, "the error of appending", appendOne(log, writeOf(0, strings.Repeat(".", 3000))).err, nil)
	}
	holder.stop()

	for i, b := range others {
		others[i] = b.restartOn(b.disk)
	}
	others[0].eventually("retention is lifted", func() bool {
		return second(others[0].UpdateTopic(others[0].ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{RetentionBytes: new(int64)}})) == nil
	})
	for _, b := range others {
		b.stop()
	}
	holder = holder.restartOn(holder.disk)
	// This waits for a controller for several of the broker's rounds of retention.
	refused(t, second(holder.CreateTopic(holder.ctx, &arusv1.CreateTopicRequest{Name: "other"})), errs.Unavailable)
	log = must(holder.server.Node().Partition(holder.ctx, topic.GetId(), 0))(t)
	equal(t, "the offsets kept", must(log.Bounds(holder.ctx))(t), cluster.Bounds{Start: 0, End: 10})
}

func TestAPartitionThatIsDownStallsAlone(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(2)), Replicas: new(int32(1))})
	holder, others := byRole(brokers, "t")
	s := others[0].open(reading(&arusv1.Source{Topic: "t"}))
	s.assigned()
	holder.stop()
	stall := errs.FromProto(next(s, (*arusv1.Event).GetStalled).GetError())
	if refused(t, stall, errs.Unavailable); !strings.Contains(stall.Error(), fmt.Sprint("cannot reach broker ", holder.server.Config.NodeID)) {
		t.Fatal(stall)
	}
	others[1].put("t", 1, "flows")
	equal(t, "the other partition", s.take(1), []string{"flows"})

	holder.restartOn(holder.disk).awaitReady()
	others[1].eventually("it takes a record", func() bool { return second(others[1].publish("t", 0, numbered(1, 0, "back"))) == nil })
	equal(t, "the first partition", s.take(1), []string{"back"})
}

func TestABrokerThatIsCutOffSendsItsReadersAway(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	s := brokers[0].open(reading(&arusv1.Source{Topic: "t"}))
	s.assigned()
	brokers[1].crash()
	brokers[2].crash()
	refused(t, s.ending(), errs.Unavailable)
}

func TestFullFollowersRefuseRecordsAndResumeUnaided(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{DiskReserveBytes: 1 << 20, InSyncWindow: time.Second})
	brokers[0].topic("t", 1)
	leader, followers := byRole(brokers, "t")
	leader.put("t", 0, "a")
	onDisk := func(b *broker) int64 { return leader.cluster().GetBrokers()[b.server.Config.NodeID-1].GetBytes() }
	leader.eventually("all have the first record", func() bool { return onDisk(followers[0]) == onDisk(leader) })

	followers[0].disk.SetFree(300 << 10)
	leader.eventually("one is full", func() bool { return leader.fullBrokers() == 1 })
	leader.put("t", 0, "b")
	if onDisk(followers[0]) >= onDisk(leader) {
		t.Fatal("a follower took a record into its reserve")
	}
	inSync := func() bool {
		return slices.Contains(leader.partition("t", 0).GetInSync(), followers[0].server.Config.NodeID)
	}
	leader.eventually("it is out of sync, though up", func() bool { return !inSync() })

	followers[1].disk.SetFree(300 << 10)
	leader.eventually("two are full", func() bool { return leader.fullBrokers() == 2 })
	refused(t, second(followers[0].publish("t", 0, batchOf("refused"))), errs.DiskFull)

	for _, b := range followers {
		b.disk.SetFree(1 << 30)
	}
	leader.eventually("none is full", func() bool { return leader.fullBrokers() == 0 })
	followers[1].put("t", 0, "c")
	leader.eventually("the follower has caught up", func() bool { return onDisk(followers[0]) == onDisk(leader) && inSync() })
	equal(t, "the records", must(followers[0].values("t", 0))(t), []string{"a", "b", "c"})
}

func TestAFailedFsyncOnTheLeaderMovesTheLeadership(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	sick, others := byRole(brokers, "t")
	other := others[0]
	other.put("t", 0, "a")

	sick.server.ShutdownErr = errors.New("input/output error")
	sick.disk.FailSyncs(sick.server.ShutdownErr)
	other.eventually("the batch is stored, through the broker whose disk has failed", func() bool {
		return second(sick.publish("t", 0, numbered(1, 0, "b"))) == nil
	})
	equal(t, "the records", must(sick.values("t", 0))(t), []string{"a", "b"})
	other.eventually("the failed replica is out of sync", func() bool {
		p := other.partition("t", 0)
		return len(p.GetInSync()) == 2 && !slices.Contains(p.GetInSync(), sick.server.Config.NodeID)
	})
}

func TestAfterARecoveryAGroupSkipsNothingAndStillDeadLetters(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	survivor := brokers[0]
	survivor.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(3)), Replicas: new(int32(1))})
	lost := int32(slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return survivor.partition("t", i).GetLeader() != 1 }))
	survivor.put("t", lost, "old 0", "old 1")
	s := survivor.join(member("g", "m", "t"))
	s.must(reject(s.delivery().GetEpoch(), 1))
	survivor.eventually("it is dead-lettered", func() bool { return survivor.group("g").GetSummary().GetDeadLetters() == 1 })
	survivor.eventually("the survivor has the group's state", func() bool {
		n := 0
		must(0, stored.Scan(survivor.server.Node().State(), stored.Key("group", "g", "intent"), func([]string, []byte) error { n++; return nil }))(t)
		return n == 0
	})

	brokers[1].crash()
	brokers[2].crash()
	survivor.eventually("they are missed", survivor.server.Node().CutOff)
	refused(t, second(survivor.RecoverCluster(survivor.ctx, &arusv1.RecoverClusterRequest{Lost: []uint64{2}})), errs.InvalidRequest)
	done := must(survivor.RecoverCluster(survivor.ctx, &arusv1.RecoverClusterRequest{Lost: []uint64{2, 3}}))(t)
	equal(t, "controller, restored and emptied", fmt.Sprint(done.GetController(), done.GetRestored(), done.GetEmptied()), "true 1 2")

	survivor.put("t", lost, "new 0", "new 1", "new 2")
	s = survivor.join(member("g", "m", "t"))
	d := s.delivery()
	equal(t, "delivered", valuesOf(d.GetBatches()), []string{"new 0", "new 1", "new 2"})
	s.must(reject(d.GetEpoch(), 2))
	survivor.eventually("the next is dead-lettered too", func() bool {
		letters := survivor.deadLetters("g")
		return len(letters) > 0 && string(letters[len(letters)-1].GetRecord().GetValue()) == "new 2"
	})
}

func TestAChangeOfLeaderDoesNotStallAnIdleReaderOnABrokerWithNoReplica(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 4, Config{})
	brokers[0].topic("t", 1)
	leader, others := byRole(brokers, "t")
	replicas := leader.partition("t", 0).GetReplicas()
	entry := others[slices.IndexFunc(others, func(b *broker) bool { return !slices.Contains(replicas, b.server.Config.NodeID) })]
	s := entry.open(reading(&arusv1.Source{Topic: "t"}))
	for range 3 { // By now its poll is older than a call waits for a leader.
		next(s, (*arusv1.Event).GetHeartbeat)
	}
	leader.crash()
	// A batch that is forwarded before then has an unknown outcome, which is correct.
	entry.eventually("the leader is missed", func() bool { return !entry.server.Node().Network.Live(leader.server.Config.NodeID) })
	entry.put("t", 0, "a")
	equal(t, "delivered", s.take(1), []string{"a"})
	if i := slices.IndexFunc(s.unread, func(e *arusv1.Event) bool { return e.GetStalled() != nil }); i >= 0 {
		t.Fatal(s.unread[i])
	}
}

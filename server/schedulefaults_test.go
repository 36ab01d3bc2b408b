package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

func TestScheduledRecordsComeOnceThroughAFailover(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	leader, others := byRole(brokers, "t")
	var records []*arusv1.Record
	var want []string
	for i := range 200 {
		records = append(records, delayed(fmt.Sprint("k=", i), time.Duration(i)*5*time.Millisecond))
		want = append(want, fmt.Sprint(i))
	}
	others[0].send(append(records, delayed("k=waits", time.Hour))...)
	leader.eventually("some were appended", func() bool { return len(must(leader.values("t", 0))(t)) > 0 })
	leader.crash()
	others[0].awaitValues("t", 0, strings.Join(want, " "))
	for _, b := range others {
		b.expectScheduled("waits")
	}
}

func TestASnapshotCarriesScheduledRecords(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	leader, followers := byRole(brokers, "t")
	leader.send(delayed("ann=Xk7p2", time.Hour), delayed("k=cancelled", time.Hour), delayed("k=released", 0))
	away := followers[0]
	away.awaitValues("t", 0, "released")
	away.eventually("Pebble had the record", func() bool {
		must(0, away.server.Node().State().(*pebble.DB).Flush())(t)
		return slices.ContainsFunc(away.allFilesWith("Xk7p2"), isTable)
	})
	away.crash()
	large := strings.Repeat("v", 900<<10) // These take more than one page of a snapshot.
	for range 6 {
		leader.send(delayed("large="+large, 2*time.Hour))
	}
	leader.send(delayed("k=kept", time.Hour))
	equal(t, "cancelled", leader.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{Ids: []*arusv1.ScheduledId{{Offset: 1}}}), 1)
	leader.eventually("the key was erased", func() bool { // The rewrite makes all of that history, which only a snapshot can carry.
		return second(leader.EraseKey(leader.ctx, &arusv1.EraseKeyRequest{Name: "t", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "ann"}})) == nil
	})

	back := away.restartOn(away.disk)
	leader.eventually("the replica was in sync", func() bool { return len(leader.partition("t", 0).GetInSync()) == 3 })
	back.eventually("no file had the erased record", func() bool { return len(back.allFilesWith("Xk7p2")) == 0 })

	// Only the rebuilt replica has the next record, so only it can be elected.
	followers[1].crash()
	leader.eventually("a record was stored", func() bool { return second(leader.publish("t", 0, withProducer(changes("k=last"), 7, 0))) == nil })
	leader.crash()
	followers[1].restartOn(followers[1].disk)
	back.awaitValues("t", 0, "released last")
	back.eventually("it had the records", func() bool {
		page, _ := back.ListScheduledRecords(back.ctx, &arusv1.ListScheduledRecordsRequest{Topic: "t"})
		return page.GetTotal() == 7
	})
	listed := scheduledValues(back.scheduledRecords(&arusv1.ListScheduledRecordsRequest{Topic: "t"}))
	equal(t, "the scheduled records", strings.ReplaceAll(listed, large, "large"), "kept large large large large large large")
}

func TestALeaderWhoseClockIsWrongReleasesNothingEarly(t *testing.T) {
	t.Parallel()
	brokers, clocks := startSkewed(t)
	brokers[0].topic("t", 1)
	leader, _ := byRole(brokers, "t")
	clock := clocks[leader.server.Config.NodeID-1]
	leader.send(delayed("k=hour", time.Hour))
	// The brokers overrule a large error. A small one is not detected, and must do no harm either.
	for i, ahead := range []time.Duration{2 * time.Hour, 5 * time.Second} {
		sent := time.Now()
		const delay = 400 * time.Millisecond
		leader.send(delayed("k=x", delay))
		clock.set(ahead)
		leader.awaitValues("t", 0, strings.TrimSpace(strings.Repeat("x ", i+1)))
		if waited := time.Since(sent); waited < delay {
			t.Fatalf("with the clock %v ahead, the record came after %v", ahead, waited)
		}
	}
	leader.expectScheduled("hour")

	clock.set(-5 * time.Second)
	brokers[0].topic("behind", 3)
	sent := time.Now()
	for partition := range int32(3) {
		must(leader.publish("behind", partition, together(delayed("k=x", time.Hour))))(t)
	}
	for _, r := range leader.scheduledRecords(&arusv1.ListScheduledRecordsRequest{Topic: "behind"}) {
		if early := sent.Add(time.Hour).Sub(r.GetDueTime().AsTime()); early > 4*time.Second {
			t.Fatalf("a delay counted from a slow clock, and ends %v early", early)
		}
	}
}

func TestALoneBrokerDistrustsAJumpOfItsClock(t *testing.T) {
	t.Parallel()
	b, jump := startJumpy(t, 0)
	b.topic("t", 1)
	b.send(delayed("k=hour", time.Hour))
	jump(2 * time.Hour)
	b.eventually("the broker followed its clock", func() bool { return time.Until(b.server.Node().Now()) > time.Hour })
	b.send(delayed("k=ahead", 10*time.Millisecond))
	b.awaitValues("t", 0, "ahead")

	jump(0) // The log's append times stay two hours ahead.
	b.eventually("the broker followed its clock", func() bool { return time.Until(b.server.Node().Now()) < time.Hour })
	b.send(delayed("k=back", 10*time.Millisecond))
	b.awaitValues("t", 0, "ahead back")
	b.expectScheduled("hour")
}

func TestARebuiltBrokerHasTheScheduledRecordsOfAnUntrimmedLog(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	topic := brokers[0].topic("t", 1)
	leader, followers := byRole(brokers, "t")
	leader.send(delayed("k=released", 0), delayed("k=waits", time.Hour))
	leader.awaitValues("t", 0, "released")
	followers[0].crash()
	rebuilt := followers[0].restartOn(simdisk.New(9))
	rebuilt.eventually("its replica had the log", func() bool {
		end, _ := rebuilt.server.Node().EndHere(topic.GetId(), 0)
		return end == 3
	})
	equal(t, "its records", rebuilt.valuesHere(topic.GetId()), "released")
	equal(t, "its scheduled records", rebuilt.scheduledHere(topic), 1)
}

func TestARecordIsEitherCancelledOrAppended(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	b := brokers[0]
	b.topic("t", 1)
	b.send(delayed("k=first", 0))
	want := []string{"first"}
	b.awaitValues("t", 0, "first")
	for i := range 60 { // The cancellation comes before, with and after the release.
		stored := b.send(delayed(fmt.Sprint("k=", i), 0))
		time.Sleep(time.Duration(i) * 200 * time.Microsecond)
		if b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{Ids: []*arusv1.ScheduledId{{Offset: stored.GetBaseOffset()}}}) == 0 {
			want = append(want, fmt.Sprint(i))
		}
	}
	b.expectScheduled("")
	b.awaitValues("t", 0, strings.Join(want, " "))
	equal(t, "the count", b.partition("t", 0).GetScheduled(), 0)
}

func TestAFullDiskDelaysADueRecordAndStillAllowsCancelling(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.send(delayed("a=due", time.Hour), delayed("b=cancelled", time.Hour))
	disk := b.disk.CutPower()
	b.stop()
	disk.SetFree(256 << 20)
	b = must(startOnWithClock(t, disk, func() time.Time { return time.Now().Add(2 * time.Hour) }, Config{}))(t)
	b.eventually("the leader had tried", func() bool { return b.partition("t", 0).GetNextDueTime() != nil })
	refused(t, second(b.publish("t", 0, together(delayed("c=refused", time.Hour)))), errs.DiskFull)
	equal(t, "cancelled", b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{KeyForm: &arusv1.CancelScheduledRecordsRequest_Key{Key: "b"}}), 1)
	b.expectScheduled("due")

	disk.SetFree(1 << 40)
	b.awaitValues("t", 0, "due")
}

package server_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

func TestAScheduledRecordIsAppendedWhenItIsDue(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	reader := b.open(reading(&arusv1.Source{Topic: "t"}))
	const delay = 150 * time.Millisecond
	sent := time.Now()
	stored := b.send(unscheduled("a=first"), withHeader(delayed("b=soon", delay), "own", 7), delayed("c=late", time.Hour), unscheduled("d=last"))
	equal(t, "the offsets", []int64{stored.GetBaseOffset(), int64(stored.GetCount())}, []int64{0, 4})

	equal(t, "the records", reader.take(3), []string{"first", "last", "soon"})
	if waited := time.Since(sent); waited < delay {
		t.Fatalf("the record came after %v", waited)
	}
	reader.expectNoGap()
	b.expectChangelog("0:a=first 3:d=last 4:b=soon")
	b.expectScheduled("late")
	equal(t, "the count", b.partition("t", 0).GetScheduled(), 1)

	raw := b.fetchOverHTTP1(&arusv1.FetchRequest{Topic: "t", Raw: true})
	equal(t, "a raw fetch", valuesOf(raw.GetBatches()), []string{"first", "last", "soon"})
	released := b.fetchOverHTTP1(&arusv1.FetchRequest{Topic: "t", Start: at(4), Raw: true}).GetBatches()[0]
	record := released.GetRecords()[0]
	equal(t, "the flags", released.GetFlags(), 0)
	equal(t, "the number of headers", len(record.GetHeaders()), 3)
	equal(t, "its own header", headerNumber(t, record, "own"), 7)
	equal(t, "its first offset", headerNumber(t, record, names.ScheduledOffsetHeader), 1)
	if due := headerNumber(t, record, names.DueHeader); due < sent.Add(delay).UnixMilli() || due > released.GetAppendTimeMs() {
		t.Fatalf("it was sent at %d, due at %d and appended at %d", sent.UnixMilli(), due, released.GetAppendTimeMs())
	}
}

func TestScheduledRecordsComeByDueTimeAndThenAsSent(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	due := time.Now().Add(time.Hour)
	b.send(dueAt("k=3", due.Add(time.Second)), dueAt("k=1", due))
	must(b.publish("t", 0, zstdOf(t, together(dueAt("k=2", due), unscheduled("k=now"), dueAt("k=never", due.Add(24*time.Hour))))))(t)
	b.send(dueAt("k=past", time.UnixMilli(5)), delayed("k=negative", -time.Hour))
	b.awaitValues("t", 0, "now past negative")

	b = b.later(2 * time.Hour)
	b.awaitValues("t", 0, "now past negative 1 2 3")
	b = b.later(3 * time.Hour)
	b.send(delayed("k=end", 0))
	b.awaitValues("t", 0, "now past negative 1 2 3 end")
	b.expectScheduled("never")
}

func TestAResentBatchIsScheduledOnce(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.send(unscheduled("k=x"))
	for _, duplicate := range []bool{false, true} {
		stored := must(b.publish("t", 0, withProducer(together(delayed("k=a", time.Hour)), 7, 0)))(t)
		equal(t, "the result", fmt.Sprint(stored.GetBaseOffset(), stored.GetDuplicate()), fmt.Sprint(1, duplicate))
	}
	b.expectScheduled("a")
}

func TestABadScheduleRefusesItsBatch(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	for want, record := range map[string]*arusv1.Record{
		`arus-delay-ms header "10m", which is not a whole number`: withHeader(unscheduled("k=x"), names.DelayHeader, "10m"),
		`arus-deliver-at-ms header "", which is not`:              withHeader(unscheduled("k=x"), names.DeliverAtHeader, ""),
		"more than one":                     withHeader(delayed("k=x", 0), names.DeliverAtHeader, 1),
		"and the limit is 366 days":         withHeader(unscheduled("k=x"), names.DelayHeader, math.MaxInt64),
		"which is more than 366 days ahead": dueAt("k=x", time.Now().Add(367*24*time.Hour)),
	} {
		_, err := b.publish("t", 0, together(unscheduled("k=y"), record))
		refused(t, err, errs.BatchMalformed)
		if !strings.Contains(err.Error(), "record 1 of the batch") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %q, want %q", err, want)
		}
	}
	b.send(delayed("k=year", 366*24*time.Hour))
	b.expectScheduled("year")
	b.expectValues("t", 0, "")
}

func TestScheduledRecordsAreListedAndCancelledAcrossPartitions(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 3)
	due := time.Now().Add(time.Hour)
	var records []*arusv1.Record
	for i := range 12 {
		records = append(records, dueAt(fmt.Sprintf("k%d=%d", i%6, i), due.Add(time.Duration(i/4)*time.Second)))
	}
	must(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Batch: together(append(records, unscheduled("k0=now"))...)}))(t)

	all := b.scheduledRecords(&arusv1.ListScheduledRecordsRequest{Topic: "t"})
	equal(t, "the count", len(all), 12)
	equal(t, "in order", slices.IsSortedFunc(all, func(a, b *arusv1.ScheduledRecord) int {
		return a.GetDueTime().AsTime().Compare(b.GetDueTime().AsTime())
	}), true)
	for _, size := range []int32{1, 5} {
		paged := b.scheduledRecords(&arusv1.ListScheduledRecordsRequest{Topic: "t", PageSize: size})
		equal(t, "small pages", scheduledValues(paged), scheduledValues(all))
	}
	ofKey := b.scheduledRecords(&arusv1.ListScheduledRecordsRequest{Topic: "t", PageSize: 1, KeyForm: &arusv1.ListScheduledRecordsRequest_Key{Key: "k2"}})
	equal(t, "one key's", scheduledValues(ofKey), "2 8")

	k1 := &arusv1.CancelScheduledRecordsRequest_Key{Key: "k1"}
	id := ofKey[0].GetId()
	equal(t, "a preview", b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{KeyForm: k1, DryRun: true}), 2)
	equal(t, "by key", b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{KeyForm: k1}), 2)
	equal(t, "by the empty key", b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{KeyForm: new(arusv1.CancelScheduledRecordsRequest_Key)}), 0)
	equal(t, "by id", b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{Ids: []*arusv1.ScheduledId{id, id, {Offset: 99}}}), 1)
	equal(t, "again", b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{Ids: []*arusv1.ScheduledId{id}}), 0)
	refused(t, second(b.CancelScheduledRecords(b.ctx, &arusv1.CancelScheduledRecordsRequest{Topic: "t"})), errs.InvalidRequest)
	refused(t, second(b.CancelScheduledRecords(b.ctx, &arusv1.CancelScheduledRecordsRequest{Topic: "t", All: true, KeyForm: k1})), errs.InvalidRequest)
	refused(t, second(b.ListScheduledRecords(b.ctx, &arusv1.ListScheduledRecordsRequest{Topic: "t", PageToken: "1.2"})), errs.InvalidRequest)

	b = b.later(2 * time.Hour)
	b.eventually("none was left", func() bool { return len(b.scheduledRecords(&arusv1.ListScheduledRecordsRequest{Topic: "t"})) == 0 })
	var values []string
	for partition := range int32(3) {
		values = append(values, must(b.values("t", partition))(t)...)
	}
	equal(t, "the records", strings.Join(slices.Sorted(slices.Values(values)), " "), "0 10 11 3 4 5 6 8 9 now")
}

func TestManyScheduledRecordsAreCancelledInPagesOrReleasedInBatches(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	const count = 5000
	var records []*arusv1.Record
	var want []string
	for i := range count {
		want = append(want, fmt.Sprint(i))
		records = append(records, delayed(fmt.Sprint("k=", i), 0), delayed("k=x", time.Hour))
	}
	b.send(records...)
	b.awaitValues("t", 0, strings.Join(want, " "))
	equal(t, "the cancelled records", b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{All: true}), count)
	equal(t, "those left", b.partition("t", 0).GetScheduled(), 0)
}

func TestAScheduledRecordFollowsItsTransaction(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	kept, dropped := b.begin("kept"), b.begin("dropped")
	must(0, b.trySendIn(dropped, "t", 0, together(delayed("k=x", 0), delayed("k=y", time.Hour))))(t)
	must(0, b.trySendIn(kept, "t", 0, together(delayed("k=a", 0), unscheduled("k=now"), delayed("k=b", time.Hour))))(t)
	b.send(delayed("k=c", time.Hour))
	b.expectScheduled("c")
	equal(t, "what can be cancelled", b.cancelScheduled(&arusv1.CancelScheduledRecordsRequest{All: true, DryRun: true}), 1)
	b.eventually("the leader had seen that they were due", func() bool { return b.partition("t", 0).GetNextDueTime() != nil })
	equal(t, "the end while they are open", b.partition("t", 0).GetEndOffset(), 6)

	b.commitAll(kept)
	b.abortAll(dropped)
	b.awaitValues("t", 0, "now a")
	b.expectScheduled("b c")
	equal(t, "the count", b.partition("t", 0).GetScheduled(), 2)
	b.later(2*time.Hour).awaitValues("t", 0, "now a b c")
}

func TestAScheduledRecordOutlivesATrimAndReplacesNoValueUntilItIsDue(t *testing.T) {
	t.Parallel()
	b := start(t)
	config := compacted(time.Hour)
	config.Partitions = new(int32(1))
	b.topicWith("t", config)
	b.send(unscheduled("a=1"), unscheduled("b=1"), delayed("a=2", time.Hour))
	b.send(delayed("b", time.Hour))
	b.compact()
	b.expectChangelog("0:a=1 1:b=1")
	must(b.TrimTopic(b.ctx, &arusv1.TrimTopicRequest{Name: "t", Before: theEnd}))(t)

	b = b.later(2 * time.Hour)
	b.awaitChangelog("4:a=2 5:b")
}

func TestAQueueGetsAScheduledJobAndCountsNoLagBefore(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("q", arusv1.GroupMode_GROUP_MODE_QUEUE, whole("t"))
	b.send(delayed("a=later", time.Hour), delayed("a=soon", 0))
	b.awaitValues("t", 0, "soon")
	b.awaitLag("q", 1)
}

func TestAScheduledRecordsTimeToLiveBeginsWhenItIsAppended(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.send(withHeader(delayed("a=lives", time.Hour), names.TTLHeader, time.Hour.Milliseconds()))
	b.send(withHeader(delayed("b=expires", time.Hour), names.TTLHeader, 1))
	b = b.later(3 * time.Hour)
	b.awaitValues("t", 0, "lives expires")
	b.bound("q", arusv1.GroupMode_GROUP_MODE_QUEUE, whole("t"))
	b.join(worker("w", 1)).delivery()
	b.eventually("one had expired", func() bool { return len(b.deadLetters("q")) == 1 })
	equal(t, "the dead letter", string(b.deadLetters("q")[0].GetRecord().GetValue()), "expires")
}

func TestErasureAndDeletionReachScheduledRecords(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.send(delayed("ann=w4Zq9-released", 0))
	b.awaitValues("t", 0, "w4Zq9-released")
	b.send(delayed("ann=Xk7p2-waiting", time.Hour), delayed("bob=Jm3v8-kept", time.Hour))
	must(0, b.server.Node().State().(*pebble.DB).Flush())(t)

	// A snapshot, such as the copy of another partition has, keeps the records in Pebble's files until it is closed.
	snapshot := b.server.Node().State().(*pebble.DB).NewSnapshot()
	time.AfterFunc(500*time.Millisecond, func() { _ = snapshot.Close() })
	erased := b.erase("t", "ann", false)
	equal(t, "the records and the scheduled ones", []int64{erased.GetRecords(), erased.GetScheduled()}, []int64{1, 1})
	equal(t, "the files with the released record", b.allFilesWith("w4Zq9"), nil)
	equal(t, "the files with the waiting record", b.allFilesWith("Xk7p2"), nil)
	b.expectScheduled("Jm3v8-kept")
	equal(t, "Pebble has the other", slices.ContainsFunc(b.allFilesWith("Jm3v8"), isTable), true)

	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "t"}))(t)
	b.eventually("no file had the other", func() bool { return len(b.allFilesWith("Jm3v8")) == 0 })
	b.topic("t", 1)
	b.expectScheduled("")
}

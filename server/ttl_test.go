package server_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// expiring gives each record of a batch a time to live.
func expiring(milliseconds string, batch *arusv1.Batch) *arusv1.Batch {
	for _, r := range batch.Records {
		r.Headers = append(r.Headers, &arusv1.Header{Name: names.TTLHeader, Value: []byte(milliseconds)})
	}
	return batch
}

func TestAnExpiredRecordIsADeadLetterThatCanBeReadAndRedriven(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("b1")
	must(b.publish("t", 0, expiring("1", jobs("a2"))))(t)
	must(b.publish("t", 0, expiring("3600000", jobs("a3"))))(t)
	equal(t, "the dead letters of a queue with no member", b.awaitDeadLetters("q", 1), []string{"a2@1*0"})
	equal(t, "the error", b.deadLetters("q")[0].GetError(), "expired after its time to live of 1ms")
	b.awaitMetrics(map[string]float64{"arus_group_expired_total q": 1, "arus_group_given_up_total q": 1})

	b.bound("audit", queueMode, whole("_dlq.q"))
	b.joined(&arusv1.Join{Group: "audit", Mode: queueMode}).expect("a2")

	s := b.joined(worker("x", 10))
	s.must(ack(s.expect("b1", "a3")...))
	b.configure("q", &arusv1.GroupConfig{Ttl: durationpb.New(time.Millisecond)})
	must(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "q", All: true}))(t)
	s.must(fail(s.expectOne("a2"), durationpb.New(20*time.Millisecond)))
	s.expect("a2!")

	fetched := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t"}))(t).GetBatches()
	equal(t, "what a reader gets", valuesOf(fetched), []string{"b1", "a2", "a3"})
	equal(t, "the flags that it sees", fetched[1].GetFlags(), 0)
}

func TestABadTimeToLiveIsRefusedAtProduce(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	refused(t, second(b.publish("t", 0, expiring("soon", jobs("a1")))), errs.BatchMalformed)
	text := &arusv1.TextRecord{Headers: []*arusv1.TextHeader{{Name: names.TTLHeader}}}
	refused(t, second(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Records: []*arusv1.TextRecord{text}})), errs.BatchMalformed)
}

func TestAClockThatJumpsAheadEndsNoTimeToLiveEarly(t *testing.T) {
	t.Parallel()
	b, jump := startJumpy(t, 0)
	b.topic("t", 1)
	must(b.publish("t", 0, expiring("3600000", jobs("lasting"))))(t)
	must(b.publish("t", 0, expiring("1", jobs("brief"))))(t)
	jump(aMonth)
	b.eventually("the broker stamps records with the new time", func() bool {
		later := must(b.publish("t", 0, jobs("later")))(t)
		batches := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Start: at(later.GetBaseOffset())}))(t).GetBatches()
		return time.Until(time.UnixMilli(batches[0].GetAppendTimeMs())) > time.Hour
	})
	b.bound("q", queueMode, whole("t"))
	b.joined(worker("x", 1)).expect("lasting")
	equal(t, "the dead letters", b.awaitDeadLetters("q", 1), []string{"brief@1*0"})
}

func TestAQueuesTimeToLiveOutlastsItsCoordinator(t *testing.T) {
	t.Parallel()
	const records = 6_000
	coordinator, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0].withQueue()
	b.configure("q", &arusv1.GroupConfig{Ttl: durationpb.New(time.Millisecond)})
	b.put("t", 0, make([]string, records)...)
	b.eventually("the first has expired", func() bool { return b.group("q").GetSummary().GetDeadLetters() > 0 })
	b.put("t", 0, make([]string, records)...)
	coordinator.stop()
	b.eventually("all have expired", func() bool {
		reply, err := b.DescribeGroup(b.ctx, &arusv1.DescribeGroupRequest{Name: "q"})
		return err == nil && reply.GetPartitions()[0].GetCommittedOffset() == 2*records
	})
	letters, sources := b.deadLetters("q"), map[int64]bool{}
	for _, letter := range letters {
		sources[letter.GetSourceOffset()] = true
	}
	equal(t, "the dead letters, and how many differ", []int{len(letters), len(sources)}, []int{2 * records, 2 * records})
}

func TestAStreamGroupSkipsExpiredRecordsWithNoWaitForItsCommits(t *testing.T) {
	t.Parallel()
	const backlog = 5_000
	_, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0]
	b.topic("t", 1)
	mixed := batchOf("first", "stale", "lasting")
	expiring("1", &arusv1.Batch{Records: mixed.Records[1:2]})
	expiring("3600000", &arusv1.Batch{Records: mixed.Records[2:]})
	must(b.publish("t", 0, mixed))(t)
	must(b.publish("t", 0, expiring("1", batchOf(make([]string, backlog)...))))(t)
	b.put("t", 0, "last")
	// The witness expires later than the others, so they are well past their time by then on every broker.
	b.topic("witness", 1)
	b.bound("witness", queueMode, whole("witness"))
	must(b.publish("witness", 0, expiring("500", batchOf("seen"))))(t)
	b.awaitDeadLetters("witness", 1)

	b.bound("g", streamMode, whole("t"))
	s := b.join(member("g", "x"))
	epoch := s.assigned()[0].GetEpoch()
	equal(t, "the records", s.take(3), []string{"first", "lasting", "last"})
	s.must(&arusv1.Command{Kind: &arusv1.Command_Fail{Fail: &arusv1.Fail{Epoch: epoch, Error: "busy"}}})
	epoch = s.assigned()[0].GetEpoch()
	equal(t, "the records of the retry", s.take(3), []string{"first", "lasting", "last"})
	s.must(reject(epoch, backlog+3)) // Its dead letter is stored after all others.
	b.awaitLag("g", 0)
	letters := b.awaitDeadLetters("g", backlog+2)
	equal(t, "the dead letters", []any{len(letters), letters[0], letters[backlog+1]}, []any{backlog + 2, "stale@1*0", "last@5003*1"})

	equal(t, "what another group gets of them", b.join(member("audit", "x", "_dlq.g")).take(1)[0], "stale")
	equal(t, "what a reader gets", b.open(reading(&arusv1.Source{Topic: "t"})).take(3)[:3], []string{"first", "stale", "lasting"})
}

func TestAScheduledRecordKeepsItsTimeToLive(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	later := batchOf("stale", "lasting")
	for i, ttl := range []string{"1", "3600000"} {
		expiring(ttl, &arusv1.Batch{Records: later.Records[i : i+1]})
		later.Records[i].Headers = append(later.Records[i].Headers, &arusv1.Header{Name: names.DelayHeader, Value: []byte("10")})
	}
	b.bound("q", queueMode, whole("t"))
	must(b.publish("t", 0, later))(t)
	b.awaitDeadLetters("q", 1)
	equal(t, "what a stream group gets", b.join(member("g", "x", "t")).take(1), []string{"lasting"})
	b.awaitDeadLetters("g", 1)
}

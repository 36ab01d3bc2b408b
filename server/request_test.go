package server_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

func textOfValue(value string) *arusv1.TextRecord {
	return &arusv1.TextRecord{ValueForm: &arusv1.TextRecord_Value{Value: value}}
}

func textRequest(topic, value string, timeout time.Duration) *arusv1.RequestRequest {
	return &arusv1.RequestRequest{Topic: topic, Form: &arusv1.RequestRequest_Text{Text: textOfValue(value)}, Timeout: durationpb.New(timeout)}
}

// request sends a request in the background, and returns a function that waits for its outcome.
func (b *broker) request(ctx context.Context, req *arusv1.RequestRequest) (await func() (*arusv1.RequestResponse, error)) {
	var res *arusv1.RequestResponse
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		res, err = b.Request(ctx, req)
	}()
	return func() (*arusv1.RequestResponse, error) {
		<-done
		return res, err
	}
}

// call is request for some text, to the topic "t".
func (b *broker) call(value string) (await func() (string, error)) {
	outcome := b.request(b.ctx, textRequest("t", value, time.Hour))
	return func() (string, error) {
		res, err := outcome()
		return res.GetText().GetValue(), err
	}
}

func (j job) header(name string) string {
	for _, h := range j.GetHeaders() {
		if h.GetName() == name {
			return string(h.GetValue())
		}
	}
	return ""
}

func (b *broker) replyTo(address, value string) error {
	return second(b.Reply(b.ctx, &arusv1.ReplyRequest{ReplyTo: address, Form: &arusv1.ReplyRequest_Text{Text: textOfValue(value)}}))
}

func (b *broker) reply(j job, value string) error {
	return b.replyTo(j.header(names.ReplyToHeader), value)
}

// answerARequest makes a request to a topic and a group of its own, and replies to it.
func (b *broker) answerARequest() {
	b.t.Helper()
	b.topic("calls", 1)
	b.bound("repliers", queueMode, whole("calls"))
	outcome := b.request(b.ctx, textRequest("calls", "x", time.Hour))
	must(0, b.reply(b.joined(member("repliers", "m")).expectOne("x"), "y"))(b.t)
	must(outcome())(b.t)
}

func TestEachCallerGetsItsOwnFirstReply(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	s := b.joined(worker("w", 10))
	ann, bob := b.call("ann"), b.call("bob")
	got := s.expect("ann", "bob")
	b.awaitMetrics(map[string]float64{"arus_requests_waiting": 2})
	must(0, b.reply(got[1], "for bob"))(t)
	equal(t, "bob's reply", must(bob())(t), "for bob")

	s.must(release(got[0]))
	again := s.expectOne("ann")
	must(0, b.reply(again, "for ann"))(t)
	refused(t, b.reply(got[0], "a second reply"), errs.CallerGone)
	equal(t, "ann's reply", must(ann())(t), "for ann")
	equal(t, "the stored records", len(must(b.values("t", 0))(t)), 2)
	b.awaitMetrics(map[string]float64{"arus_requests_waiting": 0, "arus_request_duration_seconds": 2})
}

func TestARequestAndItsReplyKeepTheirFields(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	record := &arusv1.Record{
		Key: []byte{}, Value: []byte{0xff, 0}, Route: "a.b", ProducerTimeMs: new(int64(7)),
		Headers: []*arusv1.Header{{Name: "h", Value: []byte("v")}, {Name: "null", NullValue: true}},
	}
	// The call's own deadline is sooner than the timeout, so it decides when the record expires.
	ctx, cancel := context.WithTimeout(b.ctx, patience/2)
	defer cancel()
	outcome := b.request(ctx, &arusv1.RequestRequest{Topic: "t", Form: &arusv1.RequestRequest_Record{Record: record}, Timeout: anHour})
	j := b.joined(worker("w", 1)).receive(1)[0]
	if ttl := must(strconv.Atoi(j.header(names.TTLHeader)))(t); ttl < 1000 || ttl > int(patience.Milliseconds()/2)+2 {
		t.Fatalf("the request lives for %d ms, and its call for %v", ttl, patience/2)
	}
	address := j.header(names.ReplyToHeader)
	j.Headers = j.Headers[:2]
	equal(t, "the request is as it was sent", proto.Equal(j.Record, record), true)
	must(b.Reply(b.ctx, &arusv1.ReplyRequest{ReplyTo: address, Form: &arusv1.ReplyRequest_Record{Record: record}}))(t)
	equal(t, "the reply is as it was sent", proto.Equal(must(outcome())(t).GetRecord(), record), true)
}

func TestABadRequestIsRefusedAndNotStored(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(1)), MaxRecordBytes: new(int32(1024))})
	refused(t, second(b.call("nobody is bound")()), errs.Unroutable)
	b.bound("q", queueMode, &arusv1.Binding{Topic: "t", Filter: &arusv1.Filter{Route: new("other")}})
	refused(t, second(b.call("no binding matches")()), errs.Unroutable)
	b.bind("q", whole("t"))

	refused(t, second(b.call(strings.Repeat("x", 1024))()), errs.RecordTooLarge)
	refused(t, second(b.Request(b.ctx, textRequest("none", "x", time.Hour))), errs.TopicNotFound)
	refused(t, second(b.Request(b.ctx, textRequest("_dlq.q", "x", time.Hour))), errs.InvalidName)
	refused(t, second(b.Request(b.ctx, &arusv1.RequestRequest{Topic: "t"})), errs.InvalidRequest)
	for _, timeout := range []time.Duration{-time.Second, 0, time.Hour + 1} {
		refused(t, second(b.Request(b.ctx, textRequest("t", "x", timeout))), errs.InvalidRequest)
	}
	for _, name := range []string{names.ReplyToHeader, names.TTLHeader, names.DelayHeader, names.DeliverAtHeader} {
		req := textRequest("t", "x", time.Hour)
		req.GetText().Headers = []*arusv1.TextHeader{{Name: name, ValueForm: &arusv1.TextHeader_Value{Value: "1"}}}
		refused(t, second(b.Request(b.ctx, req)), errs.InvalidRequest)
	}
	equal(t, "the stored records", len(must(b.values("t", 0))(t)), 0)
	b.awaitMetrics(map[string]float64{"arus_requests_waiting": 0})
}

func TestABadReplyIsRefusedAndItsCallerWaitsOn(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	outcome := b.call("x")
	j := b.joined(worker("w", 1)).expectOne("x")
	_, secret, _ := strings.Cut(j.header(names.ReplyToHeader), ".")
	for _, address := range []string{"", "1", "1.", "1.xyz", "-1." + secret, "1." + secret + "0", "a-name." + secret} {
		refused(t, b.replyTo(address, "x"), errs.InvalidRequest)
	}
	for _, address := range []string{"0." + secret, "2." + secret, fmt.Sprintf("1.%032d", 0)} {
		refused(t, b.replyTo(address, "x"), errs.CallerGone)
	}
	largest := strings.Repeat("x", 1<<20)
	refused(t, b.reply(j, largest+"x"), errs.RecordTooLarge)
	must(0, b.reply(j, largest))(t)
	equal(t, "the reply's size", len(must(outcome())(t)), len(largest))
}

func TestAReplyToACallerThatHasGoneIsRefused(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	s := b.joined(worker("w", 10))
	ctx, leave := context.WithCancel(b.ctx)
	outcome := b.request(ctx, textRequest("t", "left", time.Hour))
	j := s.expectOne("left")
	leave()
	equal(t, "the call failed", second(outcome()) != nil, true)
	b.awaitMetrics(map[string]float64{"arus_requests_waiting": 0})
	refused(t, b.reply(j, "late"), errs.CallerGone)

	const timeout = 500 * time.Millisecond
	began := time.Now()
	refused(t, second(b.Request(b.ctx, textRequest("t", "slow", timeout))), errs.RequestTimedOut)
	equal(t, "it waited for its timeout", time.Since(began) >= timeout, true)
	stored := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Start: at(1), MaxWait: anHour}))(t)
	refused(t, b.reply(job{Record: stored.GetBatches()[0].GetRecords()[0]}, "late"), errs.CallerGone)
}

func failsWith(t *testing.T, err error, text string) {
	t.Helper()
	refused(t, err, errs.RequestFailed)
	if !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want it to have %q", err, text)
	}
}

func TestADeadLetteredRequestFailsItsCaller(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	b.configure("q", &arusv1.GroupConfig{MaxAttempts: new(int32(2))})
	s := b.joined(worker("w", 10))

	outcome := b.call("rejected")
	s.must(discard(s.expectOne("rejected")))
	failsWith(t, second(outcome()), "group q gave up on the request: poison")

	outcome = b.call("retried")
	s.must(fail(s.expectOne("retried"), nil))
	must(0, b.reply(s.expectOne("retried!"), "at the second attempt"))(t)
	equal(t, "the reply", must(outcome())(t), "at the second attempt")

	outcome = b.call("failed")
	s.must(fail(s.expectOne("failed"), nil))
	s.must(fail(s.expectOne("failed!"), nil))
	failure := second(outcome())
	b.awaitDeadLetters("q", 2)
	failsWith(t, failure, b.deadLetters("q")[1].GetError())
}

func TestARequestThatKillsItsWorkerFailsItsCaller(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	b.configure("q", &arusv1.GroupConfig{MaxAttempts: new(int32(1))})
	outcome := b.call("deadly")
	b.joined(worker("w", 1)).expectOne("deadly")
	b.joined(worker("w", 1)) // A new process with the same id holds nothing, so the last one crashed.
	failsWith(t, second(outcome()), "group q gave up")
}

func TestAnUnansweredRequestExpires(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	refused(t, second(b.Request(b.ctx, textRequest("t", "unanswered", 500*time.Millisecond))), errs.RequestTimedOut)
	b.awaitDeadLetters("q", 1)
	b.enqueue("t", 0, "later")
	s := b.joined(worker("w", 10))
	s.must(ack(s.expectOne("later")))
	s.must(leave())

	b.configure("q", &arusv1.GroupConfig{Ttl: durationpb.New(time.Millisecond)})
	failsWith(t, second(b.call("the queue's own time to live is shorter")()), "expired")
}

func TestAStreamGroupFailsACallerToo(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("s", streamMode, whole("t"))
	outcome := b.call("x")
	s := b.joined(member("s", "m"))
	s.must(discard(s.expectOne("x")))
	failsWith(t, second(outcome()), "group s gave up on the request: poison")
}

func TestWaitingRequestsAreBoundedAndLeaveRoomForReplies(t *testing.T) {
	t.Parallel()
	// The requests total more than the memory for requests, which a waiting one must therefore not hold.
	const limit, size = 5, 9 << 20
	b := must(startOn(t, simdisk.New(1), Config{MaxStreams: 2 * limit, MaxMemoryBytes: 256 << 20}))(t)
	b.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(1)), MaxRecordBytes: new(int32(size + 1024))})
	b.bound("q", queueMode, whole("t"))
	var outcomes []func() (string, error)
	for i := range limit {
		outcomes = append(outcomes, b.call(strings.Repeat("x", size)))
		b.awaitLag("q", int64(i+1))
	}
	refused(t, second(b.call("one too many")()), errs.Overloaded)
	s := b.joined(worker("w", 1))
	for _, outcome := range outcomes {
		j := s.receive(1)[0]
		must(0, b.reply(j, "done"))(t)
		s.must(ack(j))
		equal(t, "the reply", must(outcome())(t), "done")
	}
}

func TestALoneBrokerThatStopsSaysThatTheOutcomeIsUnknown(t *testing.T) {
	t.Parallel()
	b := must(startOn(t, simdisk.New(1), Config{DrainTimeout: time.Hour}))(t).withQueue()
	answered := b.call("answered")
	s := b.joined(worker("w", 1))
	j := s.expectOne("answered")
	s.must(prefetch(0))
	unanswered := b.call("unanswered")
	b.awaitLag("q", 2)

	stopped := make(chan error)
	go func() { stopped <- b.server.Shutdown(b.ctx) }()
	next(s, (*arusv1.Event).GetDraining)
	refused(t, second(b.call("too late")()), errs.Draining)
	must(0, b.reply(j, "during the drain"))(t)
	s.must(ack(j))
	equal(t, "the reply", must(answered())(t), "during the drain")
	refused(t, second(unanswered()), errs.OutcomeUnknown)
	must(0, <-stopped)(t)
}

func TestRepliesAndFailuresCrossACluster(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{DrainTimeout: time.Hour})
	brokers[0].withQueue()
	coordinator, others := byCoordination(brokers)
	callers, workers := others[0], others[1]
	s := workers.joined(worker("w", 10))

	outcome := callers.call("replied")
	j := s.expectOne("replied")
	refused(t, workers.reply(j, strings.Repeat("x", 1<<20+1)), errs.RecordTooLarge)
	must(0, workers.reply(j, "from afar"))(t)
	equal(t, "the reply", must(outcome())(t), "from afar")
	refused(t, coordinator.reply(j, "again"), errs.CallerGone)
	refused(t, workers.replyTo(fmt.Sprintf("9.%032d", 0), "to no broker"), errs.CallerGone)

	outcome = callers.call("rejected")
	s.must(discard(s.expectOne("rejected")))
	failsWith(t, second(outcome()), "poison")

	// A draining broker waits for its callers' replies, and then for nothing more.
	outcome = callers.call("drained")
	drained := s.expectOne("drained")
	stopped := make(chan error)
	go func() { stopped <- callers.server.Shutdown(callers.ctx) }()
	callers.eventually("it drained", func() bool { return strings.Contains(callers.readiness(), "503") })
	must(0, workers.reply(drained, "in time"))(t)
	equal(t, "the reply", must(outcome())(t), "in time")
	must(0, <-stopped)(t)
	workers.eventually("the caller's broker was known to be down", func() bool {
		failure, _ := errs.FromConnect(workers.reply(drained, "to a stopped broker"))
		return failure.Reason == errs.CallerGone
	})
}

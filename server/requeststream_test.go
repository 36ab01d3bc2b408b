package server_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

// A callStream is a RequestReply stream, read as a test needs it.
type callStream struct {
	t       *testing.T
	stream  arusv1connect.BrokerServiceRequestReplyClientStream
	results map[uint64]*arusv1.CallResult
	closing *arusv1.Closing
}

func (b *broker) openCalls(calls ...*arusv1.Call) *callStream {
	b.t.Helper()
	s := &callStream{t: b.t, stream: must(b.RequestReply(b.ctx))(b.t), results: map[uint64]*arusv1.CallResult{}}
	b.t.Cleanup(func() { _ = s.stream.Close() })
	s.send(calls...)
	return s
}

func (s *callStream) send(calls ...*arusv1.Call) {
	s.t.Helper()
	must(0, s.stream.Send(&arusv1.RequestReplyRequest{Calls: calls}))(s.t)
}

func (s *callStream) readUntil(holds func() bool) {
	s.t.Helper()
	for !holds() {
		res := must(s.stream.Receive())(s.t)
		for _, result := range res.GetResults() {
			s.results[result.GetId()] = result
		}
		if res.GetClosing() != nil {
			s.closing = res.GetClosing()
		}
	}
}

func (s *callStream) result(id uint64) (string, error) {
	s.t.Helper()
	s.readUntil(func() bool { return s.results[id] != nil })
	return s.results[id].GetResponse().GetText().GetValue(), errs.FromProto(s.results[id].GetError())
}

func (s *callStream) closesAfter(lastID uint64, why errs.Reason) {
	s.t.Helper()
	s.readUntil(func() bool { return s.closing != nil })
	equal(s.t, "the last call taken", s.closing.GetLastId(), lastID)
	refused(s.t, errs.FromProto(s.closing.GetError()), why)
}

func requestCall(id uint64, topic, value string) *arusv1.Call {
	return &arusv1.Call{Id: id, Kind: &arusv1.Call_Request{Request: textRequest(topic, value, time.Hour)}}
}

func replyCall(id uint64, to job, value string) *arusv1.Call {
	reply := &arusv1.ReplyRequest{ReplyTo: to.header(names.ReplyToHeader), Form: &arusv1.ReplyRequest_Text{Text: textOfValue(value)}}
	return &arusv1.Call{Id: id, Kind: &arusv1.Call_Reply{Reply: reply}}
}

func TestTheCallsOfAStreamEndEachByItself(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	s := b.openCalls(requestCall(1, "t", "slow"), requestCall(2, "none", "x"), &arusv1.Call{Id: 3}, requestCall(5, "t", "quick"), requestCall(6, "t", "left"))
	refused(t, second(s.result(2)), errs.TopicNotFound)
	refused(t, second(s.result(3)), errs.InvalidRequest)
	got := b.joined(worker("w", 10)).expect("slow", "quick", "left")

	must(0, s.stream.Send(&arusv1.RequestReplyRequest{Cancel: []uint64{6, 99}}))(t)
	refused(t, second(s.result(6)), errs.OutcomeUnknown)
	s.send(replyCall(7, got[1], "first"), replyCall(8, got[2], "to nobody"))
	equal(t, "the reply", must(s.result(5))(t), "first")
	must(s.result(7))(t)
	refused(t, second(s.result(8)), errs.CallerGone)
	b.awaitMetrics(map[string]float64{"arus_requests_waiting": 1, "arus_call_failures_total CALLER_GONE": 1})

	must(0, s.stream.CloseSend())(t)
	must(0, b.reply(got[0], "last"))(t)
	equal(t, "the reply after the client's last message", must(s.result(1))(t), "last")
	equal(t, "the stream ended well", errors.Is(lastError(s.stream.Receive), io.EOF), true)
}

func TestAStreamThatClosesSaysWhichCallsItTook(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	s := b.openCalls(requestCall(4, "t", "taken"))
	s.send(requestCall(5, "t", "in a bad message"), requestCall(5, "t", "with the same id"))
	s.closesAfter(4, errs.InvalidRequest)
	must(0, b.reply(b.joined(worker("w", 10)).expectOne("taken"), "still answered"))(t)
	equal(t, "the reply", must(s.result(4))(t), "still answered")
	equal(t, "the stored records", len(must(b.values("t", 0))(t)), 1)

	gone := b.openCalls(requestCall(1, "t", "its client goes"))
	b.awaitMetrics(map[string]float64{"arus_requests_waiting": 1})
	_ = gone.stream.Close()
	b.awaitMetrics(map[string]float64{"arus_requests_waiting": 0})
}

func TestAStreamChecksEachCallsGrantAndOutlivesItsToken(t *testing.T) {
	t.Parallel()
	rules := saveRules(t)
	root := startGuarded(t, Config{AuthFile: rules})
	root.topic("mine", 1)
	root.topic("other", 1)
	root.bound("mine", queueMode, whole("mine"), whole("other"))
	s := root.holding("produce topics mine").openCalls(requestCall(1, "mine", "allowed"), requestCall(2, "other", "forbidden"))
	refused(t, second(s.result(2)), errs.Forbidden)
	j := root.joined(member("mine", "m")).expectOne("allowed")
	s.send(replyCall(3, j, "from the caller"))
	refused(t, second(s.result(3)), errs.Forbidden)

	saveFile(t, rules, testRules()+"  - {to: [\"jwt:nobody\"], allow: [monitor], cluster: true}\n")
	s.closesAfter(3, errs.TokenExpired)
	must(0, root.holding("consume groups mine").reply(j, "from a worker"))(t)
	equal(t, "the reply", must(s.result(1))(t), "from a worker")
	refused(t, lastError(s.stream.Receive), errs.TokenExpired)
}

func TestAStoppingBrokerEndsItsCallStreams(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	s := b.openCalls(requestCall(1, "t", "unanswered"))
	b.awaitLag("q", 1)
	must(0, b.server.Shutdown(b.ctx))(t)
	refused(t, second(s.result(1)), errs.OutcomeUnknown)
	s.closesAfter(1, errs.Draining)
}

func TestACallerThatDoesNotReadItsRepliesIsEnded(t *testing.T) {
	t.Parallel()
	// The replies total twice the broker's memory for answers, and far more than the network's buffers.
	const count, size = 16, 4 << 20
	b := must(startOn(t, simdisk.New(1), Config{MaxMemoryBytes: 256 << 20}))(t)
	b.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(1)), MaxRecordBytes: new(int32(size))})
	b.bound("q", queueMode, whole("t"))
	stuck := connectTo(t, b.server).openCalls()
	for i := range uint64(count) {
		stuck.send(requestCall(i+1, "t", fmt.Sprint("call ", i, ".")))
	}
	var last error
	for _, j := range b.joined(worker("w", count)).receive(count) {
		last = b.reply(j, strings.Repeat("x", size))
	}
	refused(t, last, errs.CallerGone)
}

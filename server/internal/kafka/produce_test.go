package kafka_test

import (
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

func TestSequencesFollowKafkasRules(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	steps := []struct {
		name    string
		batch   []byte
		refusal *kerr.Error
		offset  int64
	}{
		{"an unknown producer starts anywhere", batchOf(numbering{0, 1, math.MaxInt32 - 2}, "a", "b"), nil, 0},
		{"the sequence wraps inside a batch", batchOf(numbering{0, 1, math.MaxInt32}, "c", "d"), nil, 2},
		{"it goes on after the wrap", batchOf(numbering{0, 1, 1}, "e"), nil, 4},
		{"a duplicate from before the wrap", batchOf(numbering{0, 1, math.MaxInt32 - 2}, "a", "b"), nil, 0},
		{"a duplicate across the wrap", batchOf(numbering{0, 1, math.MaxInt32}, "c", "d"), nil, 2},
		{"a used sequence with another count", batchOf(numbering{0, 1, 1}, "e", "f"), kerr.OutOfOrderSequenceNumber, -1},
		{"a gap", batchOf(numbering{0, 1, 3}, "x"), kerr.OutOfOrderSequenceNumber, -1},
		{"an older epoch", batchOf(numbering{0, 0, 2}, "x"), kerr.InvalidProducerEpoch, -1},
		{"a new epoch that does not start at 0", batchOf(numbering{0, 2, 2}, "x"), kerr.OutOfOrderSequenceNumber, -1},
		{"a new epoch", batchOf(numbering{0, 2, 0}, "f"), nil, 5},
		{"its duplicate", batchOf(numbering{0, 2, 0}, "f"), nil, 5},
		{"the epoch before it", batchOf(numbering{0, 1, 2}, "x"), kerr.InvalidProducerEpoch, -1},
	}
	for _, step := range steps {
		got := dial(t, b).produce("t", 0, step.batch)
		expectCode(t, step.name, got.ErrorCode, step.refusal)
		equal(t, step.name, got.BaseOffset, step.offset)
		b.Stop() // The partition must remember its producers.
		b.Start()
	}
	fetched := call[*kmsg.FetchResponse](dial(t, b), fetchRequest("t", 0)).Topics[0].Partitions[0]
	equal(t, "the log", valuesIn(t, fetched), strings.Split("abcdef", ""))
}

func TestNoBatchOvertakesAProducersFirstThatFailed(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]*kmsg.ProduceRequest{
		"too large":      produceRequest("t", 0, batchOf(numbering{7, 0, 0}, strings.Repeat("x", 2<<20))),
		"refused unread": produceRequest("t", 0, batchOf(numbering{7, 0, 0}, strings.Repeat("x", 18<<20))),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := dial(t, startWithTopic(t, 1))
			expectCode(t, "the first", call[*kmsg.ProduceResponse](w, first).Topics[0].Partitions[0].ErrorCode, kerr.MessageTooLarge)
			expectCode(t, "the second", w.produce("t", 0, batchOf(numbering{7, 0, 1}, "b")).ErrorCode, kerr.NotLeaderForPartition)
			equal(t, "the first again", w.produce("t", 0, batchOf(numbering{7, 0, 0}, "a")).BaseOffset, int64(0))
			equal(t, "the second again", w.produce("t", 0, batchOf(numbering{7, 0, 1}, "b")).BaseOffset, int64(1))
		})
	}
}

func TestABatchThatFailedOnAConnectionHoldsBackNoEarlierOne(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t, server.Config{})
	one, other := dial(t, b), dial(t, b)
	first, second := batchOf(numbering{7, 0, 0}, "a"), batchOf(numbering{7, 0, 1}, "b")
	expectCode(t, "the first", one.produce("t", 0, first).ErrorCode, kerr.UnknownTopicOrPartition)
	expectCode(t, "the second", other.produce("t", 0, second).ErrorCode, kerr.UnknownTopicOrPartition)
	createTopic(t, b, "t", 1)
	expectCode(t, "the first again", other.produce("t", 0, first).ErrorCode, nil)
	equal(t, "the second again", other.produce("t", 0, second).BaseOffset, int64(1))
}

func TestAForgottenProducerGoesOnThroughAConnectionWhereItOnceFailed(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t, server.Config{})
	w, first := dial(t, b), batchOf(numbering{7, 0, 0}, "a")
	expectCode(t, "the first", w.produce("t", 0, first).ErrorCode, kerr.UnknownTopicOrPartition)
	createTopic(t, b, "t", 1)
	expectCode(t, "the first on another connection", dial(t, b).produce("t", 0, first).ErrorCode, nil)
	must(0, nativeClient(t, b).Admin().DeleteTopic(patient(t), "t"))(t)
	createTopic(t, b, "t", 1)

	// OUT_OF_ORDER_SEQUENCE_NUMBER for its earliest batch would be fatal to librdkafka.
	second := batchOf(numbering{7, 0, 1}, "b")
	expectCode(t, "the second", w.produce("t", 0, second).ErrorCode, kerr.NotLeaderForPartition)
	expectCode(t, "the second again", w.produce("t", 0, second).ErrorCode, nil)
}

func TestPipelinedRequestsAreAnsweredInOrderThroughEveryBroker(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	createTopic(t, brokers[0], "t", 1)
	const each = 200
	for i, b := range brokers {
		w := dial(t, b)
		var requests []kmsg.Request
		for sequence := range int32(each) {
			requests = append(requests, produceRequest("t", 0, batchOf(numbering{int64(i), 0, sequence}, "x")))
		}
		requests = append(requests, fetchRequest("t", int64(i*each)))
		for _, req := range requests {
			w.send(req)
		}
		for j, req := range requests[:each] {
			got := must(w.receive(req))(t).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
			expectCode(t, "a batch", got.ErrorCode, nil)
			equal(t, "its offset", got.BaseOffset, int64(i*each+j))
		}
		expectCode(t, "the fetch", must(w.receive(requests[each]))(t).(*kmsg.FetchResponse).Topics[0].Partitions[0].ErrorCode, nil)
	}
}

func TestAcksZeroHasNoResponseAndAFailureClosesTheConnection(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 1))
	sendUnacked := func(topic string) {
		req := produceRequest(topic, 0, batchOf(unnumbered, "a"))
		req.Acks = 0
		w.send(req)
		w.read++
	}
	sendUnacked("t")
	equal(t, "the log", valuesIn(t, call[*kmsg.FetchResponse](w, fetchRequest("t", 0)).Topics[0].Partitions[0]), []string{"a"})
	sendUnacked("missing")
	if res, err := w.receive(fetchRequest("t", 0)); err == nil {
		t.Fatalf("got %v, want the connection closed", res)
	}
}

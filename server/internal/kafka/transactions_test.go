package kafka_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

// inBothFlows runs a test as a client from before KIP-890, and as one that follows it.
func inBothFlows(t *testing.T, test func(t *testing.T, kip890 bool)) {
	t.Parallel()
	for name, kip890 := range map[string]bool{"old flow": false, "KIP-890": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, kip890)
		})
	}
}

func valuesOf(records []*kgo.Record) (values []string) {
	for _, r := range records {
		values = append(values, fmt.Sprintf("%d:%s", r.Offset, r.Value))
	}
	return values
}

func TestAStockClientCommitsAndAborts(t *testing.T) {
	inBothFlows(t, func(t *testing.T, kip890 bool) {
		ctx, b := patient(t), testbroker.StartCluster(t, 3, server.Config{})[0]
		createTopic(t, b, "t", 1)
		options := []kgo.Opt{kgo.TransactionalID("billing#0"), kgo.DefaultProduceTopic("t")}
		if !kip890 {
			options = append(options, kgo.MaxVersions(kversion.V3_7_0()))
		}
		producer := kafkaClient(t, b, options...)
		for _, value := range []string{"kept", "dropped", "also kept"} {
			must(0, producer.BeginTransaction())(t)
			must(0, producer.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())(t)
			must(0, producer.EndTransaction(ctx, value != "dropped"))(t)
		}
		_, epoch, _ := producer.ProducerID(ctx)
		equal(t, "whether each transaction had an epoch", epoch == 3, kip890)

		committed := kafkaClient(t, b, kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		equal(t, "read_committed", valuesOf(poll(t, committed, 2)), []string{"0:kept", "4:also kept"})
		all := kafkaClient(t, b, kgo.ConsumeTopics("t"))
		equal(t, "read_uncommitted", valuesOf(poll(t, all, 3)), []string{"0:kept", "2:dropped", "4:also kept"})
	})
}

// A transactor sends a transactional producer's requests about partition 0 of topic "t" and group "g", with no retries.
type transactor struct {
	*wire
	numbering
	kip890 bool
}

func initRequest(name string, id int64, epoch int16) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: 5, TransactionalID: &name, TransactionTimeoutMillis: 60_000, ProducerID: id, ProducerEpoch: epoch}
}

// openTransactor gives the name "x" a new holder.
func openTransactor(w *wire, kip890 bool) *transactor {
	w.t.Helper()
	x := &transactor{wire: w, kip890: kip890}
	expectCode(w.t, "opening", x.init(initRequest("x", -1, -1)), nil)
	return x
}

func (x *transactor) init(req *kmsg.InitProducerIDRequest) int16 {
	res := call[*kmsg.InitProducerIDResponse](x.wire, req)
	if res.ErrorCode == 0 {
		x.numbering = numbering{res.ProducerID, res.ProducerEpoch, 0}
	}
	return res.ErrorCode
}

// version returns the version of a request in the transactor's flow.
func (x *transactor) version(firstOfKIP890 int16) int16 {
	if x.kip890 {
		return firstOfKIP890
	}
	return firstOfKIP890 - 1
}

func (x *transactor) addPartition() int16 {
	return call[*kmsg.AddPartitionsToTxnResponse](x.wire, &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: "x", ProducerID: x.id, ProducerEpoch: x.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0].ErrorCode
}

func transactionalProduce(name, topic string, n numbering, value string) *kmsg.ProduceRequest {
	const transactional = 1 << 4
	var b kmsg.RecordBatch
	_ = b.ReadFrom(batchOf(n, value)) // It was just encoded.
	b.Attributes = transactional
	req := produceRequest(topic, 0, sealBatch(b))
	req.TransactionID = &name
	return req
}

// sendBatch sends a record, and adds no partition first.
func (x *transactor) sendBatch(value string) int16 {
	req := transactionalProduce("x", "t", x.numbering, value)
	req.Version = x.version(12)
	code := call[*kmsg.ProduceResponse](x.wire, req).Topics[0].Partitions[0].ErrorCode
	if code == 0 {
		x.sequence++
	}
	return code
}

func (x *transactor) write(value string) {
	x.t.Helper()
	if !x.kip890 {
		expectCode(x.t, "adding the partition", x.addPartition(), nil)
	}
	expectCode(x.t, "producing "+value, x.sendBatch(value), nil)
}

func (x *transactor) commitOffset(offset int64) {
	x.t.Helper()
	if !x.kip890 {
		add := &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: "x", ProducerID: x.id, ProducerEpoch: x.epoch, Group: "g"}
		expectCode(x.t, "adding the group", call[*kmsg.AddOffsetsToTxnResponse](x.wire, add).ErrorCode, nil)
	}
	expectCode(x.t, "the offset", call[*kmsg.TxnOffsetCommitResponse](x.wire, &kmsg.TxnOffsetCommitRequest{
		Version: x.version(5), TransactionalID: "x", ProducerID: x.id, ProducerEpoch: x.epoch, Group: "g", Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}).Topics[0].Partitions[0].ErrorCode, nil)
}

func (x *transactor) endRequest(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: x.version(5), TransactionalID: "x", ProducerID: x.id, ProducerEpoch: x.epoch, Commit: commit}
}

func (x *transactor) end(commit bool) int16 {
	res := call[*kmsg.EndTxnResponse](x.wire, x.endRequest(commit))
	if res.ErrorCode == 0 && x.kip890 {
		x.numbering = numbering{res.ProducerID, res.ProducerEpoch, 0}
	}
	return res.ErrorCode
}

const readUncommitted, readCommitted = 0, 1

// view returns what a consumer finds in partition 0 of topic "t": its values, the ends in a Fetch, and the latest offset.
func (w *wire) view(isolation int8) string {
	req := fetchRequest("t", 0)
	req.IsolationLevel = isolation
	p := call[*kmsg.FetchResponse](w, req).Topics[0].Partitions[0]
	return fmt.Sprintf("%v, stable %d of %d, latest %d", valuesIn(w.t, p), p.LastStableOffset, p.HighWatermark, w.listOffset(isolation, -1))
}

func (w *wire) listOffset(isolation int8, timestamp int64) int64 {
	return call[*kmsg.ListOffsetsResponse](w, &kmsg.ListOffsetsRequest{Version: 7, IsolationLevel: isolation, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}).Topics[0].Partitions[0].Offset
}

// offset returns group "g"'s offset in that partition, or the error.
func (w *wire) offset(requireStable bool) any {
	p := call[*kmsg.OffsetFetchResponse](w, &kmsg.OffsetFetchRequest{
		Version: 7, Group: "g", RequireStable: requireStable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0]
	if p.ErrorCode != 0 {
		return kerr.TypedErrorForCode(p.ErrorCode)
	}
	return int(p.Offset)
}

func TestEachIsolationLevelHasItsOwnEnd(t *testing.T) {
	inBothFlows(t, func(t *testing.T, kip890 bool) {
		w := dial(t, startWithTopic(t, 1))
		x := openTransactor(w, kip890)
		w.produce("t", 0, batchOf(unnumbered, "before"))
		x.write("open")
		w.produce("t", 0, batchOf(unnumbered, "after"))
		equal(t, "read_committed", w.view(readCommitted), "[before], stable 1 of 3, latest 1")
		equal(t, "read_uncommitted", w.view(readUncommitted), "[before open after], stable 1 of 3, latest 3")
		expectCode(t, "aborting", x.end(false), nil)
		equal(t, "read_committed after the abort", w.view(readCommitted), "[before after], stable 4 of 4, latest 4")
		equal(t, "read_uncommitted after the abort", w.view(readUncommitted), "[before open after], stable 4 of 4, latest 4")
	})
}

func TestASearchByTimeStopsWhereItsIsolationLevelDoes(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 1))
	openTransactor(w, true).write("open")
	for isolation, want := range map[int8]int64{readUncommitted: 0, readCommitted: -1} {
		equal(t, fmt.Sprint("the first record at isolation level ", isolation), w.listOffset(isolation, 0), want)
	}
}

func TestALongPollEndsWhenItsIsolationLevelHasMore(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	x := openTransactor(dial(t, b), true)
	beginPoll := func(isolation int8) (finish func() []string) {
		w, req := dial(t, b), fetchRequest("t", 0)
		req.IsolationLevel, req.MaxWaitMillis = isolation, int32(testbroker.Patience.Milliseconds())
		w.send(req)
		return func() []string {
			return valuesIn(t, must(w.receive(req))(t).(*kmsg.FetchResponse).Topics[0].Partitions[0])
		}
	}
	uncommitted, committed := beginPoll(readUncommitted), beginPoll(readCommitted)
	x.write("a")
	equal(t, "read_uncommitted", uncommitted(), []string{"a"})
	x.write("b")
	expectCode(t, "committing", x.end(true), nil)
	equal(t, "read_committed", committed(), []string{"a", "b"})
}

func TestTheCacheOfCompressedBatchesGivesNoAbortedRecord(t *testing.T) {
	t.Parallel()
	ctx, b := patient(t), startWithTopic(t, 1)
	producer := kafkaClient(t, b, kgo.TransactionalID("x"), kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	must(0, producer.BeginTransaction())(t)
	must(0, producer.ProduceSync(ctx, kgo.SliceRecord(make([]byte, 10_000))).FirstErr())(t)
	equal(t, "the batch's codec", poll(t, kafkaClient(t, b, kgo.ConsumeTopics("t")), 1)[0].Attrs.CompressionType(), uint8(kgo.CodecZstd))
	equal(t, "while it is open", dial(t, b).view(readCommitted), "[], stable 0 of 1, latest 0")
	must(0, producer.EndTransaction(ctx, kgo.TryAbort))(t)
	equal(t, "once it is aborted", dial(t, b).view(readCommitted), "[], stable 2 of 2, latest 2")
}

func TestATransactionAndItsOffsetsOutliveACrash(t *testing.T) {
	inBothFlows(t, func(t *testing.T, kip890 bool) {
		b := startWithTopic(t, 1)
		x := openTransactor(dial(t, b), kip890)
		x.write("a")
		x.commitOffset(1)
		b.Crash()
		b.Start()
		x.wire = dial(t, b)
		equal(t, "the offset", x.offset(false), -1)
		equal(t, "the stable offset", x.offset(true), kerr.UnstableOffsetCommit)
		expectCode(t, "committing", x.end(true), nil)
		equal(t, "the committed offset", x.offset(true), 1)
		equal(t, "the records", x.view(readCommitted), "[a], stable 2 of 2, latest 2")

		x.commitOffset(2)
		expectCode(t, "aborting", x.end(false), nil)
		equal(t, "the offset after an abort", x.offset(true), 1)
	})
}

func TestANewHolderFencesTheOldOne(t *testing.T) {
	inBothFlows(t, func(t *testing.T, kip890 bool) {
		b := startWithTopic(t, 1)
		old := openTransactor(dial(t, b), kip890)
		old.write("abandoned")
		old.commitOffset(1)
		x := openTransactor(dial(t, b), kip890)
		equal(t, "the offset", x.offset(true), -1)
		expectCode(t, "the old holder's batch", old.sendBatch("late"), kerr.InvalidProducerEpoch)
		expectCode(t, "its commit", old.end(true), kerr.ProducerFenced)
		expectCode(t, "its abort", old.end(false), kerr.ProducerFenced)
		expectCode(t, "its claim to the name", old.init(initRequest("x", old.id, old.epoch)), kerr.ProducerFenced)
		x.write("new")
		expectCode(t, "the new holder's commit", x.end(true), nil)
		equal(t, "the records", x.view(readCommitted), "[new], stable 4 of 4, latest 4")
	})
}

func TestATimeoutEndsTheEpoch(t *testing.T) {
	inBothFlows(t, func(t *testing.T, kip890 bool) {
		x := &transactor{wire: dial(t, startWithTopic(t, 1)), kip890: kip890}
		hasty := initRequest("x", -1, -1)
		hasty.TransactionTimeoutMillis = 100
		expectCode(t, "opening", x.init(hasty), nil)
		expectCode(t, "beginning", x.addPartition(), nil)
		eventually(t, "the abort", func() bool { return x.view(readCommitted) == "[], stable 1 of 1, latest 1" })
		expectCode(t, "the rest of the transaction", x.sendBatch("late"), kerr.InvalidProducerEpoch)
		expectCode(t, "its commit", x.end(true), kerr.ProducerFenced)
		expectCode(t, "asking for the next epoch", x.init(initRequest("x", x.id, x.epoch)), nil)
		equal(t, "the next epoch", x.epoch, int16(1))
	})
}

func TestALateBatchBeginsNoTransaction(t *testing.T) {
	inBothFlows(t, func(t *testing.T, kip890 bool) {
		x := openTransactor(dial(t, startWithTopic(t, 1)), kip890)
		x.write("a")
		late := *x
		expectCode(t, "committing", x.end(true), nil)
		late.wire = x.wire
		want := map[bool]*kerr.Error{false: kerr.TransactionAbortable, true: kerr.InvalidProducerEpoch}[kip890]
		expectCode(t, "the late batch", late.sendBatch("late"), want)
		equal(t, "the records", x.view(readUncommitted), "[a], stable 2 of 2, latest 2")
	})
}

func TestAnotherWriterCannotUseATransactionsSequence(t *testing.T) {
	inBothFlows(t, func(t *testing.T, kip890 bool) {
		b := testbroker.Start(t, server.Config{})
		createTopic(t, b, "t", 1)
		x := openTransactor(dial(t, b), kip890)
		x.write("first")
		forged := call[*kmsg.ProduceResponse](dial(t, b), produceRequest("t", 0, batchOf(x.numbering, "forged")))
		if forged.Topics[0].Partitions[0].ErrorCode == 0 {
			t.Error("a batch with the transaction's producer id was stored outside it")
		}
		x.write("second")
		expectCode(t, "committing", x.end(true), nil)
		committed := kafkaClient(t, b, kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		equal(t, "the records", valuesOf(poll(t, committed, 2)), []string{"0:first", "1:second"})
	})
}

func TestADelayedEndTxnDoesNotEndTheNextTransaction(t *testing.T) {
	inBothFlows(t, func(t *testing.T, kip890 bool) {
		b := startWithTopic(t, 1)
		stuck := dial(t, b)
		x := openTransactor(stuck, kip890)
		x.write("first")
		delayed := x.endRequest(true)
		x.wire = dial(t, b) // The client gives up on its connection, and sends the request again.
		expectCode(t, "the repeated commit", x.end(true), nil)
		x.write("second")

		stuck.send(delayed)
		if res, err := stuck.receive(delayed); kip890 {
			expectCode(t, "the delayed commit", must(res, err)(t).(*kmsg.EndTxnResponse).ErrorCode, kerr.ProducerFenced)
		} else if err == nil {
			t.Fatalf("the delayed commit was answered: %+v", res)
		}
		expectCode(t, "aborting the second", x.end(false), nil)
		equal(t, "the records", x.view(readCommitted), "[first], stable 4 of 4, latest 4")
	})
}

// The broker cannot tell such a client's transactions apart by their epochs, though its Produce says so.
func TestAClientThatMixesTheFlowsIsToldToRetry(t *testing.T) {
	t.Parallel()
	x := openTransactor(dial(t, startWithTopic(t, 1)), true)
	x.write("a")
	end := x.endRequest(true)
	end.Version = 4
	expectCode(t, "committing", call[*kmsg.EndTxnResponse](x.wire, end).ErrorCode, nil)
	expectCode(t, "the next batch", x.sendBatch("b"), kerr.NotLeaderForPartition)
	x.write("b")
	expectCode(t, "committing again", x.end(true), nil)
	equal(t, "the records", x.view(readCommitted), "[a b], stable 4 of 4, latest 4")
}

func TestATimeoutMustBeInRange(t *testing.T) {
	t.Parallel()
	x := &transactor{wire: dial(t, startWithTopic(t, 1))}
	for _, timeout := range []int32{-1, 0, 99, math.MaxInt32} {
		req := initRequest("x", -1, -1)
		req.TransactionTimeoutMillis = timeout
		expectCode(t, fmt.Sprint("a timeout of ", timeout), x.init(req), kerr.InvalidTransactionTimeout)
	}
}

package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func (b *broker) openProducer(name string) *arusv1.OpenProducerResponse {
	b.t.Helper()
	return must(b.OpenProducer(b.ctx, &arusv1.OpenProducerRequest{Name: name}))(b.t)
}

// begin opens a name, and returns its first transaction.
func (b *broker) begin(name string) *arusv1.Transaction {
	b.t.Helper()
	return b.openProducer(name).GetTransaction()
}

func following(t *arusv1.Transaction) *arusv1.Transaction {
	return &arusv1.Transaction{Producer: t.GetProducer(), Epoch: t.GetEpoch(), Number: t.GetNumber() + 1}
}

func (b *broker) trySendIn(t *arusv1.Transaction, topic string, partition int32, records *arusv1.Batch) error {
	return second(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: topic, Partition: &partition, Batch: records, Transaction: t}))
}

func (b *broker) sendIn(t *arusv1.Transaction, topic string, partition int32, values ...string) {
	b.t.Helper()
	must(0, b.trySendIn(t, topic, partition, batchOf(values...)))(b.t)
}

func (b *broker) tryCommit(t *arusv1.Transaction) error {
	return second(b.CommitTransaction(b.ctx, &arusv1.CommitTransactionRequest{Transaction: t}))
}

// commitAll commits a transaction, and returns the next.
func (b *broker) commitAll(t *arusv1.Transaction) *arusv1.Transaction {
	b.t.Helper()
	must(0, b.tryCommit(t))(b.t)
	return following(t)
}

// abortAll aborts a transaction, and returns the next.
func (b *broker) abortAll(t *arusv1.Transaction) *arusv1.Transaction {
	b.t.Helper()
	equal(b.t, "committed", must(b.AbortTransaction(b.ctx, &arusv1.AbortTransactionRequest{Transaction: t}))(b.t).GetCommitted(), false)
	return following(t)
}

func (b *broker) expectValues(topic string, partition int32, want string) {
	b.t.Helper()
	equal(b.t, fmt.Sprint("partition ", partition, " of ", topic), strings.Join(must(b.values(topic, partition))(b.t), " "), want)
}

func (b *broker) awaitValues(topic string, partition int32, want string) {
	b.t.Helper()
	b.eventually(fmt.Sprintf("partition %d of %s had %q", partition, topic, want), func() bool {
		values, err := b.values(topic, partition)
		return err == nil && strings.Join(values, " ") == want
	})
}

func (b *broker) transactions() []*arusv1.TransactionStatus {
	b.t.Helper()
	return must(b.ListTransactions(b.ctx, new(arusv1.ListTransactionsRequest)))(b.t).GetTransactions()
}

func TestReadersGetOnlyCommittedRecords(t *testing.T) {
	t.Parallel()
	for _, size := range []uint64{1, 3} {
		t.Run(fmt.Sprint(size, " brokers"), func(t *testing.T) {
			t.Parallel()
			brokers := []*broker{start(t)}
			if size > 1 {
				brokers = startCluster(t, size, Config{})
			}
			b := brokers[len(brokers)-1]
			b.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(3)), Replicas: new(int32(1))})
			reader := b.open(reading(&arusv1.Source{Topic: "t", Partitions: []int32{0}}))
			kept, dropped := b.begin("kept"), b.begin("dropped")
			b.put("t", 0, "before")
			for partition := range int32(3) {
				b.sendIn(dropped, "t", partition, "x1")
				b.sendIn(kept, "t", partition, "k1")
				b.sendIn(dropped, "t", partition, "x2", "x3")
			}
			b.put("t", 0, "after")
			b.expectValues("t", 0, "before")
			held := b.partition("t", 0)
			equal(t, "the end and who holds it back", fmt.Sprint(held.GetEndOffset(), held.GetHeldBack().GetOffset(), " ", held.GetHeldBack().GetProducer()), "6 1 dropped")

			b.commitAll(kept)
			b.expectValues("t", 1, "")
			b.sendIn(b.abortAll(dropped), "t", 0, "y")
			b.commitAll(following(dropped))
			for _, each := range brokers {
				each.expectValues("t", 0, "before k1 after y")
				each.expectValues("t", 1, "k1")
				each.expectValues("t", 2, "k1")
			}
			equal(t, "the session's records", reader.take(4), []string{"before", "k1", "after", "y"})
			reader.expectNoGap()
		})
	}
}

func TestARawFetchGivesNeitherAbortedRecordsNorFlags(t *testing.T) {
	t.Parallel()
	v := startGuarded(t, Config{}).overHTTP1()
	v.topic("t", 1)
	first := v.begin("p")
	v.sendIn(first, "t", 0, "kept")
	v.sendIn(v.commitAll(first), "t", 0, "dropped")
	fetch := func() []*arusv1.Batch {
		return must(v.Fetch(v.ctx, &arusv1.FetchRequest{Topic: "t", Raw: true}))(t).GetBatches()
	}
	equal(t, "the flags of a committed batch", fetch()[0].GetFlags(), 0)
	v.abortAll(following(first))
	v.put("t", 0, "plain")
	equal(t, "the records", valuesOf(fetch()), []string{"kept", "plain"})
}

func TestOpeningANameFencesItsHolderAndSettlesItsCommits(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	committed := b.begin("relay")
	b.sendIn(committed, "t", 0, "a")
	must(b.CommitTransaction(b.ctx, &arusv1.CommitTransactionRequest{Transaction: committed, Checkpoint: []byte("row 7")}))(t)
	open := following(committed)
	b.sendIn(open, "t", 0, "b")

	b = b.afterPowerCut()
	opened := b.openProducer("relay")
	equal(t, "the checkpoint", string(opened.GetCheckpoint()), "row 7")
	equal(t, "the last commit", opened.GetLastCommitted(), committed)
	refused(t, b.trySendIn(open, "t", 0, batchOf("late")), errs.ProducerFenced)
	refused(t, second(b.CommitTransaction(b.ctx, &arusv1.CommitTransactionRequest{Transaction: open, Checkpoint: []byte("row 8")})), errs.ProducerFenced)
	b.sendIn(opened.GetTransaction(), "t", 0, "c")
	b.commitAll(opened.GetTransaction())

	b.commitAll(committed) // A repeat is still answered truly.
	equal(t, "an abort finds it committed", must(b.AbortTransaction(b.ctx, &arusv1.AbortTransactionRequest{Transaction: committed}))(t).GetCommitted(), true)
	b = b.afterPowerCut()
	b.awaitValues("t", 0, "a c")
	equal(t, "the checkpoint after a commit with none", string(b.openProducer("relay").GetCheckpoint()), "row 7")

	equal(t, "found", must(b.DeleteProducer(b.ctx, &arusv1.DeleteProducerRequest{Name: "relay"}))(t).GetFound(), true)
	equal(t, "the checkpoint after a deletion", b.openProducer("relay").Checkpoint == nil, true)
	refused(t, b.tryCommit(committed), errs.UnknownProducer)
}

func TestALateBatchOrCommitCannotTouchTheNextTransaction(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	aborted := b.begin("p")
	stream := must(b.Produce(b.ctx))(t)
	send := func(in *arusv1.Transaction, value string) error {
		must(0, stream.Send(&arusv1.ProduceRequest{Sends: []*arusv1.Send{{Topic: "t", Partition: new(int32), Batch: batchOf(value), Transaction: in}}}))(t)
		for {
			if results := must(stream.Receive())(t).GetResults(); len(results) > 0 {
				return errs.FromProto(results[0].GetOutcomes()[0].GetNotStored())
			}
		}
	}
	must(0, send(aborted, "a"))(t)
	next := b.abortAll(aborted)
	// The stream knows that the partition was added to the transaction, so it is the partition that must refuse these.
	refused(t, send(aborted, "late"), errs.TransactionEnded)
	b.sendIn(next, "t", 0, "b")
	refused(t, send(aborted, "later"), errs.TransactionEnded)

	refused(t, b.tryCommit(aborted), errs.TransactionAborted)
	b.expectValues("t", 0, "")
	refused(t, b.tryCommit(following(next)), errs.InvalidRequest)
	b.commitAll(next)
	b.expectValues("t", 0, "b")
}

func TestARepeatedBatchIsAcknowledgedOnlyInItsOwnTransaction(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	aborted := b.begin("p")
	must(0, b.trySendIn(aborted, "t", 0, numbered(7, 0, "a")))(t)
	next := b.abortAll(aborted)
	refused(t, b.trySendIn(next, "t", 0, numbered(7, 0, "a")), errs.InvalidRequest)
	must(0, b.trySendIn(next, "t", 0, numbered(7, 1, "a")))(t)
	refused(t, b.trySendIn(next, "t", 0, numbered(7, 0, "a")), errs.InvalidRequest)

	b = b.afterPowerCut()
	b.eventually("the repeat was acknowledged", func() bool { return b.trySendIn(next, "t", 0, numbered(7, 1, "a")) == nil })
	b.commitAll(next)
	b.expectValues("t", 0, "a")
}

func TestATransactionEndsAtItsTimeoutOrByAnOperator(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 2)
	stuck := b.begin("stuck")
	b.sendIn(stuck, "t", 1, "x")
	b.put("t", 1, "behind")
	listed := b.transactions()[0]
	equal(t, "the listing", fmt.Sprint(listed.GetState(), listed.GetTopics()[0].GetPartitions()), "TRANSACTION_STATE_OPEN [1]")
	aborted := must(b.ForceAbortTransaction(b.ctx, &arusv1.ForceAbortTransactionRequest{Producer: "stuck"}))(t).GetAborted()
	equal(t, "the one aborted", aborted.GetTransaction(), stuck)
	b.expectValues("t", 1, "behind")
	equal(t, "the transactions left", len(b.transactions()), 0)
	refused(t, b.tryCommit(stuck), errs.TransactionAborted)

	dead := must(b.OpenProducer(b.ctx, &arusv1.OpenProducerRequest{Timeout: durationpb.New(time.Second)}))(t).GetTransaction()
	b.sendIn(dead, "t", 0, "x")
	b.put("t", 0, "behind")
	b = b.afterPowerCut()
	b.awaitValues("t", 0, "behind")
	err := b.tryCommit(dead)
	refused(t, err, errs.TransactionAborted)
	equal(t, "the error names the timeout: "+err.Error(), strings.Contains(err.Error(), "timeout of 1s"), true)
	b.commitAll(following(dead))
}

func TestAnAtomicPublishStoresAllOrNothing(t *testing.T) {
	t.Parallel()
	b := start(t)
	full := &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}}
	b.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(2)), Retention: full, RetentionBytes: new(int64(64 << 10))})
	request := &arusv1.PublishRequest{Topic: "t", Batch: jobs("a1", "b1", "c1", "d1", "e1", "f1"), Atomic: true}
	equal(t, "partitions", len(must(b.Publish(b.ctx, request))(t).GetOutcomes()), 2)
	first := must(b.values("t", 0))(t)
	equal(t, "records", len(first)+len(must(b.values("t", 1))(t)), 6)

	b.put("t", 1, strings.Repeat("x", 64<<10))
	refused(t, second(b.Publish(b.ctx, request)), errs.TopicFull)
	b.expectValues("t", 0, strings.Join(first, " "))
	all := must(b.ListTransactions(b.ctx, &arusv1.ListTransactionsRequest{WithIdle: true}))(t)
	equal(t, "the names left", len(all.GetTransactions()), 0)
}

func TestLagSeeksAndTrimsStopAtAnOpenTransaction(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("g", streamMode, whole("t"))
	first := b.begin("p")
	b.sendIn(first, "t", 0, "x", "x")
	open := b.abortAll(first)
	b.put("t", 0, "a")
	b.sendIn(open, "t", 0, "b", "c")
	equal(t, "the lag", b.group("g").GetSummary().GetLag(), 1)
	equal(t, "where latest is", b.seekGroup("g", theEnd)[0].GetToOffset(), 3)
	refused(t, second(b.TrimTopic(b.ctx, &arusv1.TrimTopicRequest{Name: "t", Before: at(4)})), errs.OffsetOutOfRange)
	must(b.TrimTopic(b.ctx, &arusv1.TrimTopicRequest{Name: "t", Before: at(1)}))(t)
	b.commitAll(open)
	equal(t, "the lag after the commit", b.group("g").GetSummary().GetLag(), 2)
	b.expectValues("t", 0, "a b c")
}

func TestANewCoordinatorWritesTheMarkersOfADecidedTransaction(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	coordinator := brokers[brokers[0].cluster().GetCoordinator()-1]
	coordinator.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(3)), Replicas: new(int32(1))})
	coordinator.topic("replicated", 1)
	open := coordinator.begin("p")
	away := int32(slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return brokers[coordinator.partition("t", i).GetLeader()-1] != coordinator }))
	holder := brokers[coordinator.partition("t", int(away)).GetLeader()-1]
	coordinator.sendIn(open, "t", away, "a")
	coordinator.sendIn(open, "replicated", 0, "b")

	holder.crash()
	coordinator.commitAll(open)
	equal(t, "the state", coordinator.transactions()[0].GetState(), arusv1.TransactionState_TRANSACTION_STATE_COMMITTING)
	coordinator.crash()
	holder = holder.restartOn(holder.disk)
	holder.awaitValues("t", away, "a")
	holder.awaitValues("replicated", 0, "b")
}

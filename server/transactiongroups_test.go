package server_test

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func (s *session) id() string {
	s.t.Helper()
	return next(s, (*arusv1.Event).GetOpened).GetSessionId()
}

func TestATransactionCommitsAStreamGroupsOffsets(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	coordinator := brokers[0].cluster().GetCoordinator()
	b, other := brokers[coordinator%3], brokers[(coordinator+1)%3] // The commit, the session and the coordinator are on three brokers.
	b.topic("in", 1)
	b.topic("out", 1)
	b.put("in", 0, "a", "b", "c")
	s := other.join(member("g", "m", "in"))
	id, epoch := s.id(), s.assigned()[0].GetEpoch()
	s.take(3)
	commitWith := func(in *arusv1.Transaction, offset int64) error {
		commits := []*arusv1.Commit{{Epoch: epoch, Offset: offset}}
		return second(b.CommitTransaction(b.ctx, &arusv1.CommitTransactionRequest{Transaction: in, SessionId: id, Commits: commits}))
	}
	open := b.begin("worker")
	b.sendIn(open, "out", 0, "A")
	must(0, commitWith(open, 1))(t)
	must(0, commitWith(open, 1))(t)
	equal(t, "the lag", b.group("g").GetSummary().GetLag(), 2)

	for _, offset := range []int64{1, 4} { // One repeats work, and the other was never delivered.
		open = following(open)
		b.sendIn(open, "out", 0, "wrong")
		refused(t, commitWith(open, offset), errs.TransactionAborted)
	}
	open = following(open)
	b.sendIn(open, "out", 0, "stale")
	b.seekGroup("g", at(1))
	refused(t, commitWith(open, 3), errs.TransactionAborted)
	b.expectValues("out", 0, "A")
	equal(t, "the lag after the refusals", b.group("g").GetSummary().GetLag(), 2)
}

func TestATransactionAcksAQueuesRecords(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2")
	b.topic("out", 1)
	s := b.join(member("q", "m"))
	id, first := s.id(), s.delivery()
	ackWith := func(in *arusv1.Transaction, offset int64) error {
		acks := []*arusv1.Offsets{{Epoch: first.GetEpoch(), Offsets: []int64{offset}}}
		return second(b.CommitTransaction(b.ctx, &arusv1.CommitTransactionRequest{Transaction: in, SessionId: id, Acks: acks}))
	}
	open := b.begin("")
	b.sendIn(open, "out", 0, "A1")
	must(0, ackWith(open, 0))(t)
	equal(t, "the key's next record", s.take(1), []string{"a2"})

	open = following(open)
	b.sendIn(open, "out", 0, "A1 again")
	refused(t, ackWith(open, 0), errs.TransactionAborted)
	must(0, ackWith(following(open), 1))(t)
	b = b.afterPowerCut()
	b.awaitLag("q", 0)
	b.expectValues("out", 0, "A1")
}

func TestAQueueGetsNoAbortedRecord(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	s := b.join(member("q", "m"))
	open := b.begin("p")
	b.sendIn(open, "t", 0, "dropped")
	b.put("t", 0, "plain")
	b.abortAll(open)
	equal(t, "the records", s.take(1), []string{"plain"})
	equal(t, "the lag", b.group("q").GetSummary().GetLag(), 1)
}

func TestACommitGetsItsAnswerThoughItsSessionsBrokerIsDown(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	coordinator := brokers[0].cluster().GetCoordinator()
	b, other := brokers[coordinator-1], brokers[coordinator%3]
	b.topic("in", 1)
	b.put("in", 0, "a", "b")
	s := other.join(member("g", "m", "in"))
	id, epoch := s.id(), s.assigned()[0].GetEpoch()
	s.take(2)
	commitWith := func(in *arusv1.Transaction, offset int64) error {
		commits := []*arusv1.Commit{{Epoch: epoch, Offset: offset}}
		return second(b.CommitTransaction(b.ctx, &arusv1.CommitTransactionRequest{Transaction: in, SessionId: id, Commits: commits}))
	}
	committed := b.begin("worker")
	must(0, commitWith(committed, 1))(t)
	other.crash()
	b.eventually("the repeat was answered", func() bool { return commitWith(committed, 1) == nil })
	refused(t, commitWith(following(committed), 2), errs.TransactionAborted)
}

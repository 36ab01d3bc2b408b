package consumergroup

import (
	"strings"
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

func transaction(epoch, number uint64) *arusv1.Transaction {
	return &arusv1.Transaction{Producer: "p", Epoch: epoch, Number: number}
}

func marker(t *arusv1.Transaction, commit bool) EndTransaction {
	return EndTransaction{Group: "g", Marker: &stored.Marker{Transaction: t, Commit: commit}}
}

func prepareOffset(session Session, t *arusv1.Transaction, epoch Epoch, offset int64) Prepare {
	return Prepare{Session: session, Transaction: t, Commits: []*arusv1.Commit{{Epoch: uint64(epoch), Offset: offset}}}
}

func prepareAcks(session Session, t *arusv1.Transaction, offsets ...int64) Prepare {
	return Prepare{Session: session, Transaction: t, Acks: []*arusv1.Offsets{{Epoch: uint64(first), Offsets: offsets}}}
}

func TestAPendingOffsetIsCommittedOnlyByItsOwnMarker(t *testing.T) {
	w, open := newWorld(t), transaction(1, 2)
	w.expect(join(1, "a", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(prepareOffset(1, open, e(1, 1), 5))
	w.expect(prepareOffset(1, open, e(1, 1), 5))
	w.expect(prepareOffset(1, open, e(1, 1), 6), "INVALID_REQUEST")
	w.expect(prepareOffset(1, transaction(2, 1), e(1, 1), 6), "UNAVAILABLE")
	w.expect(Fail{Session: 1, Epoch: e(1, 1), Offset: 2, Reject: true}, "UNAVAILABLE")
	w.expect(Seek{Group: "g", Targets: []Target{{TopicID: "t", Offset: 1}}}, "UNAVAILABLE")
	w.expect(marker(transaction(1, 1), true))
	w.expect(marker(open, true), "1: committed e1.1 to 5")
	w.expect(marker(open, true))
	w.expect(prepareOffset(1, transaction(1, 3), e(1, 1), 5), "COMMIT_BEHIND")
}

func TestAPartitionsNextOwnerWaitsForTheLastOnesTransaction(t *testing.T) {
	for commit, want := range map[bool]string{true: "1: assigned t/0@5=e2.2", false: "1: assigned t/0@0=e2.2"} {
		w, orders, open := newWorld(t), topic("t", 1), transaction(1, 1)
		w.expect(join(1, "a", orders), "1: assigned t/0@0=e1.1")
		w.expect(prepareOffset(1, open, e(1, 1), 5))
		w.failOver()
		w.expect(join(1, "b", orders), "1: assigned")
		w.wait(10*time.Second, "1: assigned t/0@0=e2.1(held)")
		w.expect(marker(open, commit), want)
	}
}

func TestARecordThatATransactionMayAckIsGivenToNobodyElse(t *testing.T) {
	for commit, want := range map[bool]string{true: "2: granted t [1]", false: "2: granted t [0]"} {
		for _, failOver := range []bool{false, true} {
			p, open := newQueueWorld(t, nil, oneLog("aab")), transaction(1, 1)
			p.expect(worker(1, "x", 1), "1: enlisted", "1: granted t [0]")
			p.expect(prepareAcks(1, open, 0, 2), "NOT_ASSIGNED")
			p.expect(prepareAcks(1, open, 0))
			p.expect(prepareAcks(1, transaction(2, 1), 0), "UNAVAILABLE")
			p.expect(ClientLost{Session: 1})
			p.expect(Leave{1})
			if failOver {
				p.failOver()
			}
			p.expect(worker(2, "y", 9), "2: enlisted", "2: granted t [2]")
			p.expect(marker(open, commit), want)
		}
	}
}

func TestAMemberKeepsItsRecordsAfterAnAbortAndCannotAckThemTwice(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("aa"))
	p.expect(worker(1, "x", 9), "1: enlisted", "1: granted t [0]")
	p.expect(prepareAcks(1, transaction(1, 1), 0))
	p.expect(marker(transaction(1, 1), false))
	p.expect(prepareAcks(1, transaction(1, 2), 0, 0))
	p.expect(marker(transaction(1, 2), true), "1: granted t [1]")
	p.expect(prepareAcks(1, transaction(1, 3), 0), "NOT_ASSIGNED")
}

func TestPrefetchGrowsHoweverSlowlyTransactionsCommit(t *testing.T) {
	p, paced := newQueueWorld(t, nil, oneLog(strings.Repeat("-", 30))), join(1, "x")
	paced.Concurrency = 1
	p.expect(paced, "1: enlisted", "1: granted t [0]")
	commitSlowly := func(number uint64, want string, offsets ...int64) {
		p.expect(prepareAcks(1, transaction(1, number), offsets...))
		p.wait(time.Second)
		p.wait(time.Second)
		p.expect(marker(transaction(1, number), true), want)
	}
	commitSlowly(1, "1: granted t [1 2 3]", 0)
	commitSlowly(2, "1: granted t [4 5 6 7 8 9 10]", 1, 2, 3)

	// If its handlers become slow, it stops hoarding.
	commitSlowly(3, "1: granted t [11]", 4)
	p.expect(prepareAcks(1, transaction(1, 4), 5))
	p.expect(marker(transaction(1, 4), true))
}

func TestADeletedGroupLeavesNoPendingCommit(t *testing.T) {
	w := newWorld(t)
	w.expect(join(1, "a", topic("t", 1)), "1: assigned t/0@0=e1.1")
	w.expect(prepareOffset(1, transaction(1, 1), e(1, 1), 5))
	w.expect(Leave{1})
	w.expect(Delete{Group: "g"}, "intent 1, sequence 0: delete")
	w.expect(marker(transaction(1, 1), true))
	w.expect(Finish{Group: "g", Intent: 1})
	if left, err := stored.Dump(w.db, stored.Key(Prefix)); err != nil || len(left) > 0 {
		t.Fatal(left, err)
	}
}

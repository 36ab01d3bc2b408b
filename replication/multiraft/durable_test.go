package multiraft_test

import (
	"errors"
	"strings"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/raftlog"
)

// candidacy asks for a vote in term 5, with a log that ends at an index.
func candidacy(index uint64) *raftpb.Message {
	return &raftpb.Message{Term: new(uint64(5)), LogTerm: new(uint64(1)), Index: &index}
}

func granted(m message) bool { return kind(raftpb.MsgVoteResp)(m) && !m.GetReject() }

func TestAVoteIsSyncedBeforeItIsGiven(t *testing.T) {
	script(t, 3, func(r *rig) {
		r.start(r.b3)
		r.b3.disk.stateSyncs.hold()
		r.inject(r.b1, r.b3, raftpb.MsgVote, candidacy(r.b3.lastIndex()))
		r.pass(aWhile)
		r.expect(len(r.sent(granted)) == 0, "it voted before its disk had the vote")

		r.b3.disk.stateSyncs.release()
		r.await("it votes", func() bool { return len(r.sent(granted)) == 1 })
	})
}

func TestAPowerCutAllowsNoSecondVoteInATerm(t *testing.T) {
	script(t, 3, func(r *rig) {
		r.start(r.b3)
		end := r.b3.lastIndex()
		r.inject(r.b2, r.b3, raftpb.MsgVote, candidacy(end-1)) // It learns of the term first, and votes later.
		r.inject(r.b1, r.b3, raftpb.MsgVote, candidacy(end))
		r.expect(len(r.sent(granted, to(r.b1))) == 1, "it did not vote")

		r.cutPower(r.b3)
		r.start(r.b3)
		r.forget()
		r.inject(r.b2, r.b3, raftpb.MsgVote, candidacy(end))
		r.expect(len(r.sent(kind(raftpb.MsgVoteResp))) == 1, "it did not answer")
		r.expect(len(r.sent(granted)) == 0, "it voted twice")
	})
}

func TestAFollowerSyncsTheTermAndThenTheEntriesAndThenReplies(t *testing.T) {
	script(t, 3, func(r *rig) {
		r.start(r.b3)
		end, term := r.b3.lastIndex(), uint64(5)
		r.b3.disk.stateSyncs.hold()
		r.b3.disk.logSyncs.hold()
		r.inject(r.b1, r.b3, raftpb.MsgApp, &raftpb.Message{
			Term: &term, LogTerm: new(uint64(1)), Index: &end, Entries: []*raftpb.Entry{{Term: &term, Index: new(end + 1)}},
		})
		r.expect(r.b3.lastIndex() == end, "it wrote an entry of a term that its disk does not have")

		r.b3.disk.stateSyncs.release()
		r.pass(promptly)
		r.expect(r.b3.lastIndex() == end+1, "it did not write the entry")
		r.expect(len(r.sent(kind(raftpb.MsgAppResp))) == 0, "it replied before the entry was synced")

		r.b3.disk.logSyncs.release()
		r.await("it replies", func() bool { return len(r.sent(kind(raftpb.MsgAppResp))) == 1 })
	})
}

func TestAWriteIsAcknowledgedOnlyOnceAMajorityHasSyncedIt(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.disk.logSyncs.hold()
		r.b2.disk.logSyncs.hold()
		s := r.b1.send("a")
		r.pass(aWhile)
		r.expect(!s.ended.Load(), "the send ended (%v) when one disk had it", s.err)
		r.expectWords("", r.b1, r.b2, r.b3)

		r.b1.disk.logSyncs.release()
		r.check(s.wait().err)
		r.cutPower(r.b1, r.b2, r.b3)
		r.start(r.b1, r.b2)
		r.expectWords("a", r.b1, r.b2)
	})
}

func TestAFailedSyncIsNeverAcknowledged(t *testing.T) {
	trio(t, func(r *rig) {
		r.stop(r.b3)
		r.b2.disk.FailSyncs(errDisk)
		s := r.b1.send("a").wait()
		r.expect(errors.Is(s.err, errs.OutcomeUnknown), "the send ended with %v", s.err)
		r.expect(errors.Is(r.b2.Err(), errs.StorageFailed), "the follower's error is %v", r.b2.Err())
	})
}

func TestNothingIsAppliedPastTheSyncedLog(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a b")
		r.expectWords("a b", r.b3)
		synced := r.b3.lastIndex()
		r.b3.disk.logSyncs.hold()
		r.b1.write("c")
		r.pass(aWhile)
		r.expect(r.b3.lastIndex() > synced, "the follower did not write the entry")
		r.expect(r.b3.Applied() == synced, "it applied entry %d, and has synced %d", r.b3.Applied(), synced)

		r.b1.trim(1) // Applying this would sync the applied index.
		r.pass(aWhile)
		r.cutPower(r.b3)
		r.start(r.b3)
		r.expectWords("b c", r.b3)
	})
}

func TestAnEntryThatWasReplacedIsNotAppliedAfterAPowerCut(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a")
		r.drop(touching(r.b1))
		r.b1.send("lost")
		r.pass(promptly)
		r.cutPower(r.b1)
		r.awaitLeader(r.b2, r.b3).write("b")

		r.start(r.b1)
		r.pass(aWhile)
		r.expect(r.b1.Committed().End <= 1, "on its own, it serves %q", r.b1.words())
		r.heal()
		r.expectWords("a b", r.b1, r.b2, r.b3)
	})
}

func TestAReplicaPutBackFromAnOldCopyLeavesItsGroup(t *testing.T) {
	trio(t, func(r *rig) {
		backup := r.b3.disk.CutPower()
		r.b1.write("a")
		r.expectWords("a", r.b3)
		r.stop(r.b3)
		r.b3.disk = &disk{Disk: backup}
		r.start(r.b3)
		r.await("it ends", func() bool { return r.b3.Err() != nil })
		r.expect(raftlog.Damaged(r.b3.Damage()), "it is not to be rebuilt: %v", r.b3.Err())
		r.b1.write("b")
	})
}

// No peer can tell that broker 2 is an old copy, since this rig has no boot chains.
func TestAReplicaKeepsCommittedEntriesThatItsLeaderLacks(t *testing.T) {
	trio(t, func(r *rig) {
		backup := r.b2.disk.CutPower()
		r.stop(r.b3)
		r.b1.write("a b c")
		r.stop(r.b1, r.b2)
		r.b2.disk = &disk{Disk: backup}
		r.start(r.b2, r.b3)
		r.awaitLeader(r.b2, r.b3).write("other")

		r.start(r.b1)
		r.await("it ends", func() bool { return r.b1.Err() != nil })
		r.expect(raftlog.Damaged(r.b1.Damage()), "it is not to be rebuilt: %v", r.b1.Err())
		_, kept, _ := strings.Cut(r.b1.Err().Error(), "entries are kept in ")
		r.check(r.b1.storage.Remove(folder)) // As a rebuild does.
		reports, err := partitions.Inspect(kept, partitions.InspectOptions{FS: r.b1.disk})
		r.check(err)
		r.expect(reports[0].Records == 3, "%s has %d records", kept, reports[0].Records)
	})
}

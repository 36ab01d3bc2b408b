package multiraft_test

import (
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

// solo runs a test on a group whose one voter is broker 1.
func solo(t *testing.T, play func(r *rig)) {
	script(t, 1, func(r *rig) {
		r.start(r.b1)
		r.awaitLeader(r.b1)
		play(r)
	})
}

// move places the replicas, and waits until the first leads just these voters.
func (r *rig) move(brokers ...*broker) {
	r.Helper()
	r.place(brokers...)
	r.await("the move is done", func() bool {
		m := brokers[0].group.Members()
		return brokers[0].term() != 0 && len(m.All()) == len(brokers) &&
			!slices.ContainsFunc(brokers, func(b *broker) bool { return !m.Votes(b.id) })
	})
}

// entriesAfterASnapshot spares the first append, whose refusal calls for the snapshot.
func entriesAfterASnapshot() pattern {
	seen := false
	return func(m message) bool {
		seen = seen || kind(raftpb.MsgSnap)(m)
		return seen && withEntries(m)
	}
}

func TestAJoinerStartsFromASnapshotEvenOfAWholeLog(t *testing.T) {
	solo(t, func(r *rig) {
		r.b1.write("a b")
		r.start(r.b2)
		r.move(r.b1, r.b2)
		r.expect(len(r.sent(kind(raftpb.MsgSnap))) > 0, "it was sent no snapshot")
		r.expectWords("a b", r.b2)
	})
}

func TestASnapshotMakesNoVoterWithoutTheRecords(t *testing.T) {
	solo(t, func(r *rig) {
		r.b1.write("a b c d")
		r.b1.trim(2)
		r.drop(entriesAfterASnapshot())
		r.start(r.b2)
		r.place(r.b1, r.b2)
		r.pass(aWhile)
		r.expect(r.b2.Committed().Start == 2, "after the snapshot, it has %v", r.b2.Committed())
		r.expect(!r.b1.Members().Votes(r.b2.id), "it votes, and serves %v", r.b2.Committed())

		r.heal()
		r.move(r.b2)
		r.stop(r.b1)
		r.b2.write("e")
		r.expectWords("c d e", r.b2)
	})
}

func TestASnapshotCarriesTheProducersOfTrimmedRecords(t *testing.T) {
	trio(t, func(r *rig) {
		words := []string{"a", "b", "c", "d"}
		r.stop(r.b3)
		for i, word := range words {
			r.check(r.b1.sendAs(7, uint64(i), word).wait().err)
		}
		r.b1.trim(2)
		r.check(r.b1.sendAs(7, 4, "e").wait().err) // No checkpoint has this one yet.
		r.start(r.b3)
		r.expectWords("c d e", r.b3)
		r.cutPower(r.b3)
		r.start(r.b3)
		r.move(r.b3, r.b1, r.b2)

		for i, word := range append(words, "e") {
			s := r.b3.sendAs(7, uint64(i), word).wait()
			r.expect(s.err == nil && s.Duplicate && s.BaseOffset == int64(i), "a repeat of batch %d got %+v, %v", i, s.Stored, s.err)
		}
		r.check(r.b3.sendAs(7, 5, "f").wait().err)
		r.expectWords("c d e f", r.b1, r.b2, r.b3)
	})
}

func TestASnapshotCarriesTheCurrentMembersAndOlderEntriesDoNotUndoThem(t *testing.T) {
	solo(t, func(r *rig) {
		r.start(r.b2, r.b3)
		r.move(r.b1, r.b2)
		r.drop(to(r.b3), entriesAfterASnapshot())
		r.place(r.b1, r.b2, r.b3)
		r.pass(aWhile)
		current := r.b1.Members()
		r.expect(current.Has(r.b3.id) && proto.Equal(r.b3.Members(), current), "it has the members %v, not %v", r.b3.Members(), current)

		start := r.b3.lastIndex()
		lost := r.sent(to(r.b3), withEntries, func(m message) bool { return m.GetIndex() == start })
		r.expect(len(lost) > 0, "no entries followed the snapshot")
		older := proto.CloneOf(lost[0].Message)
		older.Entries = older.Entries[:len(older.Entries)-1] // All but the change that let it in.
		r.inject(r.b1, r.b3, raftpb.MsgApp, older)
		r.expect(r.b3.Applied() == current.GetIndex()-1, "it has applied up to entry %d", r.b3.Applied())
		r.expect(proto.Equal(r.b3.Members(), current), "it went back to the members %v", r.b3.Members())

		r.heal()
		r.move(r.b3, r.b1, r.b2)
	})
}

func TestAGroupGrownFromOneVoterCannotLeadAloneAfterAPowerCut(t *testing.T) {
	solo(t, func(r *rig) {
		r.b1.write("a")
		r.start(r.b2, r.b3)
		r.move(r.b1, r.b2, r.b3)
		r.pass(aWhile)
		end := r.b1.lastIndex()
		r.cutPower(r.b1)
		r.awaitLeader(r.b2, r.b3).write("b")

		r.b1.boot() // The others cannot be reached.
		r.pass(aWhile)
		r.expect(r.b1.lastIndex() == end && !r.b1.claimsLead(), "it was elected beside the others' leader")

		r.setLive(r.b1, true)
		r.expectWords("a b", r.b1, r.b2, r.b3)
	})
}

func TestAChangeOfMembersIsSyncedBeforeAnyoneHearsOfIt(t *testing.T) {
	solo(t, func(r *rig) {
		r.start(r.b2)
		r.pass(aWhile)
		r.b1.disk.stateSyncs.hold()
		r.place(r.b1, r.b2)
		r.pass(aWhile)
		r.expect(len(r.sent(to(r.b2))) == 0 && !r.b1.Members().Has(r.b2.id), "it acted on members that its disk does not have")

		r.b1.disk.stateSyncs.release()
		r.move(r.b1, r.b2)
	})
}

// Two changes behind, it could be elected by voters that have nothing in common with the real ones.
func TestAReplicaThatRestartsIsAtMostOneChangeOfMembersBehindItsLog(t *testing.T) {
	for step, hasBoth := 1, false; !hasBoth && !t.Failed(); step++ {
		trio(t, func(r *rig) {
			r.setLive(r.b3, false)
			for range 2 {
				r.place(r.b1, r.b2, r.b3)
				r.pass(aWhile)
			}
			killed := make(chan *simdisk.Disk, 1)
			r.b3.disk.KillAfter(step, func(d *simdisk.Disk) { killed <- d })
			r.setLive(r.b3, true)
			r.await("it is killed while it catches up", func() bool { return len(killed) > 0 })
			r.stop(r.b3)
			r.b3.disk = &disk{Disk: <-killed}

			r.b3.boot()
			r.pass(aWhile)
			its, current := r.b3.Members(), r.b1.Members()
			hasBoth = r.b3.lastIndex() == current.GetIndex()
			r.expect(!hasBoth || its.GetVersion() >= current.GetVersion()-1, "killed at step %d, it has %v, and its leader %v", step, its, current)
		})
	}
}

func TestALearnerWithTheLongestLogHearsOfItsPromotionFromACandidate(t *testing.T) {
	solo(t, func(r *rig) {
		r.start(r.b2)
		end, term := r.b1.lastIndex(), r.b1.term()
		promotion := end + 2 // The first change adds the learner.
		r.drop(to(r.b2), func(m message) bool { return m.GetIndex()+uint64(len(m.GetEntries())) >= promotion })
		r.place(r.b1, r.b2)
		r.await("the leader has promoted it", func() bool { return r.b1.Members().Votes(r.b2.id) })
		sent := r.sent(to(r.b2), withEntries)
		entries := sent[len(sent)-1].GetEntries()
		r.cutPower(r.b1)

		// The leader had sent one more entry, which its own disk never got.
		r.inject(r.b1, r.b2, raftpb.MsgApp, &raftpb.Message{
			Term: &term, LogTerm: &term, Index: new(promotion - 1), Commit: new(promotion - 1),
			Entries: []*raftpb.Entry{entries[len(entries)-1], {Term: &term, Index: new(promotion + 1)}},
		})
		r.expect(r.b2.lastIndex() > promotion && !r.b2.Members().Votes(r.b2.id), "it has %d entries and %v", r.b2.lastIndex(), r.b2.Members())
		r.heal()
		r.start(r.b1)
		r.awaitLeader(r.b1, r.b2).write("a")
	})
}

func TestAReadThatWaitsForAVoterEndsWhenThatVoterIsRemoved(t *testing.T) {
	script(t, 2, func(r *rig) {
		r.start(r.b1, r.b2)
		r.awaitLeader(r.b1)
		r.drop(kind(raftpb.MsgHeartbeatResp))
		confirmed := make(chan error, 1)
		r.check(r.b1.WhenConfirmed(func(err error) { confirmed <- err }))
		r.place(r.b1)
		r.await("the read ends", func() bool { return len(confirmed) > 0 })
		r.check(<-confirmed)
	})
}

func TestAMinorityGoesOnOnlyByCommand(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a")
		r.pass(aWhile)
		r.stop(r.b1, r.b2)
		r.place(r.b3)
		r.pass(aWhile)
		r.expect(!r.b3.claimsLead() && len(r.b3.Members().GetVoters()) == 3, "it went on alone")

		r.check(r.b3.ForceConfiguration())
		r.awaitLeader(r.b3).write("b")
		r.expectWords("a b", r.b3)
	})
}

package multiraft_test

import (
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"
)

// expectQuiesced lets the group settle, and fails if it then says anything.
func (r *rig) expectQuiesced() {
	r.Helper()
	r.pass(aWhile)
	r.forget()
	r.pass(time.Minute)
	r.expect(len(r.sent()) == 0, "a group with nothing to do sent %d messages", len(r.sent()))
}

func TestAnIdleGroupSendsNothingAndKeepsItsLeader(t *testing.T) {
	trio(t, func(r *rig) {
		term := r.b1.term()
		r.b1.write("a")
		r.expectQuiesced()
		r.b1.write("b")
		r.expect(r.b1.term() == term, "the term went from %d to %d", term, r.b1.term())
	})
}

func TestAGroupStaysAwakeWhileALiveFollowerLacksAnEntry(t *testing.T) {
	trio(t, func(r *rig) {
		r.drop(to(r.b3), kind(raftpb.MsgApp))
		r.b1.write("a")
		r.expectWords("", r.b3)
		r.heal()
		r.expectWords("a", r.b3)
		r.expectQuiesced()
	})
}

func TestAFollowerQuiescesWithTheLastCommit(t *testing.T) {
	trio(t, func(r *rig) {
		r.drop(to(r.b3), func(m message) bool { return !withEntries(m) && !m.envelope.GetQuiesce() })
		r.b1.write("a")
		r.expectWords("a", r.b3)
		r.expectQuiesced()
	})
}

func TestAGroupQuiescesWithoutAFollowerThatIsDownAndWakesWhenItIsBack(t *testing.T) {
	trio(t, func(r *rig) {
		r.setLive(r.b3, false)
		r.b1.write("a")
		r.expectQuiesced()
		r.drop(from(r.b3), func(m message) bool { return !kind(raftpb.MsgHeartbeatResp, raftpb.MsgAppResp)(m) }) // It only answers.
		r.setLive(r.b3, true)
		r.expectWords("a", r.b3)
	})
}

func TestAQuiescedGroupReplacesItsLeaderWithoutWaitingForATimeout(t *testing.T) {
	for name, lose := range map[string]func(r *rig){
		"its broker falls silent":       func(r *rig) { r.setLive(r.b1, false) },
		"its broker restarts unnoticed": func(r *rig) { r.b1.halt(); r.b1.boot() },
		"its replica ends":              func(r *rig) { r.b1.Stop(errDisk) },
		"its disk fails":                func(r *rig) { r.b1.disk.FailWrites(errDisk); r.drop(withEntries, from(r.b1)); r.b1.send("lost") },
	} {
		t.Run(name, func(t *testing.T) {
			trio(t, func(r *rig) {
				term := r.b1.term()
				lose(r)
				r.within(promptly, "there is a new leader", func() bool { return max(r.b1.term(), r.b2.term(), r.b3.term()) > term })
			})
		})
	}
}

func TestAQuiescedLeaderThatIsCutOffStepsDown(t *testing.T) {
	trio(t, func(r *rig) {
		r.setLive(r.b1, false)
		r.await("it steps down", func() bool { return !r.b1.claimsLead() })
		r.expectQuiesced()
	})
}

func TestAVoteRequestWakesAQuiescedFollower(t *testing.T) {
	trio(t, func(r *rig) {
		r.drop(touching(r.b1)) // Its broker still seems to be up.
		r.b3.Unquiesce()
		r.awaitLeader(r.b2, r.b3).write("a")
	})
}

func TestAFollowerThatWakesAsksItsLeaderBeforeItCampaigns(t *testing.T) {
	trio(t, func(r *rig) {
		r.forget()
		r.b3.Unquiesce()
		r.pass(aWhile)
		r.expect(len(r.sent(kind(raftpb.MsgPreVote))) == 0, "it campaigned against a leader that is well")
		r.expectQuiesced()
	})
}

// Only a leader that is awake sends again what was lost.
func TestACallWakesAQuiescedLeader(t *testing.T) {
	for name, call := range map[string]func(r *rig) *send{
		"a write": func(r *rig) *send { return r.b1.send("a") },
		"a read": func(r *rig) *send {
			s := &send{rig: r}
			r.check(r.b1.WhenConfirmed(func(err error) { s.end(s.Stored, err) }))
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			trio(t, func(r *rig) {
				r.drop(from(r.b1))
				s := call(r)
				r.pass(latency)
				r.heal()
				r.check(s.wait().err)
			})
		})
	}
}

func TestWithNoLeaderOnlyAReplicaThatHasEverythingHasTheLongestLog(t *testing.T) {
	trio(t, func(r *rig) {
		r.stop(r.b3)
		r.b1.write("a")
		r.stop(r.b1, r.b2)
		r.drop(kind(raftpb.MsgPreVote))
		r.start(r.b2)
		r.pass(aWhile)
		r.expect(!r.b2.ReplicaState().HasLongestLog, "it is level with no majority to go by")
		r.start(r.b3)
		r.pass(aWhile)
		r.expect(r.b2.ReplicaState().HasLongestLog && !r.b3.ReplicaState().HasLongestLog, "the one with the record has %+v, the other %+v", r.b2.ReplicaState(), r.b3.ReplicaState())
	})
}

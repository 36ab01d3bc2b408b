package multiraft_test

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/multiraft"
)

func TestAFollowerNeitherTakesNorForwardsAProposal(t *testing.T) {
	trio(t, func(r *rig) {
		frame := batch.New(batch.Header{}, batch.Record{Value: []byte("a")})
		for _, err := range []error{r.b2.send("a").wait().err, r.b2.Propose(r.b1.term(), frame, func(error) {})} {
			r.expect(errors.Is(err, errs.Unavailable), "got %v", err)
		}
		r.inject(r.b3, r.b2, raftpb.MsgProp, &raftpb.Message{Entries: []*raftpb.Entry{{Data: frame}}})
		r.expect(len(r.sent(kind(raftpb.MsgProp))) == 0, "a proposal was forwarded")
		r.expectWords("", r.b1, r.b2, r.b3)
	})
}

func TestALeaderRefusesWhatWasDecidedInAnEarlierTerm(t *testing.T) {
	trio(t, func(r *rig) {
		earlier := r.b1.term()
		r.b1.StepDown(earlier)
		r.await("it leads again", func() bool { return r.b1.term() > earlier })
		err := r.b1.Propose(earlier, batch.New(batch.Header{}, batch.Record{}), func(error) {})
		r.expect(errors.Is(err, errs.Unavailable), "got %v", err)
	})
}

func TestARejoiningReplicaDoesNotDeposeTheLeader(t *testing.T) {
	trio(t, func(r *rig) {
		term := r.b1.term()
		r.drop(touching(r.b3))
		r.b3.Unquiesce()
		r.forget()
		r.pass(aWhile)
		r.expect(len(r.sent(from(r.b3), kind(raftpb.MsgPreVote, raftpb.MsgVote))) > 0, "it never campaigned")

		r.heal()
		r.b1.write("a")
		r.expectWords("a", r.b3)
		r.expect(r.b1.term() == term, "the term went from %d to %d", term, r.b1.term())
	})
}

func TestALeaderThatHearsNobodyStepsDown(t *testing.T) {
	trio(t, func(r *rig) {
		r.drop(touching(r.b1))
		s := r.b1.send("a").wait()
		r.expect(errors.Is(s.err, errs.OutcomeUnknown), "the send ended with %v", s.err)
		r.expect(!r.b1.claimsLead(), "it still leads")
	})
}

// No leader proposes its own removal, but one can inherit that from the last.
func TestALeaderThatIsRemovedStepsDown(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a") // A leader removes nobody until it has heard from the others.
		end := r.b1.lastIndex()
		r.drop(from(r.b1), to(r.b3))
		r.drop(to(r.b1), kind(raftpb.MsgAppResp))
		r.place(r.b1, r.b3)
		r.await("broker 2 has the entry that removes it", func() bool { return r.b2.lastIndex() > end })
		r.stop(r.b1)
		r.await("it is elected", r.b2.claimsLead)
		r.await("it applies its removal", func() bool { return !r.b2.Members().Has(r.b2.id) })
		r.expect(!r.b2.claimsLead(), "it leads a group that it is not in")
	})
}

func TestALeaderBoundsWhatItSendsToAFollowerThatDoesNotAnswer(t *testing.T) {
	trio(t, func(r *rig) {
		const mebibytes, limit = 19, 17
		r.stop(r.b2)
		r.drop(kind(raftpb.MsgApp))
		r.forget()
		for range mebibytes {
			r.b1.send(strings.Repeat("x", 1<<20))
		}
		r.pass(promptly)
		bytes := 0
		for _, m := range r.sent(to(r.b3)) {
			for _, payload := range m.envelope.GetPayloads() {
				bytes += len(payload)
			}
		}
		r.expect(0 < bytes>>20 && bytes>>20 <= limit, "%d MiB are in flight", bytes>>20)
	})
}

func TestALeaderBoundsWhatItHasNotCommitted(t *testing.T) {
	script(t, 3, func(r *rig) {
		r.open = func(b *broker) {
			b.host.MaxUncommittedBytes = 10 << 10
			b.openReplica()
		}
		r.start(r.b1, r.b2, r.b3)
		r.awaitLeader(r.b1)
		r.drop(withEntries)
		first, second := r.b1.send(strings.Repeat("x", 6<<10)), r.b1.send(strings.Repeat("y", 6<<10))
		r.expect(second.ended.Load() && errors.Is(second.err, errs.Unavailable), "the second was taken: %v", second.err)
		r.heal()
		r.check(first.wait().err)
	})
}

func TestARefusedProposalUsesNoOffsetAndNoSequence(t *testing.T) {
	trio(t, func(r *rig) {
		term := r.b1.term()
		r.check(r.b1.sendAs(7, 0, "a").wait().err)

		// Raft drops proposals while it tries to pass the lead on, and then carries on in its term.
		r.drop(kind(raftpb.MsgTimeoutNow))
		r.inject(r.b3, r.b1, raftpb.MsgTransferLeader, new(raftpb.Message))
		err := r.b1.sendAs(7, 1, "dropped").wait().err
		r.expect(errors.Is(err, errs.Unavailable), "got %v", err)
		r.await("it takes writes again", func() bool { return r.b1.send("b").wait().err == nil })

		s := r.b1.sendAs(7, 1, "c").wait()
		r.expect(s.err == nil && s.BaseOffset == 2 && !s.Duplicate, "got %+v, %v", s.Stored, s.err)
		r.expect(r.b1.term() == term, "the term changed, which hides any hole")
		r.expectWords("a b c", r.b1, r.b2, r.b3)
	})
}

func TestAppendTimesDoNotGoBackWithANewLeadersClock(t *testing.T) {
	trio(t, func(r *rig) {
		ahead := time.Now().Add(time.Hour).UnixMilli()
		r.check(multiraft.Wait(r.Context(), func(done func(error)) error {
			return r.b1.Propose(r.b1.term(), batch.New(batch.Header{AppendTime: ahead}, batch.Record{}), done)
		}))
		r.stop(r.b1)
		leader := r.awaitLeader(r.b2, r.b3)
		leader.write("b")
		got := leader.batches()[1].Header().AppendTime
		r.expect(got == ahead, "the time went from %d to %d", ahead, got)
	})
}

func TestEveryReplicaStoresTheSameBytesUnderRaftsTermAndIndex(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a b")
		r.expectWords("a b", r.b1, r.b2, r.b3)
		h := r.b1.batches()[1].Header()
		r.expect(h.Term == r.b1.term() && h.Index == r.b1.lastIndex(), "the last batch has term %d and index %d", h.Term, h.Index)
		for _, b := range []*broker{r.b2, r.b3} {
			same := slices.EqualFunc(r.b1.batches(), b.batches(), func(x, y batch.Frame) bool { return bytes.Equal(x, y) })
			r.expect(same, "broker %d differs from its leader", b.node)
		}
	})
}

func TestANewLeaderServesNothingUntilItCommitsInItsTerm(t *testing.T) {
	trio(t, func(r *rig) {
		r.drop(from(r.b1), func(m message) bool { return !withEntries(m) }) // Nobody else learns that it is committed.
		r.check(r.b1.sendAs(7, 0, "a").wait().err)
		r.drop(kind(raftpb.MsgAppResp))
		r.stop(r.b1)
		r.await("broker 2 is elected", r.b2.claimsLead)
		r.pass(promptly)

		repeat := r.b2.sendAs(7, 0, "a")
		r.expect(repeat.ended.Load() && errors.Is(repeat.err, errs.Unavailable), "it took a batch that it may have already")
		err := r.b2.WhenConfirmed(func(error) {})
		r.expect(errors.Is(err, errs.Unavailable), "it took a read: %v", err)
		r.expect(!r.b2.ReplicaState().Current && !r.b3.ReplicaState().Current, "a replica that lacks a record counts as current")

		r.heal()
		repeat = r.awaitLeader(r.b2).sendAs(7, 0, "a").wait()
		r.expect(repeat.err == nil && repeat.Duplicate, "got %+v, %v", repeat.Stored, repeat.err)
		r.expectWords("a", r.b2, r.b3)
	})
}

func TestANewLeaderServesNothingWhileItAppliesEarlierTerms(t *testing.T) {
	solo(t, func(r *rig) {
		large := strings.Repeat("x", batch.MaxFrameSize/2) // Two are too much to apply in one step.
		r.check(r.b1.send(large).wait().err)
		r.check(r.b1.send(large).wait().err)
		r.cutPower(r.b1)

		var served atomic.Bool
		started := make(chan struct{})
		r.b1.changed = func() {
			<-started
			if r.b1.ReplicaState().Current && !served.Swap(true) && r.b1.Applied() != r.b1.lastIndex() {
				r.Errorf("it began to serve at entry %d of %d", r.b1.Applied(), r.b1.lastIndex())
			}
		}
		r.start(r.b1)
		close(started)
		r.await("it serves", served.Load)
	})
}

func TestALeadershipTransferUnderLoadEndsNoWriteAsUnknown(t *testing.T) {
	for name, begin := range map[string]func(r *rig){
		"to the preferred replica": func(r *rig) { r.place(r.b2, r.b1, r.b3) },
		"before a removal":         func(r *rig) { r.place(r.b2, r.b3) },
		"before a shutdown":        func(r *rig) { r.drain(r.b1); go r.b1.host.TransferLeaderships(r.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			trio(t, func(r *rig) {
				var sends []*send
				load := func() {
					for _, b := range []*broker{r.b1, r.b2} {
						sends = append(sends, b.send(strconv.Itoa(len(sends))))
					}
				}
				// Its own disk is the slowest, so that it has writes to answer for as the others move on.
				r.b1.disk.logSyncs.hold()
				began := time.Now()
				begin(r)
				r.within(promptly, "broker 2 leads", func() bool {
					if load(); time.Since(began) > promptly/2 {
						r.b1.disk.logSyncs.release()
					}
					return r.b2.term() != 0
				})
				r.b1.disk.logSyncs.release()

				var stored []string
				for i, s := range sends {
					if s.wait().err == nil {
						stored = append(stored, strconv.Itoa(i))
					} else {
						r.expect(errors.Is(s.err, errs.Unavailable), "send %d ended with %v", i, s.err)
					}
				}
				r.expect(len(stored) > 2, "there was no load")
				r.expectWords(strings.Join(stored, " "), r.b2, r.b3)
			})
		})
	}
}

package multiraft_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/replication/raftlog"
	"github.com/arusmq/arus/replication/replica"
	"github.com/arusmq/arus/replication/timeindex"
)

// smallRanges puts two or three batches in a range of the time index, and a few more in a segment.
var smallRanges = replica.Retention{SegmentBytes: 700, TimeRangeBytes: 250}

func (b *broker) confirmed() replica.Confirmed {
	b.rig.Helper()
	ctx, cancel := context.WithTimeout(b.rig.Context(), aWhile)
	defer cancel()
	log, err := b.Confirmed(ctx)
	b.rig.check(err)
	return log
}

func (b *broker) firstAtTime(t int64) replica.Found {
	b.rig.Helper()
	found, err := b.confirmed().FirstAtTime(b.rig.Context(), t, nil, timeindex.NewLimiter())
	b.rig.check(err)
	return found
}

func (b *broker) store(records ...batch.Record) replica.Stored {
	b.rig.Helper()
	s := &send{rig: b.rig}
	b.rig.check(b.Append(replica.Write{Frame: batch.New(batch.Header{}, records...)}, s.end))
	b.rig.check(s.wait().err)
	return s.Stored
}

// storeTimes stores a batch of one record for each time from first up to end.
func (b *broker) storeTimes(first, end int64) {
	b.rig.Helper()
	for t := first; t < end; t++ {
		b.store(batch.Record{ProducerTime: t, HasProducerTime: true})
	}
}

// timeRanges returns the broker's index of times, as it is in Pebble.
func (b *broker) timeRanges() []timeindex.Range {
	b.rig.Helper()
	ranges, err := timeindex.Store{DB: b.storage.DB, Prefix: raftlog.Key(folder, "time")}.After(0)
	b.rig.check(err)
	return ranges
}

// A history is every record that a partition has been given, and what was done to its brokers.
type history struct {
	*rig
	random  *rand.Rand
	brokers []*broker
	records []replica.Found // by offset
	oldest  int64           // the offset that it is trimmed to
}

// leader returns the leader, once leadership has settled.
func (h *history) leader() *broker {
	h.Helper()
	h.pass(3 * time.Second)
	return h.awaitLeader(slices.DeleteFunc(slices.Clone(h.brokers), func(b *broker) bool { return b.host == nil })...)
}

// anyTime returns a time within a minute of now, since records with no producer time have their append's.
func (h *history) anyTime() int64 { return time.Now().UnixMilli() + 1000*(h.random.Int64N(120)-60) }

func (h *history) write() {
	leader := h.leader()
	for range 1 + h.random.IntN(6) {
		records := make([]batch.Record, 1+h.random.IntN(3))
		for i := range records {
			records[i] = batch.Record{ProducerTime: h.anyTime(), HasProducerTime: h.random.IntN(5) > 0}
		}
		at := leader.store(records...)
		for i, r := range records {
			found := replica.Found{Offset: at.BaseOffset + int64(i), Term: leader.term(), Time: at.AppendTime}
			if r.HasProducerTime {
				found.Time = r.ProducerTime
			}
			h.records = append(h.records, found)
		}
	}
}

func (h *history) trim() {
	h.oldest += h.random.Int64N(int64(len(h.records)) - h.oldest + 1)
	h.leader().trim(h.oldest)
}

func (h *history) step() {
	b := h.brokers[h.random.IntN(len(h.brokers))]
	switch h.random.IntN(8) {
	case 0:
		h.trim()
	case 1:
		h.stop(b)
		h.start(b)
	case 2:
		h.cutPower(h.brokers...)
		h.start(h.brokers...)
	case 3:
		h.random.Shuffle(len(h.brokers), func(i, j int) { h.brokers[i], h.brokers[j] = h.brokers[j], h.brokers[i] })
		h.place(h.brokers...)
	case 4: // It may need a snapshot.
		h.stop(b)
		h.write()
		h.write()
		h.trim()
		h.start(b)
	default:
		h.write()
	}
}

func (h *history) checkSearches(log replica.Confirmed) {
	kept, limiter := h.records[h.oldest:], timeindex.NewLimiter()
	times := []int64{0, h.anyTime(), h.anyTime()}
	highest := replica.NotFound
	for _, r := range kept {
		if r.Time > highest.Time {
			highest = r
			times = append(times, r.Time, r.Time+1)
		}
	}
	for _, t := range times {
		want := replica.NotFound
		if i := slices.IndexFunc(kept, func(r replica.Found) bool { return r.Time >= t }); i >= 0 {
			want = kept[i]
		}
		got, err := log.FirstAtTime(h.Context(), t, nil, limiter)
		h.expect(err == nil && got == want, "at time %d is %+v, %v; want %+v", t, got, err, want)
	}
	got, err := log.MaxTime(h.Context(), nil, limiter)
	h.expect(err == nil && got == highest, "the highest time is %+v, %v; want %+v", got, err, highest)
}

// checkTerms checks that each term ends after its last record, or at the start if that is trimmed. A reader anywhere in a
// term then sees no truncation.
func (h *history) checkTerms(log replica.Confirmed) {
	latest, earliest := log.Latest(), log.Earliest()
	h.expect(latest.Offset == int64(len(h.records)) && earliest.Offset == h.oldest, "the ends are %+v and %+v", earliest, latest)
	wantTerm := latest.Term
	if h.oldest < latest.Offset {
		wantTerm = h.records[h.oldest].Term
	}
	h.expect(earliest.Term == wantTerm, "the start has term %d, want %d", earliest.Term, wantTerm)
	for term := range latest.Term + 1 {
		want := h.oldest
		for _, r := range h.records[h.oldest:] {
			if r.Term <= term {
				want = r.Offset + 1
			}
		}
		got := log.EndOfTerm(term)
		h.expect(got.Offset == want && got.Term <= term, "term %d ends at %+v, want offset %d", term, got, want)
		// A client takes the answer as its position, and may check it again.
		h.expect(log.EndOfTerm(got.Term) == got, "term %d ends at %+v, but that term at %+v", term, got, log.EndOfTerm(got.Term))
	}
	h.expect(log.EndOfTerm(latest.Term+1) == replica.NotFound, "a term after the leader's has an end")
}

func TestLookupsAgreeWithBruteForceThroughTrimsRestartsAndChangesOfLeader(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			script(t, 3, func(r *rig) {
				r.retention = smallRanges
				h := &history{rig: r, random: rand.New(rand.NewPCG(seed, 0)), brokers: []*broker{r.b1, r.b2, r.b3}}
				r.start(h.brokers...)
				for range 30 {
					log := h.leader().confirmed()
					h.checkTerms(log)
					h.checkSearches(log)
					for _, b := range h.brokers {
						for _, kept := range b.timeRanges() {
							r.expect(kept.End > b.Committed().Start, "broker %d keeps %+v, though it is trimmed to %d", b.node, kept, b.Committed().Start)
						}
					}
					h.step()
				}
			})
		})
	}
}

func TestEveryReplicaGetsTheTimeIndexFromTheLog(t *testing.T) {
	script(t, 2, func(r *rig) {
		r.retention = smallRanges
		r.start(r.b1, r.b2)
		r.awaitLeader(r.b1).storeTimes(0, 60)
		r.b1.trim(10)
		r.place(r.b3, r.b1, r.b2)
		r.start(r.b3)
		r.awaitLeader(r.b3)
		r.pass(aWhile)
		want := r.b1.timeRanges()
		r.expect(len(want) == 17 && want[0] == timeindex.Range{Start: 9, End: 12, MaxTime: 11}, "the first leader has %+v", want)
		for _, b := range []*broker{r.b2, r.b3} {
			r.expect(slices.Equal(b.timeRanges(), want), "broker %d has %+v, want %+v", b.node, b.timeRanges(), want)
		}

		r.b3.storeTimes(60, 62) // These are in no stored range yet.
		before := r.b3.disk.reads.Load()
		r.expect(r.b3.firstAtTime(62) == replica.NotFound && r.b3.disk.reads.Load() == before, "a search read records that are all too early")

		r.b2.Stop(errStopped)
		r.check(r.b2.storage.Remove(folder))
		r.expect(len(r.b2.timeRanges()) == 0, "the index outlives its replica")
	})
}

func TestNoTimeIndexIsWrittenBeforeFeatureLevel2(t *testing.T) {
	script(t, 1, func(r *rig) {
		var level atomic.Uint32
		r.retention, r.level = smallRanges, func() feature.Level { return feature.FromField(level.Load()) }
		r.start(r.b1)
		before := r.awaitLeader(r.b1).lastIndex()
		r.b1.storeTimes(0, 30)
		r.expect(r.b1.firstAtTime(25).Offset == 25, "the search is wrong")
		r.expect(r.b1.lastIndex() == before+30 && len(r.b1.timeRanges()) == 0, "release 1 could not read what is stored")

		level.Store(uint32(feature.Release2))
		r.expect(r.b1.firstAtTime(30) == replica.NotFound, "the search is wrong")
		r.expect(len(r.b1.timeRanges()) == 10, "the search has learned %+v of the older records", r.b1.timeRanges())
	})
}

func TestALeaderAnswersNoLookupUntilItHasAppliedItsFirstEntry(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a")
		term := r.b1.term()
		r.drop(kind(raftpb.MsgAppResp))
		r.stop(r.b1)
		r.await("another is elected", func() bool { return r.b2.claimsLead() || r.b3.claimsLead() })
		for _, b := range []*broker{r.b2, r.b3} {
			_, err := b.Confirmed(r.Context())
			r.expect(errors.Is(err, errs.Unavailable), "broker %d gives %v", b.node, err)
		}
		r.heal()
		end := r.awaitLeader(r.b2, r.b3).confirmed().EndOfTerm(term)
		r.expect(end.Offset == 1 && end.Term == term, "term %d ends at %+v", term, end)
	})
}

func TestARecoveryReusesNoTermOfTheRecordsThatItLost(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a")
		r.pass(aWhile)
		r.stop(r.b3)
		r.place(r.b2, r.b1, r.b3)
		r.awaitLeader(r.b2).write("lost")
		lostTerm := r.b2.term() // It is the one that broker 3 would campaign in next.
		r.stop(r.b1, r.b2)

		r.place(r.b3)
		r.start(r.b3)
		r.check(r.b3.ForceConfiguration())
		r.awaitLeader(r.b3).write("b c")
		end := r.b3.confirmed().EndOfTerm(lostTerm)
		r.expect(end.Offset == 1, "the lost term ends at %+v, so its reader would skip a new record", end)
	})
}

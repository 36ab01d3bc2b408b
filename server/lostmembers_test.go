package server_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// mortal joins a group. Calling die breaks its stream, as the end of its process would. die returns once the broker has noticed.
func (b *broker) mortal(join *arusv1.Join) (s *session, die func()) {
	b.t.Helper()
	s, conn := b.joinApart(join)
	return s, func() {
		must(0, conn.Close())(b.t)
		b.eventually("the member was gone", func() bool {
			return !slices.ContainsFunc(b.group(join.GetGroup()).GetMembers(), (*arusv1.MemberStatus).GetConnected)
		})
	}
}

// dieHolding has a member die with the n records that it is sent, and the next one take its place.
func (b *broker) dieHolding(join *arusv1.Join, n int) {
	b.t.Helper()
	s, die := b.mortal(join)
	s.take(n)
	die()
}

func (b *broker) firstPartition(group string) *arusv1.GroupPartitionStatus {
	b.t.Helper()
	return b.group(group).GetPartitions()[0]
}

func numberedValues(prefix string, n int) (values []string) {
	for i := range n {
		values = append(values, fmt.Sprint(prefix, i))
	}
	return values
}

func TestARecordThatKillsItsStreamMemberIsDeadLetteredAndItsNeighboursAreNot(t *testing.T) {
	t.Parallel()
	_, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0]
	b.topic("t", 2)
	b.bound("g", streamMode, &arusv1.Binding{Topic: "t", Filter: &arusv1.Filter{KeyForm: &arusv1.Filter_Key{Key: "k"}}})
	b.configure("g", &arusv1.GroupConfig{MaxAttempts: new(int32(1))}) // An attempt that is wrongly counted makes a dead letter.
	wanted := numberedValues("k", 120)
	const poison = "k70"
	b.enqueue("t", 0, slices.Concat(wanted[:70], []string{"unchosen"}, wanted[70:100])...)
	b.enqueue("t", 1, wanted[100:]...)

	// It commits only whole deliveries, and every other one comes back under the same id.
	processed, mostLosses := map[string]bool{}, int32(0)
	for life := 0; len(processed) < len(wanted)-1; life++ {
		if life == 12 {
			t.Fatalf("after %d deaths the group is at %v", life, b.group("g").GetPartitions())
		}
		join := member("g", fmt.Sprint("m", life/2))
		join.SessionTimeout = durationpb.New(100 * time.Millisecond)
		s, die := b.mortal(join)
		for len(processed) < len(wanted)-1 {
			got := jobsOf(s.delivery())
			mostLosses = max(mostLosses, b.firstPartition("g").GetLosses())
			if slices.Contains(namesOf(got), poison) {
				break
			}
			s.must(commit(got[0].delivery.GetEpoch(), got[len(got)-1].offset+1))
			for _, j := range got {
				processed[j.String()] = true
			}
		}
		die()
	}
	equal(t, "dead letters", b.awaitDeadLetters("g", 1), []string{poison + "@71*1"})
	if mostLosses < 2 {
		t.Fatalf("describe showed at most %d losses", mostLosses)
	}
	equal(t, "losses once it is past", b.firstPartition("g").GetLosses(), 0)
}

func TestOnlyAMemberThatDiesWithRecordsCountsAsALoss(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("g", streamMode, whole("t"))
	check := func(after string, losses, failures int32) {
		t.Helper()
		p := b.firstPartition("g")
		equal(t, "losses and failures after "+after, []int32{p.GetLosses(), p.GetFailures()}, []int32{losses, failures})
	}
	s, die := b.mortal(member("g", "m"))
	s.assigned()
	die()
	b.put("t", 0, "only")
	s = b.join(member("g", "m"))
	s.take(1)
	check("an idle member's death", 0, 0)

	s.must(leave())
	s, die = b.mortal(member("g", "m"))
	epoch := s.delivery().GetEpoch()
	check("a member left", 0, 0)

	die()
	back := member("g", "m")
	back.Resume = []*arusv1.Cursor{{Epoch: epoch, Offset: 1}}
	b.joined(back)
	check("a stream broke and was resumed", 0, 0)

	b = b.afterPowerCut()
	b.dieHolding(member("g", "m"), 1)
	check("a restart of the broker", 0, 0)
	b.dieHolding(member("g", "m"), 1)
	check("one death", 1, 0)
	b.awaitMetrics(map[string]float64{"arus_group_losses_total g": 1})
	equal(t, "failures in the assignment", b.join(member("g", "m")).assigned()[0].GetFailures(), 1)
	b = b.afterPowerCut()
	check("two deaths and a restart", 2, 1)
}

func TestAMemberThatCommitsOnlyFullBatchesIsNotStarvedOfSuspects(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, numberedValues("r", 10)...)
	for range 2 {
		b.dieHolding(member("g", "m", "t"), 10)
	}
	join := member("g", "m", "t")
	join.ProgressTimeout = durationpb.New(2 * time.Second)
	s := b.join(join)
	first := s.delivery()
	equal(t, "the first delivery", valuesOf(first.GetBatches()), []string{"r0"})
	s.take(9)
	s.must(commit(first.GetEpoch(), 10))
}

func TestARecordHeldPastTheProgressTimeoutIsBlamedOnlyIfItsMemberCommitsEach(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "hangs")
	hang := func(commitsEach bool) {
		join := member("g", "m", "t")
		join.ProgressTimeout, join.CommitsEach = durationpb.New(100*time.Millisecond), commitsEach
		refused(t, b.join(join).ending(), errs.MemberEvicted)
	}
	for range 3 {
		hang(false)
	}
	p := b.firstPartition("g")
	equal(t, "losses and failures", []int32{p.GetLosses(), p.GetFailures()}, []int32{3, 0})
	for range 3 {
		hang(true)
	}
	equal(t, "dead letters", b.awaitDeadLetters("g", 1), []string{"hangs@0*3"})
}

func TestAPausedSuspectHoldsBackNoOtherPartition(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 2)
	b.put("t", 0, "suspect", "next")
	join := member("g", "m", "t")
	join.CommitsEach = true
	for range 2 {
		b.dieHolding(join, 2)
	}
	b.put("t", 1, "other")
	s := b.join(join)
	equal(t, "the first delivery", s.take(1), []string{"suspect"})
	s.must(&arusv1.Command{Kind: &arusv1.Command_Pause{Pause: &arusv1.Pause{Topic: "t"}}})
	equal(t, "after the pause", s.take(1), []string{"other"})
}

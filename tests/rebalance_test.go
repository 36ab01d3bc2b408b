package tests

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const sharedPartitions = 12

// A partition pauses only when its epoch ends, so one that has the same epoch
// before and after a rebalance was delivered without a break.
func TestMembersComeAndGoWhileRecordsFlow(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "events", "--partitions", strconv.Itoa(sharedPartitions))
	b.run("group", "create", "workers", "--bind", "events")
	s := b.stub()
	join := func(sessionTimeout string) *process {
		return b.start(nil, "consume", "--group", "workers", "--follow", "--output", "json", "--session-timeout", sessionTimeout)
	}
	stopTraffic := traffic(b, "events")

	members := []*process{join("1m"), join("1m"), join("3s")}
	three := balanced(s, 3)
	victim := members[2]
	victim.Await(&victim.Stdout, `\n`)
	victim.Kill()
	two := balanced(s, 2)
	equal(t, "partitions that moved from the killed member", moved(t, three, two), sharedPartitions/3)

	newcomer := join("1m")
	members = append(members, newcomer)
	threeAgain := balanced(s, 3)
	equal(t, "partitions that moved to the new member", moved(t, two, threeAgain), sharedPartitions/3)
	newcomer.Await(&newcomer.Stdout, `\n`)

	sent := stopTraffic()
	eventually(t, "the group has caught up", func() bool { return s.describeGroup("workers").GetSummary().GetLag() == 0 })
	equal(t, "partitions that moved for no reason", moved(t, threeAgain, balanced(s, 3)), 0)

	// Only what the killed member wrote may be written again.
	byVictim, byOthers := map[string]int{}, map[string]int{}
	for _, member := range members {
		counts := byVictim
		if member != victim {
			counts = byOthers
			member.Terminate()
		}
		for _, r := range parse[record](t, member.Stdout.String()) {
			counts[r.Value]++
		}
	}
	for n := range sent {
		if value := strconv.Itoa(n); byVictim[value]+byOthers[value] == 0 || byOthers[value] > 1 {
			t.Fatalf("record %d of %d was written %d times by the killed member and %d by the others", n, sent, byVictim[value], byOthers[value])
		}
	}
}

// traffic produces the values 0, 1, 2… until stop, which returns how many were stored.
func traffic(b *broker, topic string) (stop func() int) {
	r, w := pipe(b.t)
	producer := b.start(r, "produce", topic, "--key-separator", ":")
	var writer sync.WaitGroup
	done, sent := make(chan struct{}), 0
	writer.Go(func() {
		for pace := time.Tick(2 * time.Millisecond); ; sent++ {
			select {
			case <-pace:
				fmt.Fprintf(w, "%d:%d\n", sent, sent)
			case <-done:
				return
			case <-b.t.Context().Done():
				return
			}
		}
	})
	return func() int {
		close(done)
		writer.Wait()
		w.Close()
		producer.Succeeds()
		return sent
	}
}

// balanced waits until so many members hold equal shares of all partitions.
func balanced(s *stub, members int) (partitions []*arusv1.GroupPartitionStatus) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(members, " members share the partitions"), func() bool {
		group := s.describeGroup("workers")
		partitions = group.GetPartitions()
		held := map[string]int{}
		for _, p := range partitions {
			held[p.GetOwner()]++
		}
		for _, member := range group.GetMembers() {
			if !member.GetConnected() || held[member.GetId()] != sharedPartitions/members {
				return false
			}
		}
		return len(group.GetMembers()) == members
	})
	return partitions
}

// moved counts the partitions that changed hands, and checks that only they have a new epoch.
func moved(t *testing.T, before, after []*arusv1.GroupPartitionStatus) (n int) {
	t.Helper()
	for i, was := range before {
		stayed := after[i].GetOwner() == was.GetOwner()
		if stayed != (after[i].GetEpoch() == was.GetEpoch()) {
			t.Errorf("a partition went from {%v} to {%v}", was, after[i])
		}
		if !stayed {
			n++
		}
	}
	return n
}

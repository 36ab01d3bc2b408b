package multiraft

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peer"
)

func TestAFollowerIsReliableOnlyIfLiveCaughtUpAndAnswering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, cluster := newRoster("1 2", "1 2")
		followers, id := newFollowerTracker(r), ids("2")[0]
		report := func(match, commit uint64) {
			cluster.brokers[2] = peer.State{Live: true, Heard: time.Now()}
			followers.observeMatch(id, match, commit)
		}
		expect := func(reliable, awaitingAnswer bool, when string) {
			t.Helper()
			followers.awaitingAnswer = false
			if got := followers.reliable(id); got != reliable || followers.awaitingAnswer != awaitingAnswer {
				t.Fatalf("%s, reliable is %t and awaitingAnswer is %t", when, got, followers.awaitingAnswer)
			}
		}
		expect(false, false, "when nothing is known of it")
		report(10, 10)
		expect(false, true, "when it is caught up but has not answered")
		followers.observeAnswer(id, false)
		expect(true, false, "when it has answered too")
		cluster.brokers[2] = peer.State{}
		expect(false, false, "when its broker is down")

		report(10, 20)
		time.Sleep(2 * closeBehind)
		report(15, 20)
		followers.observeAnswer(id, false)
		expect(false, false, "when it answers but stays behind")
		if !followers.reliable(r.self) {
			t.Fatal("the leader cannot rely on itself")
		}
	})
}

func TestALeaderTracksOnlyOtherMembers(t *testing.T) {
	r, cluster := newRoster("1 2", "1 2")
	followers := newFollowerTracker(r)
	for _, id := range ids("1 2 3") {
		followers.observeAnswer(id, false)
	}
	if got := names(slices.Collect(maps.Keys(followers.byID))); got != "2" {
		t.Fatalf("it tracks %q", got)
	}
	cluster.membership = &stored.Membership{Voters: ids("1")}
	followers.forgetRemoved()
	if len(followers.byID) != 0 {
		t.Fatal("it tracks a follower that was removed")
	}
}

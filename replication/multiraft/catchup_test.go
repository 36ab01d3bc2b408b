package multiraft

import (
	"testing"
	"time"
)

func TestAReplicaThatReachesAnOldGoalWasCaughtUpWhenThatWasSet(t *testing.T) {
	var c catchUp
	for _, step := range []struct {
		why            string
		at             int64
		have, want     uint64
		wantCaughtUpAt int64
	}{
		{"it has everything", 1, 10, 10, 1},
		{"it has only the goal of second 1", 2, 10, 20, 1},
		{"it is short of the goal of second 2", 3, 19, 30, 1},
		{"it has reached the goal of second 2", 4, 20, 40, 2},
		{"it has everything again", 5, 40, 40, 5},
	} {
		c.observe(step.have, step.want, time.Unix(step.at, 0))
		if got := c.caughtUpAt.Unix(); got != step.wantCaughtUpAt {
			t.Fatalf("%s, but was caught up at second %d, not %d", step.why, got, step.wantCaughtUpAt)
		}
	}
}

func TestAFollowerIsCloseBehindOnlyALeaderWhoseTermItHasApplied(t *testing.T) {
	var c commitCatchUp
	now := time.Unix(100, 0)
	expect := func(got, want bool, when string) {
		t.Helper()
		if got != want {
			t.Fatalf("%s, close behind is %t", when, got)
		}
	}
	expect(c.closeBehindLeader(2, 10, 2, now), false, "before it has heard from the leader")
	c.observeCommit(2, 10)
	expect(c.closeBehindLeader(2, 10, 1, now), false, "with only entries of an earlier term")
	expect(c.closeBehindLeader(2, 11, 2, now), true, "with all that is committed")
	c.observeCommit(2, 20)
	c.observeCommit(2, 0) // Some messages carry no commit index.
	expect(c.closeBehindLeader(2, 11, 2, now.Add(closeBehind-1)), true, "just behind")
	expect(c.closeBehindLeader(2, 11, 2, now.Add(closeBehind)), false, "behind for too long")
	c.observeCommit(3, 30)
	expect(c.closeBehindLeader(3, 21, 3, now), false, "behind a new leader")
}

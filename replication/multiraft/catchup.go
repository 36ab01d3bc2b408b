package multiraft

import "time"

// closeBehind is how far a replica may lag, in time, and still serve reads, be promoted to voter or
// be given the leadership.
const closeBehind = time.Second

// A catchUp tracks when a replica was last caught up with an index that keeps moving.
//
// Under load a replica never reaches the latest index. So the index at one moment is kept as a
// goal, and a replica that reaches the goal counts as having been caught up at that moment.
type catchUp struct {
	goal                  uint64
	goalSetAt, caughtUpAt time.Time
}

// observe records one measurement: have is the replica's index, want is the moving index, and at is
// when they were read.
func (c *catchUp) observe(have, want uint64, at time.Time) {
	switch {
	case have >= want:
		c.goal, c.goalSetAt, c.caughtUpAt = want, at, at
	case have >= c.goal:
		c.goal, c.goalSetAt, c.caughtUpAt = want, at, c.goalSetAt
	}
}

// A commitCatchUp tracks how far a follower is behind its leader's commit index.
type commitCatchUp struct {
	catchUp
	term, commit uint64
}

// observeCommit records a commit index from the leader of term. A new term starts afresh.
func (c *commitCatchUp) observeCommit(term, commit uint64) {
	if term != c.term {
		*c = commitCatchUp{term: term}
	}
	c.commit = max(c.commit, commit)
}

// closeBehindLeader reports whether this follower was caught up with the leader of term at some
// time in the last closeBehind. It first records the follower's progress: applied is its last
// applied index, and appliedTerm is that entry's term.
func (c *commitCatchUp) closeBehindLeader(term, applied, appliedTerm uint64, now time.Time) bool {
	// A new leader's commit index may be too low until it has committed an entry of its own term.
	if c.term != term || appliedTerm != term {
		return false
	}
	c.observe(applied, c.commit, now)
	return now.Sub(c.caughtUpAt) < closeBehind
}

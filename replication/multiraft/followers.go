package multiraft

import (
	"maps"
	"time"
)

// A follower is what a leader knows of another member, in addition to Raft's progress.
type follower struct {
	catchUp
	answered time.Time
	damaged  bool
	// stalled is its match index, and when that was first seen, while a rewrite of the log waits for it.
	stalled struct {
		match uint64
		since time.Time
	}
}

// stalledAfter is how long a follower that makes no progress may hold up a rewrite of the leader's log.
const stalledAfter = 10 * time.Second

// A followerTracker is what a leader knows of its followers in one term. Its methods need Group.mu
// to be held.
type followerTracker struct {
	roster *roster
	byID   map[uint64]*follower
	// awaitingAnswer is set when the method reliable returns false only because a follower has not
	// answered recently.
	awaitingAnswer bool
}

func newFollowerTracker(r *roster) followerTracker {
	return followerTracker{roster: r, byID: map[uint64]*follower{}}
}

// get returns what is known of another member. It returns nil for the leader itself, and for a
// replica that is not a member.
func (t *followerTracker) get(id uint64) *follower {
	if id == t.roster.self || !t.roster.members().Has(id) {
		return nil
	}
	if t.byID[id] == nil {
		t.byID[id] = new(follower)
	}
	return t.byID[id]
}

// forgetRemoved drops the followers that are no longer members.
func (t *followerTracker) forgetRemoved() {
	maps.DeleteFunc(t.byID, func(id uint64, _ *follower) bool { return !t.roster.members().Has(id) })
}

// observeMatch records that a member's log matches the leader's up to match.
func (t *followerTracker) observeMatch(id, match, commit uint64) {
	if f := t.get(id); f != nil { // A follower's progress is known only as of its broker's last packet.
		f.observe(match, commit, t.roster.brokerOf(id).Heard)
	}
}

// observeAnswer records that a message came from a member, and whether it says that its log is damaged.
func (t *followerTracker) observeAnswer(id uint64, damaged bool) {
	if f := t.get(id); f != nil {
		f.answered, f.damaged = time.Now(), damaged
	}
}

// caughtUpWithin reports whether a member was caught up within window. The leader always is.
func (t *followerTracker) caughtUpWithin(window time.Duration, id uint64) bool {
	f := t.get(id)
	return id == t.roster.self || f != nil && time.Since(f.caughtUpAt) < window
}

// reliable reports whether this leader can count on a member now: it is caught up, and has answered
// recently. A live broker is not enough, because its replica may have failed or been wiped while
// the group was quiesced.
func (t *followerTracker) reliable(id uint64) bool {
	if !t.roster.live(id) || !t.caughtUpWithin(closeBehind, id) {
		return false
	}
	if id != t.roster.self && time.Since(t.get(id).answered) > closeBehind {
		t.awaitingAnswer = true
		return false
	}
	return true
}

// catchingUpTo reports whether a member that matches the leader's log up to match has yet to get the entry at index, and
// is likely to.
func (t *followerTracker) catchingUpTo(id, match, index uint64) bool {
	f := t.get(id)
	if f == nil {
		return false
	}
	if match >= index || !t.roster.live(id) {
		f.stalled.since = time.Time{}
		return false
	}
	if f.stalled.since.IsZero() || f.stalled.match != match {
		f.stalled.match, f.stalled.since = match, time.Now()
	}
	return time.Since(f.stalled.since) < stalledAfter
}

package check

import (
	"maps"
	"slices"

	"github.com/arusmq/arus/tests/chaos/history"
)

// checkCommits checks that committed offsets move only forward, only over finished records, and only under the current
// epoch.
func (c *checker) checkCommits() {
	c.checkCurrent()
	c.checkForward()
	c.checkAsked()
	c.checkAcks()
	c.checkAccepts()

	finished := c.prefixes(c.finishedAt)
	begun := map[uint64]bool{}
	for e := range c.all {
		switch {
		case e.Op == history.Confirmed:
			e = c.committed(e)
		case e.Op == history.Assigned && !begun[e.Epoch]: // Only the first assignment counts, since a resumed epoch can be ahead of its commit.
			begun[e.Epoch] = true
		case e.Op != history.Position:
			continue
		}
		if e != nil && finished(spotOf(e)) > e.Line {
			c.report(CommitAhead, e, "%s has %v, and an earlier record is not finished", e.Op, spotOf(e))
		}
	}
}

// committed returns the command that e confirms, if it is one that commits an offset.
func (c *checker) committed(e *history.Event) *history.Event {
	if command := c.confirmed[e.Line]; command != nil && command.Group == history.StreamGroup && command.Op != history.Release {
		return command
	}
	return nil
}

// prefixes returns a function that, given a spot, returns the maximum of measure over all earlier offsets of its
// partition.
func (c *checker) prefixes(measure func(spot) int) func(spot) int {
	known := map[place][]int{}
	return func(s spot) int {
		most := known[s.place]
		if most == nil {
			most = []int{0}
		}
		for n := int64(len(most)); n <= s.offset; n++ {
			most = append(most, max(most[n-1], measure(spot{s.place, n - 1})))
		}
		known[s.place] = most
		return most[s.offset]
	}
}

// checkCurrent finds accepted commits that were sent after their epoch was seen to end, or under another member's
// epoch.
func (c *checker) checkCurrent() {
	latest, owners, stale := map[place]uint64{}, map[uint64]string{}, map[*history.Event]bool{}
	for e := range c.all {
		switch e.Op {
		case history.Assigned:
			latest[placeOf(e)], owners[e.Epoch] = max(latest[placeOf(e)], e.Epoch), e.Member
		case history.Commit, history.Fail:
			stale[e] = e.Epoch < latest[placeOf(e)] || owners[e.Epoch] != e.Member
		case history.Confirmed:
			if command := c.confirmed[e.Line]; command != nil && command.Op != history.Commit {
				delete(owners, command.Epoch) // A failure or a release ends the epoch.
			}
			if command := c.committed(e); stale[command] {
				c.report(StaleCommit, e, "%s commits %v under epoch %d, sent on line %d", e.Member, spotOf(command), command.Epoch, command.Line)
			}
		}
	}
}

// checkForward checks that commits never go back within an epoch, and that no epoch begins below an offset that an
// earlier epoch committed. It compares epochs by number, since their events can be recorded in any order.
func (c *checker) checkForward() {
	began, reached, whenSent := map[uint64]*history.Event{}, map[uint64]int64{}, map[*history.Event]int64{}
	for e := range c.all {
		switch commit := c.committed(e); {
		case e.Op == history.Assigned && began[e.Epoch] == nil:
			began[e.Epoch] = e
		case e.Op == history.Commit, e.Op == history.Fail:
			whenSent[e] = reached[e.Epoch]
		case commit != nil:
			if commit.Offset < whenSent[commit] {
				c.report(CommitBack, e, "epoch %d commits %v after %d", commit.Epoch, spotOf(commit), whenSent[commit])
			}
			reached[commit.Epoch] = max(reached[commit.Epoch], commit.Offset)
		}
	}
	floors := map[place]int64{}
	for _, epoch := range slices.Sorted(maps.Keys(began)) {
		e := began[epoch]
		if floor := floors[placeOf(e)]; e.Offset < floor {
			c.report(CommitBack, e, "epoch %d begins at %v, but %d was committed", epoch, spotOf(e), floor)
		}
		floors[placeOf(e)] = max(floors[placeOf(e)], e.Offset, reached[epoch])
	}
}

// checkAsked checks that a group's reported offsets are not behind any that were confirmed or reported before the
// query. It also checks that the dead letters which those offsets have passed are stored.
func (c *checker) checkAsked() {
	letters := c.prefixes(func(s spot) int {
		if letter := c.letters[s]; letter != nil {
			return int(letter.ID) + 1
		}
		return 0
	})
	known, floors, owed := map[place]int64{}, map[place]int64{}, 0
	for e := range c.all {
		switch e.Op {
		case history.Confirmed:
			if commit := c.committed(e); commit != nil {
				known[placeOf(commit)] = max(known[placeOf(commit)], commit.Offset)
			}
		case history.Ask:
			floors, owed = maps.Clone(known), 0
		case history.Position:
			if floor := floors[placeOf(e)]; e.Offset < floor {
				c.report(CommitBack, e, "the group is at %v, but had got to %d", spotOf(e), floor)
			}
			known[placeOf(e)], owed = max(known[placeOf(e)], e.Offset), max(owed, letters(spotOf(e)))
		case history.Letters:
			if e.Offset < int64(owed) {
				c.report(LetterLate, e, "group %s has passed %d dead letters, and stored %d", e.Group, owed, e.Offset)
			}
		}
	}
}

// checkAcks checks that a queue's record is processed before its ack, and is not delivered after the ack is confirmed.
// Other streams that were already open at the confirmation are exempt, since an earlier delivery might reach them late.
func (c *checker) checkAcks() {
	acked := map[spot]*history.Event{}
	for e := range c.all {
		if ack := c.confirmed[e.Line]; ack != nil && ack.Op == history.Ack {
			for _, offset := range ack.Offsets {
				s := spot{placeOf(ack), offset}
				if acked[s] = e; c.finishedAt(s) > ack.Line {
					c.report(CommitAhead, ack, "%s acks %v, which is not processed", ack.Member, s)
				}
			}
		}
		if e.Op != history.Delivered {
			continue
		}
		if confirmation := acked[spotOf(e)]; confirmation != nil && (confirmation.Who == e.Who || confirmation.Line < c.streams[e.Who].Line) {
			c.report(CommitBack, e, "%v is delivered, but its ack was confirmed on line %d", spotOf(e), confirmation.Line)
		}
	}
}

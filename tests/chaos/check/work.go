package check

import (
	"math"
	"strings"

	"github.com/arusmq/arus/tests/chaos/history"
)

const never = math.MaxInt

// checkWork checks that every record is processed, or is dead-lettered once. It also checks that no record is handled
// before its predecessor is finished. The predecessor is the previous record of the partition in a stream group, and
// the previous record of the key in a queue.
func (c *checker) checkWork() {
	c.learnFates()
	ahead := map[spot]spot{}
	for p, l := range c.logs {
		lines := map[string]spot{}
		for offset := range max(l.end, int64(len(l.records))) {
			s, line := spot{p, offset}, ""
			if c.finishedAt(s) == never {
				c.report(Unfinished, nil, "%v", s)
			}
			if p.topic == history.Jobs && offset < int64(len(l.records)) && l.records[offset] != nil {
				line = l.records[offset].Key
			}
			if last, ok := lines[line]; ok {
				ahead[s] = last
			}
			lines[line] = s
		}
	}
	for e := range c.all {
		if e.Op != history.Processed && e.Op != history.Failed {
			continue
		}
		if before, waits := ahead[spotOf(e)]; waits && c.finishedAt(before) > e.Line {
			kind := map[string]Kind{history.StreamGroup: Skip, history.QueueGroup: KeyOrder}[e.Group]
			c.report(kind, e, "%s handles %v before anyone has finished %d", e.Who, spotOf(e), before.offset)
		}
	}
}

func (c *checker) learnFates() {
	c.finished, c.letters = map[spot]int{}, map[spot]*history.Event{}
	failed := map[spot]int{}
	for e := range c.all {
		switch s := spotOf(e); e.Op {
		case history.Processed:
			c.finished[s] = min(c.finishedAt(s), e.Line)
		case history.Failed:
			if failed[s] == 0 {
				failed[s] = e.Line
			}
		case history.DeadLetter:
			if first := c.letters[s]; first != nil {
				c.report(LetterTwice, e, "%v is dead letter %d and %d", s, first.ID, e.ID)
			}
			if failed[s] == 0 && e.Group == history.StreamGroup { // In a queue, a member that vanishes also uses up attempts, with no Failed event.
				c.report(LetterBaseless, e, "%v", s)
			}
			if strings.HasPrefix(e.Text, "expired") && !strings.Contains(e.Text, "of "+history.ShortTTL.String()) {
				c.report(ExpiredEarly, e, "%v: %s", s, e.Text)
			}
			c.letters[s], c.finished[s] = e, min(c.finishedAt(s), failed[s])
		}
	}
}

func (c *checker) finishedAt(s spot) int {
	if line, ok := c.finished[s]; ok {
		return line
	}
	return never
}

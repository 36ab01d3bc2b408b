package controller

import (
	"cmp"

	"github.com/arusmq/arus/internal/stored"
)

// A tally counts something that brokers should have equal shares of: in each
// topic first, since one topic may have all of the traffic, and then in all.
type tally map[share]int

// A share is a broker's part of one topic, or of all if the id is empty.
type share struct {
	topicID string
	node    uint64
}

func (t tally) add(log string, node uint64, n int) {
	topicID, _ := stored.SplitLog(log)
	t[share{topicID, node}] += n
	t[share{"", node}] += n
}

// order returns a comparison that puts first the broker with the least of a log's topic.
func (t tally) order(log string) func(a, b uint64) int {
	topicID, _ := stored.SplitLog(log)
	return func(a, b uint64) int {
		return cmp.Or(t[share{topicID, a}]-t[share{topicID, b}], t[share{"", a}]-t[share{"", b}])
	}
}

// evens reports whether moving a log from one broker to another evens its topic
// out, or leaves that as even as it was and evens out the whole. So moves come to an end.
func (t tally) evens(log string, from, to uint64) bool {
	topicID, _ := stored.SplitLog(log)
	lead := t[share{topicID, from}] - t[share{topicID, to}]
	return lead > 1 || lead == 1 && t[share{"", from}]-t[share{"", to}] > 1
}

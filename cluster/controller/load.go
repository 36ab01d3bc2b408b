package controller

import (
	"cmp"

	"github.com/arusmq/arus/internal/stored"
)

// loadCounts counts replicas or leaders by broker, for each topic and in total. Balance within a topic comes first,
// because one topic may have all of the traffic.
type loadCounts map[loadKey]int

// A loadKey is a broker and a topic. An empty topic id stands for all topics.
type loadKey struct {
	topicID string
	node    uint64
}

func (t loadCounts) add(log string, node uint64, n int) {
	topicID, _ := stored.SplitLog(log)
	t[loadKey{topicID, node}] += n
	t[loadKey{"", node}] += n
}

// order returns a comparison that sorts brokers by their count in the log's topic, and then by their total count,
// lowest first.
func (t loadCounts) order(log string) func(a, b uint64) int {
	topicID, _ := stored.SplitLog(log)
	return func(a, b uint64) int {
		return cmp.Or(t[loadKey{topicID, a}]-t[loadKey{topicID, b}], t[loadKey{"", a}]-t[loadKey{"", b}])
	}
}

// improvedByMove reports whether moving a log from one broker to another improves its topic's balance, or leaves the
// topic's balance as it is and improves the overall balance. Every move is a strict improvement, so balancing cannot go
// on for ever.
func (t loadCounts) improvedByMove(log string, from, to uint64) bool {
	topicID, _ := stored.SplitLog(log)
	gap := t[loadKey{topicID, from}] - t[loadKey{topicID, to}]
	return gap > 1 || gap == 1 && t[loadKey{"", from}]-t[loadKey{"", to}] > 1
}

package tests

import (
	"slices"
	"testing"
	"time"
)

// briskLoad gives each feed a record every 9 ms, which is how finely pauses are measured.
var briskLoad = load{pace: time.Millisecond}

// BenchmarkClusterKill reports how long writes and the group pause after kill -9. Each iteration is one kill.
func BenchmarkClusterKill(b *testing.B) {
	for _, role := range []struct {
		name   string
		holder func(*cluster) *node
	}{
		{"leader", func(c *cluster) *node { return c.leader(loadTopic) }},
		{"controller", (*cluster).controller},
		{"coordinator", (*cluster).coordinator},
	} {
		b.Run(role.name, func(b *testing.B) {
			var victim *node
			measurePauses(b, func(w *workload) {
				victim = role.holder(w.cluster)
				victim.Kill()
			}, func() { victim.boot() })
		})
	}
}

// BenchmarkClusterRoll reports the pauses in a rolling restart. Each iteration restarts all three
// brokers, and lasts until the leaders are back in place.
func BenchmarkClusterRoll(b *testing.B) {
	measurePauses(b, func(w *workload) {
		w.roll()
		w.cluster.awaitBalanced(loadTopic)
	}, func() {})
}

// measurePauses reports the median and the worst, over the iterations, of the longest pause that
// disturb causes. mend undoes it, and is not measured.
func measurePauses(b *testing.B, disturb func(*workload), mend func()) {
	c := newCluster(b, 3)
	w := c.startWorkload(briskLoad)
	var writes, group []time.Duration
	for b.Loop() {
		c.awaitHealthy()
		c.awaitBalanced(loadTopic)
		w.flows()
		began := time.Now()
		disturb(w)
		w.flows()
		acks, handlings := w.timelines()
		writes, group = append(writes, longestPause(acks, began)), append(group, longestPause(handlings, began))
		mend()
	}
	w.verify()
	b.ReportMetric(0, "ns/op") // The default figure would time only the setup.
	reportPauses(b, "writes", writes)
	reportPauses(b, "group", group)
}

// timelines returns when each feed had acknowledgements, and when the group got further in each
// partition. Feeds are kept apart so that one producer's flow cannot hide another's pause.
func (w *workload) timelines() (acks, handlings [][]time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	acks, handlings = make([][]time.Time, len(w.feeds)), make([][]time.Time, w.partitions)
	for n, s := range w.sent {
		if !s.acked.IsZero() {
			acks[n%len(acks)] = append(acks[n%len(acks)], s.acked)
		}
	}
	for p, handled := range w.handled {
		for _, h := range handled {
			if h.offset == int64(len(handlings[p])) {
				handlings[p] = append(handlings[p], h.at)
			}
		}
	}
	return acks, handlings
}

// longestPause returns the longest gap in any timeline that ended after since.
func longestPause(timelines [][]time.Time, since time.Time) (longest time.Duration) {
	for _, times := range timelines {
		for i := 1; i < len(times); i++ {
			if times[i].After(since) {
				longest = max(longest, times[i].Sub(times[i-1]))
			}
		}
	}
	return longest
}

func reportPauses(b *testing.B, of string, pauses []time.Duration) {
	slices.Sort(pauses)
	median := (pauses[(len(pauses)-1)/2] + pauses[len(pauses)/2]) / 2
	b.ReportMetric(float64(median.Milliseconds()), of+"-median-ms")
	b.ReportMetric(float64(slices.Max(pauses).Milliseconds()), of+"-worst-ms")
}

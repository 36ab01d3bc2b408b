package load

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// longest is the highest latency that is recorded. A higher latency is recorded as this value.
const longest = time.Hour

// Latencies is a histogram of durations, kept to three significant digits. It is safe for concurrent use.
type Latencies struct {
	mu     sync.Mutex
	micros *hdrhistogram.Histogram // nil while empty
}

func (l *Latencies) add(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.micros == nil {
		l.micros = hdrhistogram.New(1, longest.Microseconds(), 3)
	}
	_ = l.micros.RecordValue(min(max(d, 0), longest).Microseconds()) // It fails only out of range.
}

// Percentile returns the duration that p percent did not exceed, or 0 if there are none.
func (l *Latencies) Percentile(p float64) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.micros == nil {
		return 0
	}
	return time.Duration(l.micros.ValueAtPercentile(p)) * time.Microsecond
}

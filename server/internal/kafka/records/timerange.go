package records

import (
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/arusmq/arus/internal/errs"
)

// A TimeRange is the timestamps that a topic accepts, in Unix milliseconds. It includes both ends.
type TimeRange struct{ earliest, latest int64 }

// TimesAround returns the range from before milliseconds before now to after milliseconds after it. Neither is negative.
func TimesAround(now time.Time, before, after int64) *TimeRange {
	millis := max(now.UnixMilli(), 0)
	return &TimeRange{earliest: millis - before, latest: millis + min(after, math.MaxInt64-millis)}
}

func (r *TimeRange) check(index int32, timestamp int64) error {
	if timestamp >= r.earliest && timestamp <= r.latest {
		return nil
	}
	return errors.Join(kerr.InvalidTimestamp, errs.BatchMalformed.New("record %d of the batch has the timestamp %d, and the topic's "+
		"message.timestamp.before.max.ms and message.timestamp.after.max.ms allow %d to %d", index, timestamp, r.earliest, r.latest))
}

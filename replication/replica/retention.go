package replica

import (
	"cmp"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/internal/topicconfig"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/timeindex"
)

// smallSegmentBytes limits the segment size of until-acked and compacted topics, because disk space
// is freed only a whole segment at a time.
const smallSegmentBytes = 64 << 20

// Retention is how much of a partition is kept. Records are deleted a whole segment at a time.
type Retention struct {
	Age time.Duration // 0 is forever
	// UntilAcked leaves trimming to the consumer groups. At the Bytes limit, writes are then
	// refused and nothing is deleted.
	UntilAcked   bool
	Bytes        int64 // 0 is no limit
	SegmentBytes int64
	// Compaction is nil unless the topic is compacted.
	Compaction *topicconfig.Compaction
	// TimeRangeBytes is how much of the log one range of the time index covers. 0 is the default.
	TimeRangeBytes int
	// MaxScheduled is how many scheduled records the partition takes. 0 is the default.
	MaxScheduled int64
}

func (p Retention) timeRangeBytes() int { return cmp.Or(p.TimeRangeBytes, timeindex.DefaultRangeBytes) }

// applyTo sets when segments are sealed. A segment spans at most a quarter of the retention age, so
// a record is kept at most that much longer than the age.
func (p Retention) applyTo(log *partitions.Log) { log.SetRollLimits(p.SegmentLimit(), p.Age/4) }

// SegmentLimit returns the size at which a segment is sealed, which may be below SegmentBytes.
func (p Retention) SegmentLimit() int64 {
	size := p.SegmentBytes
	if p.UntilAcked || p.Compaction != nil {
		size = min(size, smallSegmentBytes)
	}
	if p.UntilAcked && p.Bytes > 0 { // With four segments, a full partition frees space before all of it is acked.
		size = min(size, max(p.Bytes/4, 1))
	}
	return size
}

// RetentionOf returns the policy in a topic's settings.
func RetentionOf(topic *arusv1.Topic) Retention {
	c := topic.GetConfig()
	return Retention{
		Age: c.GetRetention().GetAge().AsDuration(), UntilAcked: c.GetRetention().GetUntilAcked(),
		Bytes: c.GetRetentionBytes(), SegmentBytes: c.GetSegmentBytes(), Compaction: kafkaconfig.Compaction(topic),
	}
}

// SetRetention sets the policy.
func (r *Replica) SetRetention(policy Retention) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retention = policy
	policy.applyTo(r.storage.Log())
}

// Expire enforces retention on a leader. It begins to trim what is over the size limit. It returns
// the offset below which records are past the retention age, or nil if none are. It leaves those
// for the caller to trim, because a queue might still need them.
func (r *Replica) Expire(now Clock) *peerpb.Expired {
	r.mu.Lock()
	policy, bounds, leads := r.retention, r.bounds, r.leader != nil
	r.mu.Unlock()
	if !leads || bounds.Start == bounds.End || policy.UntilAcked {
		return nil
	}
	log := r.storage.Log()
	if policy.Bytes > 0 {
		r.BeginTrim(log.Expired(0, policy.Bytes))
	}
	if policy.Age == 0 {
		return nil
	}
	offset := min(log.Expired(now.cutoff(policy.Age).UnixMilli(), 0), bounds.End)
	if offset <= bounds.Start {
		return nil
	}
	return &peerpb.Expired{Offset: offset, AgeNs: int64(policy.Age)}
}

// BeginTrim proposes a trim without waiting for it, and ignores errors. It is for callers that
// retry periodically.
func (r *Replica) BeginTrim(offset int64) { _, _ = r.proposeTrim(offset, func(error) {}) }

// checkRoom fails if an until-acked partition is at its size limit. Batches in flight can take it
// past the limit, and an empty partition always has room. mu must be held.
func (r *Replica) checkRoom() error {
	p := r.retention
	if !p.UntilAcked || p.Bytes == 0 || r.bounds.Start == r.leader.nextOffset || r.storage.Log().Size() < p.Bytes {
		return nil
	}
	return errs.TopicFull.New("%s is at its limit of %d bytes, and drops nothing until its groups have settled it; "+
		"let them catch up, or raise the topic's retention bytes", r.name, p.Bytes)
}

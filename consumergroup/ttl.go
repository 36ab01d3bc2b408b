package consumergroup

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/consumergroup/internal/queue"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A record expires once its time to live has passed, and a group then dead-letters it instead of delivering it. A queue
// does that in dispatch, before every grant; see streamttl.go for a stream group. Scans report when each record was appended by the machine's own clock, which
// never jumps, so the machine needs no other.

// maxExpiredAtOnce bounds the records of a group that expire in one step, and so the size of the step's changes.
const maxExpiredAtOnce = 2_048

// A Lifetime is when a record was appended, and its own time to live.
type Lifetime = queue.Lifetime

func checkTTL(mode arusv1.GroupMode, ttl *durationpb.Duration) error {
	if ttl == nil {
		return nil
	}
	if err := ttl.CheckValid(); err != nil {
		return errs.InvalidRequest.New("the time to live is not a valid duration: %v", err)
	}
	switch d := ttl.AsDuration(); {
	case d == 0:
	case mode == arusv1.GroupMode_GROUP_MODE_STREAM:
		return errs.InvalidRequest.New("only a queue group has a time to live of its own; for a stream group, give one to each record")
	case d < 0 || d > batch.MaxTTL || d%time.Millisecond != 0:
		return errs.InvalidRequest.New("the time to live must be a whole number of milliseconds up to ten years, or 0 for none, not %v", d)
	}
	return nil
}

// expireQueue dead-letters a queue's expired records. It returns false if some are left for a later step.
func (s *step) expireQueue(g *group) (complete bool) {
	most := maxExpiredAtOnce
	if len(g.intents) >= maxIntents && g.checkRoomForDeadLetter() != nil {
		most = 0
	}
	s.bundle = nil // A bundle holds the dead letters of one group.
	complete = g.queue.Expire(s.now, most, func(r *queue.Record) {
		p := g.epochs[Epoch(r.Window().Epoch())]
		r.FailUnsaved(s.giveUpExpired(p, r.Offset(), r.TTL(), r.FailureState()))
	})
	s.bundle = nil
	return complete
}

// giveUpExpired opens the intent to dead-letter an expired record, and returns its new failure state. before may be nil.
func (s *step) giveUpExpired(p *partition, offset int64, ttl time.Duration, before *stored.FailureState) *stored.FailureState {
	if s.bundle == nil {
		s.bundle = new(deadLetterBundle)
	}
	text := fmt.Sprintf("expired after its time to live of %v", ttl)
	if last := before.GetLastError(); last != "" {
		text = clipError(text + "; last error: " + last)
	}
	failure := &stored.FailureState{Failures: before.GetFailures(), LastError: text}
	s.giveUp(p, offset, failure)
	p.group.failures.Expired++
	return failure
}

// setTTL applies the time to live in a queue's settings.
func (g *group) setTTL() {
	g.queue.SetTTL(g.Config.GetTtl().AsDuration())
	for p := range g.partitions {
		p.preview = preview{running: p.preview.running}
	}
}

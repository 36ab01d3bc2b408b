package multiraft_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// schedule stores a record that is due at once. The rig releases nothing by itself.
func (b *broker) schedule(value string) *send {
	b.rig.Helper()
	s := &send{rig: b.rig}
	record := batch.Record{Value: []byte(value), Headers: []batch.RecordHeader{{Name: names.DelayHeader, Value: []byte("0")}}}
	b.rig.check(b.Append(replica.Write{Frame: batch.New(batch.Header{Scheduling: batch.AllScheduled}, record)}, s.end))
	return s.wait()
}

func (b *broker) release() (replica.Release, error) {
	inASecond := func(time.Duration) time.Time { return time.Now().Add(time.Second) }
	return b.Scheduling().Release(b.rig.Context(), inASecond, func(int) {})
}

func TestAReleaseWaitsForACancellationThatIsInFlight(t *testing.T) {
	trio(t, func(r *rig) {
		r.check(errors.Join(r.b1.schedule("cancelled").err, r.b1.schedule("kept").err))
		r.drop(kind(raftpb.MsgAppResp))
		var calls sync.WaitGroup
		var cancelErr, releaseErr error
		calls.Go(func() {
			_, cancelErr = r.b1.Scheduling().Cancel(r.Context(), &peerpb.ScheduleQuery{Offsets: []int64{0}, MaxRecords: 1, MaxBytes: 1})
		})
		r.pass(promptly / 2)
		calls.Go(func() { _, releaseErr = r.b1.release() })
		r.pass(promptly / 2)
		r.heal()
		r.pass(aWhile)
		calls.Wait()
		r.check(errors.Join(cancelErr, releaseErr))
		r.expectWords("kept", r.b1, r.b2, r.b3)
	})
}

func TestAPartitionAtItsLimitRefusesOnlyScheduledRecords(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.SetRetention(replica.Retention{MaxScheduled: 1})
		r.check(r.b1.schedule("a").err)
		err := r.b1.schedule("refused").err
		r.expect(errors.Is(err, errs.LimitExceeded), "the second got %v", err)
		r.b1.write("plain")
		_, err = r.b1.release()
		r.check(errors.Join(err, r.b1.schedule("b").err))
		r.expectWords("plain a", r.b1)
	})
}

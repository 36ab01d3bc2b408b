package server_test

import (
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

// startJumpy returns a broker, and what sets its clock ahead of the real one.
func startJumpy(t *testing.T, ahead time.Duration) (_ *broker, jump func(ahead time.Duration)) {
	var skew atomic.Int64
	skew.Store(int64(ahead))
	b := must(startOnWithClock(t, simdisk.New(1), func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }, Config{}))(t)
	return b, func(ahead time.Duration) { skew.Store(int64(ahead)) }
}

func TestAClockThatJumpsBackProlongsNoBackoff(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"under one coordinator": false, "under the next": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, jump := startJumpy(t, time.Hour)
			b.withQueue("a1").topic("log", 1)
			b.put("log", 0, "x")
			q, s := b.join(worker("m", 10)), b.join(member("g", "m", "log"))
			delay := durationpb.New(time.Second)
			q.must(fail(q.expectOne("a1"), delay))
			s.must(&arusv1.Command{Kind: &arusv1.Command_Fail{Fail: &arusv1.Fail{Epoch: s.delivery().GetEpoch(), Delay: delay}}})
			if jump(0); restart {
				b.crash()
				b = b.restartOn(b.disk)
				q, s = b.join(worker("m", 10)), b.join(member("g", "m", "log"))
			}
			q.expectOne("a1!")
			equal(t, "the stream's record", s.take(1), []string{"x"})
		})
	}
}

func TestAClockThatJumpsAheadStoresNoRepeat(t *testing.T) {
	t.Parallel()
	b, jump := startJumpy(t, 0)
	b.topic("t", 1)
	must(b.publish("t", 0, numbered(1, 0, "a")))(t)
	jump(time.Hour)
	must(b.publish("t", 0, numbered(2, 0, "b")))(t)
	must(b.publish("t", 0, numbered(1, 0, "a")))(t)
	equal(t, "the records", must(b.values("t", 0))(t), []string{"a", "b"})
}

package multiraft_test

import (
	"errors"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

func (b *broker) sendAsKafka(epoch int16, sequence int32, value string) *send {
	return b.sendAs(1, batch.KafkaOrigin{Epoch: epoch, Sequence: sequence}.Pack(), value)
}

func TestAKafkaProducersBatchesAreCheckedAgainstThoseInFlight(t *testing.T) {
	trio(t, func(r *rig) {
		r.drop(kind(raftpb.MsgAppResp))
		first, second := r.b1.sendAsKafka(0, 7, "a"), r.b1.sendAsKafka(0, 8, "b")
		repeat, gap := r.b1.sendAsKafka(0, 7, "a"), r.b1.sendAsKafka(0, 10, "gap")
		bumped, stale := r.b1.sendAsKafka(1, 0, "c"), r.b1.sendAsKafka(0, 9, "stale")
		r.pass(promptly)
		r.expect(!repeat.ended.Load(), "a repeat was answered before its original was committed")
		r.heal()
		r.check(errors.Join(first.wait().err, second.wait().err, repeat.wait().err, bumped.wait().err))
		r.expect(repeat.Duplicate && repeat.BaseOffset == first.BaseOffset, "the repeat got %+v", repeat.Stored)
		r.expect(errors.Is(gap.wait().err, errs.SequenceGap), "the gap got %v", gap.err)
		r.expect(errors.Is(stale.wait().err, errs.StaleEpoch), "the old epoch got %v", stale.err)

		r.stop(r.b1)
		repeat = r.awaitLeader(r.b2, r.b3).sendAsKafka(1, 0, "c").wait()
		r.expect(repeat.err == nil && repeat.Duplicate && repeat.BaseOffset == 2, "the next leader gave a repeat %+v, %v", repeat.Stored, repeat.err)
		r.expectWords("a b c", r.b2, r.b3)
	})
}

package broker

import (
	"errors"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

func expectFenced(t *testing.T, f *fences, key sequenceKey, sequence uint64, want bool) {
	t.Helper()
	if err := f.check(key, sequence); errors.Is(err, errs.EarlierBatchFailed) != want {
		t.Errorf("sequence %d of %v: got %v, want fenced to be %v", sequence, key, err, want)
	}
}

func TestAFenceHoldsUntilTheFirstFailedBatchIsSentAgain(t *testing.T) {
	var f fences
	key := sequenceKey{"id", 0, 7}
	f.fence(key, 6)
	f.fence(key, 5)
	expectFenced(t, &f, key, 6, true)
	expectFenced(t, &f, key, 4, false)
	expectFenced(t, &f, sequenceKey{"id", 1, 7}, 6, false)
	expectFenced(t, &f, key, 5, false)
	expectFenced(t, &f, key, 6, false)
}

func TestUnnumberedBatchesStayFenced(t *testing.T) {
	var f fences
	f.fence(sequenceKey{"id", 0, 0}, 0)
	expectFenced(t, &f, sequenceKey{"id", 0, 0}, 0, true)
}

func TestASendThatFailedUnsplitFencesAllThatCouldOvertakeIt(t *testing.T) {
	numbered := batch.New(batch.Header{ProducerID: 7, Sequence: 5}, batch.Record{Value: []byte("x")})
	var named, unnamed fences
	named.fenceAfter(Send{TopicID: "id", Partition: new(int32(0)), Batch: numbered})
	expectFenced(t, &named, sequenceKey{"id", 0, 7}, 6, true)
	expectFenced(t, &named, sequenceKey{"other", 0, 7}, 6, false)
	unnamed.fenceAfter(Send{Topic: "t", Batch: numbered})
	expectFenced(t, &unnamed, sequenceKey{"other", 0, 7}, 6, true)
}

func TestTooManyFencesCloseTheStream(t *testing.T) {
	var f fences
	for producer := range uint64(maxFences + 1) {
		f.fence(sequenceKey{"id", 0, producer + 1}, 0)
	}
	expectFenced(t, &f, sequenceKey{"other", 0, 1}, 0, true)
	if len(f.failedAt) > maxFences {
		t.Errorf("%d fences are kept, over the bound of %d", len(f.failedAt), maxFences)
	}
}

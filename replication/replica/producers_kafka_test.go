package replica

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// kafkaBatch returns the header of a batch of Kafka's producer 1.
func kafkaBatch(epoch int16, sequence int32, count int) batch.Header {
	return batch.Header{ProducerID: 1, Count: count, Sequence: batch.KafkaOrigin{Epoch: epoch, Sequence: sequence, Codec: 1}.Pack()}
}

// after returns a producer whose batches were stored 100 offsets apart.
func after(batches ...batch.Header) (p *producer) {
	for i, h := range batches {
		h.BaseOffset = int64(100 * i)
		p = p.after(h)
	}
	return p
}

func TestKafkasRulesForSequences(t *testing.T) {
	usual := after(kafkaBatch(3, 0, 2), kafkaBatch(3, 2, 3), kafkaBatch(3, 5, 1))
	bumped := after(kafkaBatch(3, 0, 2), kafkaBatch(4, 0, 3))
	wrapped := after(kafkaBatch(0, math.MaxInt32-2, 2), kafkaBatch(0, math.MaxInt32, 3), kafkaBatch(0, 2, 1))
	var many []batch.Header
	for sequence := range int32(batch.MaxInFlight + 1) {
		many = append(many, kafkaBatch(0, sequence, 1))
	}
	duplicate := func(offset int64, count int) Stored { return Stored{BaseOffset: offset, Count: count, Duplicate: true} }

	for name, c := range map[string]struct {
		producer *producer
		batch    batch.Header
		want     Stored
		err      error
	}{
		"an unknown producer starts anywhere":    {producer: nil, batch: kafkaBatch(7, 90, 1)},
		"the next batch":                         {producer: usual, batch: kafkaBatch(3, 6, 4)},
		"a repeat of the last":                   {producer: usual, batch: kafkaBatch(3, 5, 1), want: duplicate(200, 1)},
		"a repeat of the first":                  {producer: usual, batch: kafkaBatch(3, 0, 2), want: duplicate(0, 2)},
		"a gap":                                  {producer: usual, batch: kafkaBatch(3, 7, 1), err: errs.SequenceGap},
		"a repeat with fewer records":            {producer: usual, batch: kafkaBatch(3, 2, 2), err: errs.SequenceGap},
		"a repeat from the middle of a batch":    {producer: usual, batch: kafkaBatch(3, 3, 2), err: errs.SequenceGap},
		"a new epoch at 0":                       {producer: usual, batch: kafkaBatch(5, 0, 2)},
		"a new epoch that goes on counting":      {producer: usual, batch: kafkaBatch(4, 6, 1), err: errs.SequenceGap},
		"a repeat from an earlier epoch":         {producer: bumped, batch: kafkaBatch(3, 0, 2), err: errs.StaleEpoch},
		"a new epoch's repeat":                   {producer: bumped, batch: kafkaBatch(4, 0, 3), want: duplicate(100, 3)},
		"a new epoch inherits no batches":        {producer: bumped, batch: kafkaBatch(4, math.MaxInt32-1, 2), err: errs.SequenceGap},
		"the next batch after wrapping":          {producer: wrapped, batch: kafkaBatch(0, 3, 1)},
		"a repeat of the batch that wraps":       {producer: wrapped, batch: kafkaBatch(0, math.MaxInt32, 3), want: duplicate(100, 3)},
		"a repeat from before wrapping":          {producer: wrapped, batch: kafkaBatch(0, math.MaxInt32-2, 2), want: duplicate(0, 2)},
		"the oldest repeat that is remembered":   {producer: after(many...), batch: many[1], want: duplicate(100, 1)},
		"a repeat that is too old":               {producer: after(many...), batch: many[0], err: errs.SequenceGap},
		"a repeat from before a forgotten batch": {producer: after(many[0], many[5]), batch: many[4], err: errs.SequenceGap},
		"the id of one of Arus's producers":      {producer: after(batch.Header{ProducerID: 1, Count: 1}), batch: many[1], err: errs.SequenceGap},
		"the id of a closed producer":            {producer: &producer{closed: true}, batch: many[0], err: errs.SequenceGap},
		"Arus's producer with a Kafka one's id":  {producer: usual, batch: batch.Header{ProducerID: 1, Count: 1}, err: errs.InvalidRequest},
	} {
		if c.producer != nil { // The rules must hold for a producer that is loaded from Pebble.
			c.producer = decodeProducer(c.producer.encode())
		}
		if got, err := c.producer.check(c.batch); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %+v, %v; want %+v, %v", name, got, err, c.want, c.err)
		}
	}
}

func TestAKafkaProducerStaysPendingUntilItsLastBatchIsApplied(t *testing.T) {
	// The first and the last end at the same sequence, in different epochs.
	inFlight := []batch.Header{kafkaBatch(0, 0, 3), kafkaBatch(1, 0, 1), kafkaBatch(1, 1, 2)}
	l := &leader{pending: map[uint64]*producer{1: after(inFlight...)}}
	for i, h := range inFlight {
		l.applied(h)
		if pending, want := l.pending[1] != nil, i < len(inFlight)-1; pending != want {
			t.Fatalf("after batch %d is applied, pending is %v", i, pending)
		}
	}
}

func TestKafkasProducersAreRememberedForADay(t *testing.T) {
	a := newAgingTable(t)
	a.write(kafkaBatch(0, 0, 1))
	a.write(batch.Header{ProducerID: 2})
	a.write(batch.Header{ProducerID: 3})
	a.pass(producerRetention)
	a.wantKnown(false, 2)
	a.pass(kafkaRetention - producerRetention - time.Minute)
	a.wantKnown(true, 1)
	a.pass(time.Minute)
	a.wantKnown(false, 1)
}

func TestABrokerThatRestartsDailyStillForgetsKafkasProducers(t *testing.T) {
	a := newAgingTable(t)
	a.write(kafkaBatch(0, 0, 1))
	const day = 24 * time.Hour
	for age := day; age <= kafkaMaxAge; age += day {
		a.wantKnown(true, 1)
		a.expiry, a.clusterTime = producerExpiry{table: a.table}, time.UnixMilli(0).Add(age)
		a.write(batch.Header{ProducerID: uint64(age)})
		a.pass(producerRetention)
	}
	a.wantKnown(false, 1)
}

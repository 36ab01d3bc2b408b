package replica

import (
	"errors"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

func TestProducersAreForgottenOnlyWhenOldAndOnlyForANewOne(t *testing.T) {
	table := &producers{byID: map[uint64]*producer{}, unsaved: map[uint64]bool{}}
	write := func(id, sequence uint64, at time.Duration) {
		table.apply(batch.Header{ProducerID: id, Sequence: sequence, Count: 1, AppendTime: at.Milliseconds()})
	}
	known := func(id uint64) bool {
		_, err := table.check(table.byID[id], batch.Header{ProducerID: id, Sequence: 1})
		return !errors.Is(err, errs.UnknownProducer)
	}
	write(1, 0, 0)
	write(2, 0, producerMemory)
	write(3, 0, 1000*time.Hour)
	if !known(1) || !known(2) {
		t.Fatal("a jump of the clock made the table forget")
	}
	for n := range uint64(minutesKept) {
		write(2, 1+n, 1000*time.Hour+time.Duration(n)*time.Minute)
	}
	if !known(1) {
		t.Fatal("a producer was forgotten with no newcomer")
	}
	table.takeChanges()
	write(4, 0, 1000*time.Hour+producerMemory)
	if known(1) || !known(2) || !known(3) {
		t.Fatalf("known: 1 %v, 2 %v, 3 %v", known(1), known(2), known(3))
	}
	if changes := table.takeChanges(); len(changes) != 2 || (changes[0].Value == nil) == (changes[1].Value == nil) {
		t.Fatalf("want one deletion and one write, got %v", changes)
	}
}

func TestAFullTableRefusesNewcomersAndEvictsNobody(t *testing.T) {
	table, now := &producers{byID: map[uint64]*producer{}, unsaved: map[uint64]bool{}}, time.Now().UnixMilli()
	for id := range uint64(maxProducers) {
		table.apply(batch.Header{ProducerID: id + 1, Count: 1, AppendTime: now})
	}
	if _, err := table.check(nil, batch.Header{ProducerID: maxProducers + 1}); !errors.Is(err, errs.LimitExceeded) {
		t.Fatal(err)
	}
	if original, err := table.check(table.byID[1], batch.Header{ProducerID: 1}); err != nil || !original.Duplicate {
		t.Fatal(original, err)
	}
	if table.apply(batch.Header{ProducerID: maxProducers + 1, Count: 1, AppendTime: now + producerMemory.Milliseconds() + 1}); len(table.byID) != 1 {
		t.Fatalf("%d are left once their time is up", len(table.byID))
	}
}

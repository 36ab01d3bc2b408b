package replica

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
)

// An agingTable is a producers' table with its expiry, on a clock that the test moves.
type agingTable struct {
	t      *testing.T
	db     *pebble.DB
	table  *producers
	expiry producerExpiry
	index  uint64
	now    time.Time
	// clusterTime is the time of day, which is unknown unless a test sets it.
	clusterTime time.Time
}

func newAgingTable(t *testing.T) *agingTable {
	db := emptyDB(t)
	table := newProducers(db, stored.Key("producer"), 0)
	return &agingTable{t: t, db: db, table: table, expiry: producerExpiry{table: table}}
}

func (a *agingTable) check(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

func (a *agingTable) write(h batch.Header) {
	a.index++
	a.check(a.table.applyBatch(a.index, h))
}

// pass moves the clock a minute at a time, and forgets all that is due.
func (a *agingTable) pass(d time.Duration) {
	a.check(stored.Write(a.db, pebble.NoSync, a.table.changes()...))
	a.table.saved()
	a.expiry.advance(a.now, a.table.lastAdded)
	for range d / time.Minute {
		a.now = a.now.Add(time.Minute)
		a.expiry.advance(a.now, a.table.lastAdded)
		for a.expiry.due() {
			a.check(a.expiry.scanPage(a.db, a.clusterTime))
		}
	}
}

func (a *agingTable) wantKnown(want bool, ids ...uint64) {
	a.t.Helper()
	for _, id := range ids {
		p, err := a.table.find(id)
		a.check(err)
		if known := p != nil; known != want {
			a.t.Fatalf("producer %d: known is %v, want %v", id, known, want)
		}
	}
}

func TestProducersAreForgottenOnlyWhenOldAndOnlyAfterANewOne(t *testing.T) {
	a := newAgingTable(t)
	a.write(batch.Header{ProducerID: 1})
	a.pass(10 * producerRetention)
	a.wantKnown(true, 1)

	a.write(batch.Header{ProducerID: 2})
	a.write(batch.Header{ProducerID: 3})
	a.write(batch.Header{ProducerID: 4})
	a.pass(producerRetention - time.Minute)
	a.wantKnown(true, 1, 2, 3, 4)

	a.write(batch.Header{ProducerID: 3, Sequence: 1})
	a.pass(time.Minute)
	a.wantKnown(false, 1, 2)
	a.wantKnown(true, 3, 4)
}

func TestAppendTimesThatJumpForgetNobody(t *testing.T) {
	a := newAgingTable(t)
	const producers = 100
	for id := range uint64(producers) {
		a.write(batch.Header{ProducerID: 1 + id, AppendTime: (time.Duration(id) * 1000 * time.Hour).Milliseconds()})
	}
	a.pass(producerRetention - time.Minute)
	a.wantKnown(true, 1, producers/2, producers)
}

func TestASteadyFlowOfNewProducersIsKeptForLongEnoughAndNoLonger(t *testing.T) {
	a := newAgingTable(t)
	const perMinute, minutes = 100, 60 // The table spans several pages.
	for id := range uint64(perMinute * minutes) {
		a.write(batch.Header{ProducerID: 1 + id})
		if id%perMinute == perMinute-1 {
			a.pass(time.Minute)
		}
	}
	for id := range uint64(perMinute * minutes) {
		age := time.Duration(minutes-id/perMinute) * time.Minute
		if age < producerRetention {
			a.wantKnown(true, 1+id)
		} else if age > producerRetention+producerRetention/marksPerRetention {
			a.wantKnown(false, 1+id)
		}
	}
}

func TestTheIdOfAClosedProducerExpiresToo(t *testing.T) {
	a := newAgingTable(t)
	a.table.applyClose(1, &stored.ClosedProducer{Id: 1})
	a.table.applyClose(2, &stored.ClosedProducer{Id: 2})
	a.pass(producerRetention - time.Minute)
	a.wantKnown(true, 1)
	a.pass(time.Minute)
	a.wantKnown(false, 1)
}

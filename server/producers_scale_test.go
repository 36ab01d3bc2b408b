// With the race detector, Pebble records a stack trace for each lookup, and this test makes 105,000.
//go:build !race

package server_test

import "testing"

func TestNoNumberOfProducersShutsOutANewOneOrEvictsAnOldOne(t *testing.T) {
	t.Parallel()
	const producers = 105_000
	b := start(t)
	b.topic("t", 1)
	b.storeFirstBatches("t", producers)

	b = b.afterPowerCut()
	for _, id := range []uint64{1, producers / 2, producers} {
		repeat := must(b.publish("t", 0, numbered(id, 0, "")))(t)
		equal(t, "a repeat's offset, and that it is known as one", []any{repeat.GetBaseOffset(), repeat.GetDuplicate()}, []any{id - 1, true})
	}
	equal(t, "a newcomer's offset", must(b.publish("t", 0, numbered(producers+1, 0, "")))(t).GetBaseOffset(), producers)
}

package server

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// storeFirstBatches has each of the producers with ids from 1 to n store one batch in partition 0.
func (b *broker) storeFirstBatches(topic string, n uint64) {
	b.t.Helper()
	stream := must(b.Produce(b.ctx))(b.t)
	defer stream.Close()
	for id := uint64(1); id <= n; {
		req := new(arusv1.ProduceRequest)
		for ; id <= n && len(req.Sends) < 4096; id++ {
			req.Sends = append(req.Sends, &arusv1.Send{Topic: topic, Partition: new(int32), Batch: numbered(id, 0, "")})
		}
		must(0, stream.Send(req))(b.t)
		for answered := 0; answered < len(req.Sends); {
			for _, result := range must(stream.Receive())(b.t).GetResults() {
				answered++
				if outcome := result.GetOutcomes()[0]; outcome.GetStored() == nil {
					b.t.Fatalf("a new producer's batch ended as %v", outcome)
				}
			}
		}
	}
}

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

package server_test

import (
	"slices"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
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

// closing returns a request to close a producer in partition 0.
func closing(topic string, producer uint64, allAnswered bool) *arusv1.CloseProducersRequest {
	return &arusv1.CloseProducersRequest{Producers: []*arusv1.ClosedProducer{{Topic: topic, ProducerId: producer, AllAnswered: allAnswered}}}
}

// savedProducers returns how many producers of partition 0 the broker has in Pebble, as of its last checkpoint.
func (b *broker) savedProducers(topic *arusv1.Topic) (n int) {
	b.t.Helper()
	prefix := stored.Key("raft", stored.Log(topic.GetId(), 0), "producer")
	must(0, stored.Scan(b.server.Node().State(), prefix, func([]string, []byte) error { n++; return nil }))(b.t)
	return n
}

func TestAProducerThatClosesFreesItsEntry(t *testing.T) {
	t.Parallel()
	b := start(t)
	topic := b.topic("t", 1)
	if features := must(b.Metadata(b.ctx, new(arusv1.MetadataRequest)))(t).GetFeatures(); !slices.Contains(features, "close-producers") {
		t.Fatalf("the features are %v", features)
	}
	b.storeFirstBatches("t", 3)
	b.stop()
	b = b.restartOn(b.disk)
	equal(t, "entries", b.savedProducers(topic), 3)

	must(b.CloseProducers(b.ctx, closing("t", 1, true)))(t)
	must(b.CloseProducers(b.ctx, closing("t", 2, true)))(t)
	must(b.CloseProducers(b.ctx, closing("t", 2, true)))(t)
	b = b.afterPowerCut()
	refused(t, second(b.publish("t", 0, numbered(1, 1, "late"))), errs.UnknownProducer)
	equal(t, "the open producer's repeat is known", must(b.publish("t", 0, numbered(3, 0, "")))(t).GetDuplicate(), true)
	b.stop()
	b = b.restartOn(b.disk)
	equal(t, "entries", b.savedProducers(topic), 1)
	equal(t, "records", len(must(b.values("t", 0))(t)), 3)
}

func TestACopyOfAFirstBatchThatArrivesAfterTheCloseIsNotStored(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	leader, others := byRole(brokers, "t")
	must(leader.publish("t", 0, numbered(1, 0, "once")))(t)
	must(others[0].CloseProducers(others[0].ctx, closing("t", 1, false)))(t)
	refused(t, second(leader.publish("t", 0, numbered(1, 0, "once"))), errs.InvalidRequest)

	leader.stop()
	refused(t, second(others[1].publish("t", 0, numbered(1, 0, "once"))), errs.InvalidRequest)
	equal(t, "the records", must(others[1].values("t", 0))(t), []string{"once"})
}

func TestABadRequestToCloseProducersClosesNone(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	must(b.publish("t", 0, numbered(1, 0, "a")))(t)
	for want, bad := range map[errs.Reason][]*arusv1.ClosedProducer{
		errs.InvalidRequest:    {{Topic: "t"}},
		errs.TopicNotFound:     {{Topic: "t", TopicId: "another", ProducerId: 2}},
		errs.PartitionNotFound: {{Topic: "t", Partition: 1, ProducerId: 2}},
		errs.InvalidName:       {{Topic: "_dlq.g", ProducerId: 2}},
		errs.LimitExceeded:     slices.Repeat(closing("t", 2, false).GetProducers(), 4096),
	} {
		req := closing("t", 1, false)
		req.Producers = append(req.Producers, bad...)
		refused(t, second(b.CloseProducers(b.ctx, req)), want)
	}
	must(b.publish("t", 0, numbered(1, 1, "b")))(t)
}

func TestARebuiltReplicaKnowsMoreProducersThanFitOneMessage(t *testing.T) {
	t.Parallel()
	const producers = 10_000
	brokers := startCluster(t, 3, Config{})
	topic := brokers[0].topic("t", 1)
	leader, others := byRole(brokers, "t")
	others[0].crash()
	leader.storeFirstBatches("t", producers)
	log := must(leader.server.Node().Partition(leader.ctx, topic.GetId(), 0))(t)
	must(0, log.Trim(leader.ctx, producers))(t)

	emptied := others[0].restartOn(simdisk.New(9))
	emptied.awaitReady()
	equal(t, "its producers", emptied.savedProducers(topic), producers)
}

package server_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/loopback"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

func (b *broker) grow(topic string, partitions int32) {
	b.t.Helper()
	must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: topic, Config: &arusv1.TopicConfig{Partitions: &partitions}}))(b.t)
}

// keyedBatch returns one record for each of n keys.
func keyedBatch(n int) *arusv1.Batch {
	records := new(arusv1.Batch)
	for i := range n {
		records.Records = append(records.Records, &arusv1.Record{Key: fmt.Append(nil, "key ", i), Value: fmt.Append(nil, i)})
	}
	return records
}

// answersNothingAbout fails the test if the broker gives any answer that rests on what it knows of a topic.
func (b *broker) answersNothingAbout(topic string) {
	b.t.Helper()
	refused(b.t, second(b.Metadata(b.ctx, &arusv1.MetadataRequest{Topic: topic})), errs.Unavailable)
	refused(b.t, second(b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: topic})), errs.Unavailable)
	refused(b.t, second(b.ListTopics(b.ctx, new(arusv1.ListTopicsRequest))), errs.Unavailable)
	refused(b.t, second(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: topic, Batch: keyedBatch(20)})), errs.Unavailable)
	refused(b.t, second(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: topic})), errs.Unavailable)
	refused(b.t, b.open(reading(&arusv1.Source{Topic: topic})).ending(), errs.Unavailable)
	refused(b.t, b.join(member("g", "m", topic)).ending(), errs.Unavailable)
	equal(b.t, "readiness", b.readiness(), "503 not_serving")
}

// followerOfStores returns a broker that is neither the controller nor the coordinator, and the others.
func followerOfStores(brokers []*broker) (follower *broker, others []*broker) {
	status := brokers[0].cluster()
	at := slices.IndexFunc(brokers, func(b *broker) bool {
		id := b.server.Config.NodeID
		return id != status.GetController() && id != status.GetCoordinator()
	})
	return brokers[at], slices.Delete(slices.Clone(brokers), at, at+1)
}

func TestABrokerThatCannotStoreTheCatalogDoesNotAnswerFromIt(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{DiskReserveBytes: 1 << 20})
	brokers[0].topic("t", 3)
	full, others := followerOfStores(brokers)
	reader := full.open(reading(&arusv1.Source{Topic: "t"}))
	reader.assigned()
	full.disk.SetFree(0)
	others[0].eventually("it is full", func() bool { return others[0].fullBrokers() == 1 })

	others[0].grow("t", 6)
	full.answersNothingAbout("t")
	refused(t, reader.ending(), errs.Unavailable)
	equal(t, "its status is marked as stale", full.cluster().GetStale(), true)
	full.awaitMetrics(map[string]float64{"arus_catalog_stale": 1})

	full.disk.SetFree(1 << 30)
	full.eventually("it is ready again", func() bool { return full.readiness() == "200 serving" })
	topic := must(full.Metadata(full.ctx, &arusv1.MetadataRequest{Topic: "t"}))(t).GetTopic()
	equal(t, "partitions", topic.GetConfig().GetPartitions(), 6)
}

// startClusterWithLinks returns three brokers, and for each the links that carry its traffic to and from the others.
func startClusterWithLinks(t *testing.T) (brokers []*broker, links map[*broker][]*loopback.Link) {
	addresses := testbroker.ReservePeers(t, 3)
	byNode := map[uint64][]*loopback.Link{}
	for node := uint64(1); node <= 3; node++ {
		peers := maps.Clone(addresses)
		for other, address := range addresses {
			if other != node {
				link := loopback.NewLink(t, address, nil)
				peers[other] = link.Addr()
				byNode[node] = append(byNode[node], link)
				byNode[other] = append(byNode[other], link)
			}
		}
		brokers = append(brokers, must(startOn(t, simdisk.New(node), Config{NodeID: node, Peers: peers}))(t))
	}
	links = map[*broker][]*loopback.Link{}
	for _, b := range brokers {
		b.awaitReady()
		links[b] = byNode[b.server.Config.NodeID]
	}
	return brokers, links
}

func unplug(links []*loopback.Link) {
	for _, link := range links {
		link.Unplug()
	}
}

func TestABrokerThatIsCutOffDoesNotAnswerFromItsCatalog(t *testing.T) {
	t.Parallel()
	brokers, links := startClusterWithLinks(t)
	brokers[0].topic("t", 3)
	alone, others := followerOfStores(brokers)
	unplug(links[alone])

	others[0].grow("t", 6)
	alone.answersNothingAbout("t")
	equal(t, "its status is marked as stale", alone.cluster().GetStale(), true)
	equal(t, "so is that of the others", others[0].cluster().GetStale(), false)
}

func TestKeysThatABrokerPlacesKeepTheirOrderWhileTheTopicGrows(t *testing.T) {
	t.Parallel()
	const keys, partitions = 8, 12
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	entry, others := followerOfStores(brokers)
	grown := make(chan error, 1)
	go func() {
		var err error
		for count := int32(2); count <= partitions && err == nil; count++ {
			_, err = others[0].UpdateTopic(others[0].ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Partitions: &count}})
		}
		grown <- err
	}()

	// Each stream pipelines the same keys several times. Once a key is refused, no later copy may be stored.
	for len(grown) == 0 {
		const inFlight = 16
		stream := must(entry.Produce(entry.ctx))(t)
		for id := range uint64(inFlight) {
			send := &arusv1.Send{Id: id, Topic: "t", Batch: keyedBatch(keys)}
			must(0, stream.Send(&arusv1.ProduceRequest{Sends: []*arusv1.Send{send}}))(t)
		}
		var stored [inFlight][keys]bool
		for answered := 0; answered < inFlight; {
			for _, result := range must(stream.Receive())(t).GetResults() {
				answered++
				for _, outcome := range result.GetOutcomes() {
					if outcome.GetStored() == nil && !outcome.GetNotStored().GetRetryable() {
						t.Fatalf("a send ended as %v", outcome)
					}
					for key := range keys {
						if len(outcome.GetPlaces()) == 0 || slices.Contains(outcome.GetPlaces(), int32(key)) {
							stored[result.GetId()][key] = outcome.GetStored() != nil
						}
					}
				}
			}
		}
		_ = stream.Close()
		for id := 1; id < inFlight; id++ {
			for key := range keys {
				if stored[id][key] && !stored[id-1][key] {
					t.Fatalf("key %d of send %d overtook one that was refused", key, id)
				}
			}
		}
	}
	must(0, <-grown)(t)
}

func TestABrokerThatMissedAnUnbindingStopsCountingTheBinding(t *testing.T) {
	t.Parallel()
	brokers, links := startClusterWithLinks(t)
	topic := brokers[0].topic("t", 1)
	alone, others := followerOfStores(brokers)
	must(others[0].CreateGroup(others[0].ctx, &arusv1.CreateGroupRequest{Name: "g", Bindings: []*arusv1.Binding{whole("t")}}))(t)
	// The test asks the routing itself, since a broker that is cut off from all others refuses a send before that.
	unroutable := func() ([]int32, error) {
		return alone.server.Groups().Unroutable(alone.ctx, topic.GetId(), writeOf(0, "mandatory").Frame)
	}
	alone.eventually("it has the binding", func() bool {
		found, _ := stored.Get(alone.server.Node().State(), stored.Key("group", "g", "group"), new(stored.Group))
		return found
	})
	equal(t, "unroutable records", len(must(unroutable())(t)), 0)

	unplug(links[alone])
	must(others[0].UpdateGroup(others[0].ctx, &arusv1.UpdateGroupRequest{Name: "g", Unbind: []*arusv1.Binding{whole("t")}}))(t)
	refused(t, second(unroutable()), errs.Unavailable)
}

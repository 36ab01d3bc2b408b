package tests

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/loopback"
	"github.com/arusmq/arus/internal/testsupport/testport"
)

func TestClusterServesThroughABrokerWithNoReplica(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 4)
	// Of the advertised addresses, half refuse connections and half never answer.
	for i, n := range c.nodes {
		dead := testport.Reserve(t)
		if i%2 == 0 {
			hole := loopback.NewLink(t, dead, nil)
			hole.Cut(loopback.Out)
			dead = hole.Addr()
		}
		n.Flags = []string{"--advertise", dead}
	}
	c.found()

	c.createTopic(loadTopic, nil)
	gateway := c.brokerWithout(loadTopic)
	w := c.startWorkloadOnItsTopic(load{through: []*node{gateway}})
	check(t, gateway.lacks(loadTopic, 0))

	c.createTopic("t", nil)
	gateway = c.brokerWithout("t")
	publishAndFetchThrough(gateway, "t")
	// Each broker in turn carries the commands of a session on the gateway, and the other way round.
	for i, other := range c.others(gateway) {
		subscribeAndControl(gateway, other, fmt.Sprint("on-gateway-", i), "t")
		subscribeAndControl(other, gateway, fmt.Sprint("via-gateway-", i), "t")
	}
	check(t, gateway.lacks("t", 0))
	w.verify()
}

// brokerWithout returns the one broker of four that has no replica of a topic's only partition.
func (c *cluster) brokerWithout(topic string) *node {
	c.t.Helper()
	c.awaitHealthy()
	replicas := c.awaitBalanced(topic)[0].GetReplicas()
	return c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return !slices.Contains(replicas, n.id) })]
}

// publishAndFetchThrough stores "first" and "second" in an empty topic, and reads the second by a long poll.
func publishAndFetchThrough(n *node, topic string) {
	t := n.t
	t.Helper()
	publish := func(value string) int64 {
		t.Helper()
		return demand(t, n.api.Publish, &arusv1.PublishRequest{Topic: topic, Batch: batchOf(value)}).GetOutcomes()[0].GetStored().GetBaseOffset()
	}
	fetch := func(offset int64, wait time.Duration) *arusv1.FetchRequest {
		return &arusv1.FetchRequest{Topic: topic, Start: &arusv1.Position{At: &arusv1.Position_Offset{Offset: offset}}, MaxWait: durationpb.New(wait)}
	}
	equal(t, "offset", publish("first"), 0)

	var polled *arusv1.FetchResponse
	ended := make(chan error, 1)
	go func() {
		var err error
		polled, err = ask(t, n.api.Fetch, fetch(1, time.Minute))
		ended <- err
	}()
	// A short poll runs out meanwhile, which gives the long one time to start waiting.
	empty := demand(t, n.api.Fetch, fetch(1, 300*time.Millisecond))
	equal(t, "batches at the end", len(valuesOf(empty.GetBatches())), 0)
	equal(t, "next offset", empty.GetNextOffset(), 1)
	equal(t, "offset", publish("second"), 1)
	check(t, <-ended)
	equal(t, "what the long poll got", fmt.Sprint(valuesOf(polled.GetBatches())), "[second]")

	raw := fetch(0, 0)
	raw.Raw = true
	equal(t, "a raw fetch", fmt.Sprint(valuesOf(demand(t, n.api.Fetch, raw).GetBatches())), "[first second]")
}

// subscribeAndControl reads two records in a session on one broker, and commits and leaves through another.
func subscribeAndControl(home, relay *node, group, topic string) {
	t := home.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	stream, err := home.api.Subscribe(ctx, &arusv1.SubscribeRequest{Open: joinOf(group, topic)})
	check(t, err)
	defer stream.Close()
	var session string
	var epoch uint64
	var values []string
	for len(values) < 2 {
		response, err := stream.Receive()
		check(t, err)
		if opened := response.GetEvent().GetOpened(); opened != nil {
			session = opened.GetSessionId()
		}
		if delivery := response.GetEvent().GetDelivery(); delivery != nil {
			epoch, values = delivery.GetEpoch(), append(values, valuesOf(delivery.GetBatches())...)
		}
	}
	equal(t, "what the session got", fmt.Sprint(values), "[first second]")

	commands := append(commitOf(epoch, 2), &arusv1.Command{Kind: &arusv1.Command_Leave{Leave: &arusv1.Leave{}}})
	replies := demand(t, relay.api.Control, &arusv1.ControlRequest{SessionId: session, Commands: commands}).GetReplies()
	equal(t, "replies", len(replies), 2)
	for _, reply := range replies {
		equal(t, "refusal", reply.GetError().GetMessage(), "")
	}
	status := demand(t, relay.admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: group})
	equal(t, "committed", status.GetPartitions()[0].GetCommittedOffset(), 2)
	equal(t, "members", len(status.GetMembers()), 0)
}

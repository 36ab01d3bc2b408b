package tests

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestClusterSurvivesTheKillOfALeader(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	w := c.startWorkload(load{})
	// The second kill needs the first victim for a majority.
	var victim *node
	for range 2 {
		partitions := c.awaitBalanced(loadTopic)
		i := slices.IndexFunc(partitions, func(p *arusv1.PartitionStatus) bool { return c.node(p.GetLeader()) != victim })
		if i < 0 {
			t.Fatalf("one broker leads every partition: %v", partitions)
		}
		victim = c.node(partitions[i].GetLeader())
		victim.Kill()
		w.flows()
		victim.boot()
		c.awaitHealthy()
	}
	w.verify()
}

func TestClusterSurvivesTheKillOfItsController(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	w := c.startWorkload(load{})
	victim := c.controller()
	victim.Kill()
	w.flows()

	successor := c.controller()
	follower := c.others(victim, successor)[0]
	follower.run("topic", "create", "meanwhile", "--partitions", "3")
	follower.produce("a\n", "meanwhile", "--partition", "2")
	victim.boot()
	victim.awaitReady()
	equal(t, "the topic that it missed", victim.run("consume", "meanwhile"), "a\n")
	w.verify()
}

func TestClusterSurvivesTheKillOfItsCoordinator(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	w := c.startWorkload(load{})
	b := c.anyLive()
	b.run("topic", "create", "jobs")
	b.run("group", "create", "picky", "--bind", "jobs", "--max-attempts", "3", "--backoff", "1ms")
	b.produce("rejected\npoison\nlast\n", "jobs")
	equal(t, "tries before the kill", tryJobsUntil(w, "poison 3"), "rejected 1, poison 1, poison 2, poison 3")

	victim := c.coordinator()
	victim.Kill()
	w.flows()
	successor := c.coordinator()
	status := successor.stub().describeGroup("picky").GetPartitions()[0]
	equal(t, "committed", status.GetCommittedOffset(), 1)
	equal(t, "failures", status.GetFailures(), 2)
	equal(t, "last error", status.GetLastError(), "poison 2")
	equal(t, "dead letters", deadLetters(successor, "picky"), "rejected after 1")

	equal(t, "tries after the kill", tryJobsUntil(w, "last 1"), "poison 3, last 1")
	victim.boot()
	victim.awaitReady()
	equal(t, "dead letters", deadLetters(victim, "picky"), "rejected after 1, poison after 3")
	w.verify()
}

// tryJobsUntil fails each record of the group picky, and leaves at the given try without using it up.
func tryJobsUntil(w *workload, last string) string {
	t := w.cluster.t
	t.Helper()
	var tries []string
	member, err := w.clientFrom(0).NewConsumer(t.Context(), arus.ConsumerConfig{Group: "picky"}, func(_ context.Context, r *arus.Record) error {
		try := fmt.Sprintf("%s %d", r.Value, r.Attempt)
		tries = append(tries, try)
		switch try {
		case last:
			return arus.Stop(nil)
		case "rejected 1":
			return arus.Reject(errors.New(try))
		}
		return errors.New(try)
	})
	check(t, err)
	select {
	case <-member.Done():
	case <-time.After(patience):
		t.Fatalf("the group never came to %s", last)
	}
	check(t, member.Err())
	return strings.Join(tries, ", ")
}

func deadLetters(n *node, group string) string {
	n.t.Helper()
	var letters []string
	for _, letter := range demand(n.t, n.admin.ListDeadLetters, &arusv1.ListDeadLettersRequest{Group: group}).GetDeadLetters() {
		letters = append(letters, fmt.Sprintf("%s after %d", letter.GetRecord().GetValue(), letter.GetAttempts()))
	}
	return strings.Join(letters, ", ")
}

func TestClusterRollsWithNoError(t *testing.T) {
	t.Parallel()
	w := newCluster(t, 3).startWorkload(load{})
	w.roll()
	w.verify()
}

// roll restarts each broker, and moves on as an orchestrator does: as soon as it says that it is ready.
func (w *workload) roll() {
	w.cluster.t.Helper()
	for _, n := range w.cluster.nodes {
		n.Terminate()
		w.flows() // It now has something to catch up with.
		n.boot()
		n.awaitReady()
	}
}

func TestClusterDropsAFrozenFollowerFromTheInSyncSet(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, "--in-sync-window", "2s")
	c.createTopic("idle", nil)
	c.anyLive().produce("only\n", "idle")
	w := c.startWorkload(load{})
	busy, idle := c.awaitBalanced(loadTopic)[0], c.awaitBalanced("idle")[0]
	follower := c.others(c.node(busy.GetLeader()), c.node(idle.GetLeader()))[0]

	follower.freeze()
	for _, topic := range []string{loadTopic, "idle"} {
		c.awaitPartitions(topic, "has only the others in sync", func(p *arusv1.PartitionStatus) bool {
			return len(p.GetInSync()) == 2 && !slices.Contains(p.GetInSync(), follower.id) && slices.Contains(p.GetReplicas(), follower.id)
		})
	}
	c.awaitStatus("all four partitions are under-replicated", func(s *arusv1.DescribeClusterResponse) bool {
		return s.GetUnderReplicated() == 4 && s.GetOffline() == 0
	})
	w.flows()

	follower.thaw()
	for _, topic := range []string{loadTopic, "idle"} {
		c.awaitPartitions(topic, "has it in sync again", func(p *arusv1.PartitionStatus) bool { return slices.Contains(p.GetInSync(), follower.id) })
	}
	w.verify()
}

func TestClusterLeaderThatIsCutOffAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3).withLinks().found()
	c.createTopic("split", nil)
	w := c.startWorkload(load{stalls: true})

	old, doomed := c.isolateLeaderWithRecord("split")
	// Until it has given its peers up, it may forward a record, whose outcome is then unknown.
	c.await("it counts its peers as down", func() error {
		status, err := ask(t, old.admin.DescribeCluster, &arusv1.DescribeClusterRequest{})
		return unless(len(down(status)) == 2, "it sees %v: %v", status, err)
	})
	late := old.stub().producer().send(&arusv1.Send{Topic: "split", Batch: batchOf("late")})
	equal(t, "a later send ends as not stored: "+late.String(), late.GetNotStored().GetRetryable(), true)
	old.awaitReadiness(http.StatusServiceUnavailable)
	c.awaitPartitions("split", "has another leader", func(p *arusv1.PartitionStatus) bool { return p.GetLeader() != old.id })
	c.anyLive().produce("replacement\n", "split")
	w.flows()
	fetched, _ := ask(t, old.api.Fetch, &arusv1.FetchRequest{Topic: "split"}) // It may just as well refuse.
	if slices.Contains(valuesOf(fetched.GetBatches()), doomed) {
		t.Fatalf("it serves a record that no majority has: %v", fetched)
	}

	old.reconnect()
	c.await("it has the new leader's record", func() error { return old.holds("split", 0, "replacement") })
	if old.holds("split", 0, doomed) == nil || old.holds("split", 0, "late") == nil {
		t.Fatal("it kept a record that it took while it was cut off")
	}
	w.verify()
}

// isolateLeaderWithRecord cuts a topic's leader off and has it append a record, which it must not acknowledge.
func (c *cluster) isolateLeaderWithRecord(topic string) (leader *node, value string) {
	c.t.Helper()
	c.await("a leader appends a record while it is cut off", func() error {
		c.awaitHealthy()
		leader = c.node(c.awaitBalanced(topic)[0].GetLeader())
		producer := leader.stub().producer()
		before := producer.send(&arusv1.Send{Topic: topic, Batch: batchOf("before")})
		equal(c.t, "the send before the cut is stored: "+before.String(), before.GetStored() != nil, true)

		value = fmt.Sprint("doomed after ", before.GetStored().GetBaseOffset())
		leader.isolate()
		outcome := producer.send(&arusv1.Send{Topic: topic, Batch: batchOf(value)})
		if outcome.GetStored() != nil {
			c.t.Fatalf("a leader with no majority acknowledged a record: %v", outcome)
		}
		if err := leader.holds(topic, 0, value); err != nil {
			leader.reconnect() // It stepped down before the record came. That is correct, but does not test the case.
			return err
		}
		equal(c.t, "an appended record's outcome is unknown: "+outcome.String(), outcome.GetUnknown() != nil, true)
		return nil
	})
	return leader, value
}

func TestClusterWithNoMajorityRefusesClearlyAndResumes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.createTopic("refused", nil)
	w := c.startWorkload(load{stalls: true})
	// A leader is the harder case, since it could still append what it is sent.
	survivor := c.node(c.awaitBalanced("refused")[0].GetLeader())
	victims := c.others(survivor)
	impatient, err := w.client(c.nodes...).NewProducer(t.Context(), arus.ProducerConfig{Topic: "refused", DeliveryTimeout: 2 * time.Second})
	check(t, err)
	for _, n := range victims {
		n.Kill()
	}
	survivor.awaitReadiness(http.StatusServiceUnavailable)
	equal(t, "/healthz", survivor.probe("/healthz"), http.StatusOK)

	s := survivor.stub()
	noMajority := func(_ any, err error) {
		t.Helper()
		refused(t, err, codes.Unavailable, arusv1.Reason_REASON_UNAVAILABLE, fmt.Sprintf("cannot reach broker %d or broker %d", victims[0].id, victims[1].id))
	}
	noMajority(call[arusv1.PublishResponse](s, "BrokerService/Publish", &arusv1.PublishRequest{Topic: "refused", Batch: batchOf("by a stub")}))
	noMajority(call[arusv1.CreateTopicResponse](s, "AdminService/CreateTopic", &arusv1.CreateTopicRequest{Name: "never"}))
	noMajority(call[arusv1.DescribeGroupResponse](s, "AdminService/DescribeGroup", &arusv1.DescribeGroupRequest{Name: loadGroup}))
	noMajority(nil, s.join("latecomers", "refused").end())
	c.awaitStatus("both are down and every partition is offline", func(s *arusv1.DescribeClusterResponse) bool {
		return len(down(s)) == 2 && s.GetOffline() == s.GetPartitions()
	})
	ctx, cancel := context.WithTimeout(t.Context(), callTimeout)
	defer cancel()
	_, err = impatient.SendSync(ctx, &arus.Record{Value: []byte("by the library")})
	if !errors.Is(err, arus.ErrDeliveryTimeout) || errors.Is(err, arus.ErrOutcomeUnknown) {
		t.Fatalf("got %v, want a delivery timeout that says that the record is not stored", err)
	}

	// One is enough for a majority.
	victims[0].boot()
	w.flows()
	survivor.produce("afterwards\n", "refused")
	equal(t, "records", survivor.run("consume", "refused"), "afterwards\n")
	survivor.start(nil, "topic", "describe", "never").Fails("never")
	victims[1].boot()
	w.verify()
}

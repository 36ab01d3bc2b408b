package kafka_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

func TestAReleasedRecordUsesAnAttemptAndEndsAsADeadLetter(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	admin := nativeClient(t, b).Admin()
	const backoff = 300 * time.Millisecond
	createQueue(t, admin, 2, backoff)
	s := joinShare(dial(t, b), "m", 0)
	s.produce("t", 0, batchOf(unnumbered, "good", "poison", "bad"))
	s.expect("good@0#1", "poison@1#1", "bad@2#1")
	member := awaitQueue(t, admin, 3, 0).GetMembers()
	equal(t, "the members", []any{len(member), member[0].GetId(), member[0].GetClientId(), member[0].GetInFlight()}, []any{1, "m", "test", int32(3)})

	released := time.Now()
	s.acknowledge(nil, acks(0, accept, release, reject))
	s.expect("poison@1#2")
	if waited := time.Since(released); waited < backoff {
		t.Fatalf("the record came again after %v", waited)
	}
	s.acknowledge(nil, acks(1, release))
	awaitQueue(t, admin, 0, 2)
	var letters []string
	for letter, err := range admin.ListDeadLetters(patient(t), "g") {
		letters = append(letters, must(letter, err)(t).GetError())
	}
	equal(t, "the errors", letters, []string{"rejected by a share consumer", "released by a share consumer"})

	must(admin.RedriveDeadLetters(patient(t), &arusv1.RedriveDeadLettersRequest{Group: "g", All: true}))(t)
	s.expect("poison@1#1", "bad@2#1")
	s.acknowledge(nil, acks(1, accept, accept))
	awaitQueue(t, admin, 0, 0)
}

func TestClosingASessionUsesNoAttempt(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	createQueue(t, nativeClient(t, b).Admin(), 1, time.Hour)
	s := joinShare(dial(t, b), "m", 0)
	s.produce("t", 0, batchOf(unnumbered, "done", "released", "ignored"))
	s.expect("done@0#1", "released@1#1", "ignored@2#1")
	s.closeSession(acks(0, accept, release))
	s.expect("released@1#1", "ignored@2#1")
	s.epoch = 0 // A new session replaces the connection's old one.
	s.expect("released@1#1", "ignored@2#1")
}

func TestALockRunsOutUnlessItIsRenewed(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	const lock = 2 * time.Second
	expectCode(t, "the config", dial(t, b).setGroupConfig("g", "share.record.lock.duration.ms", "2000"), nil)
	s, other := joinShare(dial(t, b), "m", 0), joinShare(dial(t, b), "other", 0)
	equal(t, "the lock", call[*kmsg.ShareFetchResponse](s.wire, s.nextFetch(0)).AcquisitionLockTimeoutMillis, int32(2000))
	s.produce("t", 0, batchOf(unnumbered, "slow"))
	s.expect("slow@0#1")
	for began := time.Now(); time.Since(began) < lock*3/2; {
		s.acknowledge(nil, acks(0, renew))
		equal(t, "what another member gets", len(other.fetch(1)), 0)
	}
	other.expect("slow@0#2")
	s.acknowledge(kerr.InvalidRecordState, acks(0, accept))
	other.acknowledge(nil, acks(0, accept))
	s.produce("t", 0, batchOf(unnumbered, "next"))
	s.expect("next@1#1")
}

func TestAShareFetchKeepsToItsLimitsAndItsPartitions(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 2)
	s := joinShare(dial(t, b), "m", 0)
	s.produce("t", 1, batchOf(unnumbered, "elsewhere"))
	s.produce("t", 0, batchOf(unnumbered, "a", "b", "c", "d", "e"))
	var first []string
	eventually(t, "it has records", func() bool { first = s.fetch(2); return first != nil })
	equal(t, "at most two", first, []string{"a@0#1", "b@1#1"})

	// A session that is not fetching is granted nothing, though it has room.
	s.acknowledge(nil, acks(0, accept, accept))
	other := joinShare(dial(t, b), "other", 0)
	other.expect("c@2#1", "d@3#1", "e@4#1")
	other.acknowledge(nil, acks(3, accept))
	other.closeSession()

	small := s.nextFetch(100)
	small.MaxBytes = 1
	equal(t, "one batch", s.acquiredIn(call[*kmsg.ShareFetchResponse](s.wire, small)), []string{"c@2#1"})
	s.expect("e@4#1")
	joinShare(dial(t, b), "third", 1).expect("elsewhere@0#1")
}

func TestAShareConsumerGetsNoAbortedRecordAndNoneThatAFilterLeavesOut(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	admin := nativeClient(t, b).Admin()
	must(admin.CreateGroup(patient(t), &arusv1.CreateGroupRequest{
		Name: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: []*arusv1.Binding{{Topic: "t", Filter: &arusv1.Filter{Route: new("video.#")}}},
	}))(t)
	producer := kafkaClient(t, b, kgo.TransactionalID("p"), kgo.DefaultProduceTopic("t"))
	send := func(end kgo.TransactionEndTry, routes ...string) {
		equal(t, "beginning", producer.BeginTransaction(), nil)
		for _, route := range routes {
			r := &kgo.Record{Value: []byte(route), Headers: []kgo.RecordHeader{{Key: "arus-route", Value: []byte(route)}}}
			equal(t, "producing", producer.ProduceSync(patient(t), r).FirstErr(), nil)
		}
		equal(t, "ending", producer.EndTransaction(patient(t), end), nil)
	}
	send(kgo.TryAbort, "video.aborted")
	send(kgo.TryCommit, "video.sd", "audio", "video.hd")
	s := joinShare(dial(t, b), "m", 0)
	s.expect("video.sd@2#1", "video.hd@4#1")
	s.acknowledge(nil, acks(2, accept), acks(4, accept))
	awaitQueue(t, admin, 0, 0)
}

func TestAnExpiredRecordReachesNoShareConsumer(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	expiring := &kgo.Record{Topic: "t", Value: []byte("stale"), Headers: []kgo.RecordHeader{{Key: "arus-ttl-ms", Value: []byte("1")}}}
	equal(t, "producing", kafkaClient(t, b).ProduceSync(patient(t), expiring, &kgo.Record{Topic: "t", Value: []byte("fresh")}).FirstErr(), nil)
	s := joinShare(dial(t, b), "m", 0)
	awaitQueue(t, nativeClient(t, b).Admin(), 1, 1)
	s.expect("fresh@1#1")
}

// After a seek back, the queue delivers a record whose redriven copy the client still holds under the same offset.
func TestASessionNeverHoldsTwoRecordsAtOneOffset(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	admin := nativeClient(t, b).Admin()
	s := joinShare(dial(t, b), "m", 0)
	s.produce("t", 0, batchOf(unnumbered, "twice", "once"))
	s.expect("twice@0#1", "once@1#1")
	s.acknowledge(nil, acks(0, reject, accept))
	awaitQueue(t, admin, 0, 1)
	must(admin.RedriveDeadLetters(patient(t), &arusv1.RedriveDeadLettersRequest{Group: "g", All: true}))(t)
	s.expect("twice@0#1")
	must(admin.SeekGroup(patient(t), &arusv1.SeekGroupRequest{Name: "g", To: &arusv1.Position{At: &arusv1.Position_Offset{}}}))(t)
	s.expect("once@1#1")
	s.acknowledge(nil, acks(0, accept, accept))
	s.expect("twice@0#1")
	s.acknowledge(nil, acks(0, accept))
	awaitQueue(t, admin, 0, 0)
}

// produceKeyed writes rounds of records to topic "t". Each key's values count up from 0.
func produceKeyed(t *testing.T, b *testbroker.Broker, keys, rounds int) {
	t.Helper()
	var records []*kgo.Record
	for i := range keys * rounds {
		records = append(records, &kgo.Record{Topic: "t", Key: fmt.Append(nil, "key-", i%keys), Value: fmt.Append(nil, i/keys)})
	}
	equal(t, "producing", kafkaClient(t, b).ProduceSync(patient(t), records...).FirstErr(), nil)
}

// work has a share consumer settle each record as handle says, until the test ends.
func work(t *testing.T, consumer *kgo.Client, handle func(*kgo.Record) kgo.AckStatus) {
	var working sync.WaitGroup
	t.Cleanup(working.Wait)
	working.Go(func() {
		for t.Context().Err() == nil {
			for r := range consumer.PollFetches(t.Context()).RecordsAll() {
				r.Ack(handle(r))
			}
		}
	})
}

func TestShareConsumersAndNativeWorkersKeepKeysInOrder(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	createTopic(t, brokers[0], "t", 6)
	client := nativeClient(t, brokers[0])
	createQueue(t, client.Admin(), 0, 10*time.Millisecond)
	const keys, rounds = 30, 10
	var mu sync.Mutex
	done, workers := map[string][]int{}, map[string]bool{}
	finish := func(worker string, key, value []byte) {
		mu.Lock()
		defer mu.Unlock()
		round, _ := strconv.Atoi(string(value))
		done[string(key)], workers[worker] = append(done[string(key)], round), true
	}
	native := must(client.NewConsumer(patient(t), arus.ConsumerConfig{Group: "g", Prefetch: 1}, func(_ context.Context, r *arus.Record) error {
		finish("native", r.Key, r.Value)
		return nil
	}))(t)
	t.Cleanup(func() { _ = native.Close(context.Background()) })
	for _, b := range brokers[1:] {
		work(t, shareConsumer(t, b), func(r *kgo.Record) kgo.AckStatus {
			if r.Offset%7 == 0 && r.DeliveryCount() == 1 {
				return kgo.AckRelease
			}
			finish("share", r.Key, r.Value)
			return kgo.AckAccept
		})
	}
	eventually(t, "all three are fetching", func() bool {
		members := must(client.Admin().DescribeGroup(patient(t), "g"))(t).GetMembers()
		return len(members) == 3 && !slices.ContainsFunc(members, func(m *arusv1.MemberStatus) bool { return m.GetPrefetch() == 0 })
	})
	produceKeyed(t, brokers[0], keys, rounds)
	awaitQueue(t, client.Admin(), 0, 0)
	mu.Lock()
	defer mu.Unlock()
	equal(t, "the kinds of worker", slices.Sorted(maps.Keys(workers)), []string{"native", "share"})
	equal(t, "the keys", len(done), keys)
	for key, got := range done {
		equal(t, key, got, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9})
	}
}

// A consumer has a session for each leader, and each redriven record must come through the one that has its first partition.
func TestRedrivenRecordsReachAShareConsumerOfACluster(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	createTopic(t, brokers[0], "t", 6)
	admin := nativeClient(t, brokers[0]).Admin()
	const count = 60
	produceKeyed(t, brokers[0], count, 1)
	var mu sync.Mutex
	places := map[string][]string{}
	var repaired atomic.Bool
	work(t, shareConsumer(t, brokers[0]), func(r *kgo.Record) kgo.AckStatus {
		mu.Lock()
		defer mu.Unlock()
		places[string(r.Key)] = append(places[string(r.Key)], fmt.Sprint(r.Topic, r.Partition, r.Offset, r.DeliveryCount(), r.Headers))
		if repaired.Load() {
			return kgo.AckAccept
		}
		return kgo.AckReject
	})
	awaitQueue(t, admin, 0, count)
	repaired.Store(true)
	equal(t, "redriven", must(admin.RedriveDeadLetters(patient(t), &arusv1.RedriveDeadLettersRequest{Group: "g", All: true}))(t), int64(count))
	awaitQueue(t, admin, 0, 0)
	mu.Lock()
	defer mu.Unlock()
	equal(t, "the keys", len(places), count)
	for key, seen := range places {
		equal(t, "the deliveries of "+key, seen, []string{seen[0], seen[0]})
	}
}

// Behind one load balancer, a client's sessions for two leaders may reach the same broker.
func TestOneMemberHasSeveralSessionsOnABroker(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 2)
	admin := nativeClient(t, b).Admin()
	first, second := joinShare(dial(t, b), "m", 0), joinShare(dial(t, b), "m", 1)
	first.produce("t", 0, batchOf(unnumbered, "a"))
	first.produce("t", 1, batchOf(unnumbered, "b"))
	first.expect("a@0#1")
	second.expect("b@0#1")
	members := awaitQueue(t, admin, 2, 0).GetMembers()
	equal(t, "the members", []any{len(members), members[0].GetInFlight()}, []any{1, int32(2)})
	first.closeSession(acks(0, accept))
	second.acknowledge(nil, acks(0, accept))
	awaitQueue(t, admin, 0, 0)
}

func TestAShareSessionKeepsItsRecordsWhenTheCoordinatorIsLost(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	createTopic(t, brokers[0], "t", 1)
	found := call[*kmsg.FindCoordinatorResponse](dial(t, brokers[0]), &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
	coordinator, other := brokers[found.NodeID-1], brokers[found.NodeID%3]
	s, rival := joinShare(dial(t, other), "m", 0), joinShare(dial(t, other), "rival", 0)
	s.produce("t", 0, batchOf(unnumbered, "held"))
	s.expect("held@0#1")
	s.produce("t", 0, batchOf(unnumbered, "free"))

	coordinator.Crash()
	var beat *kmsg.ShareGroupHeartbeatResponse
	eventually(t, "there is a coordinator", func() bool {
		beat = call[*kmsg.ShareGroupHeartbeatResponse](s.wire, shareHeartbeat("g", "m", 1))
		return beat.ErrorCode != kerr.CoordinatorNotAvailable.Code
	})
	expectCode(t, "the member's heartbeat", beat.ErrorCode, nil)
	equal(t, "its topics", len(beat.Assignment.TopicPartitions), 1)
	rival.expect("free@1#1")
	s.acknowledge(nil, acks(0, accept))
	awaitQueue(t, nativeClient(t, other).Admin(), 1, 0)
}

func TestADrainingBrokerTakesAShareSessionsLastAcknowledgements(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t, server.Config{DrainTimeout: testbroker.Patience})
	createTopic(t, b, "t", 1)
	s, probe := joinShare(dial(t, b), "m", 0), joinShare(dial(t, b), "probe", 0)
	s.produce("t", 0, batchOf(unnumbered, "held"))
	s.expect("held@0#1")
	var stopping sync.WaitGroup
	stopping.Go(b.Stop)
	eventually(t, "the broker drains", func() bool {
		probe.epoch = 0
		return call[*kmsg.ShareFetchResponse](probe.wire, probe.nextFetch(0)).ErrorCode == kerr.ShareSessionNotFound.Code
	})
	s.acknowledge(nil, acks(0, accept))
	stopping.Wait()
	b.Start()
	awaitQueue(t, nativeClient(t, b).Admin(), 0, 0)
}

func TestTheRecordsOfALostShareConsumerBecomeSuspects(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t, server.Config{KafkaSessionTimeout: time.Second})
	createTopic(t, b, "t", 1)
	s := joinShare(dial(t, b), "m", 0)
	s.produce("t", 0, batchOf(unnumbered, "a", "b"))
	s.expect("a@0#1", "b@1#1")
	equal(t, "closing", s.Close(), nil)
	next := joinShare(dial(t, b), "next", 0)
	next.expect("a@0#1")
	next.acknowledge(nil, acks(0, accept))
	next.expect("b@1#1")
}

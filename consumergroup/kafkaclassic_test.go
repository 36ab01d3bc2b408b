package consumergroup

import (
	"fmt"
	"testing"
	"time"
)

// stablePair returns a classic group in generation 1, led by a-1, whose members a-1 and b-1 have "x" and "y".
func stablePair(t *testing.T, as ...func(KafkaJoin) KafkaJoin) *kafkaWorld {
	w := newKafkaWorld(t)
	for _, id := range []string{"a-1", "b-1"} {
		join := firstJoin(w.join(id))
		for _, change := range as {
			join = change(join)
		}
		w.expect(join)
	}
	w.wait(time.Second, "a-1: generation 1 of range, led by a-1 +a-1 +b-1", "b-1: generation 1 of range, led by a-1")
	w.expect(w.sync("b-1", 1))
	w.expect(w.sync("a-1", 1, "a-1=x", "b-1=y"), `a-1: assigned "x"`, `b-1: assigned "y"`)
	return w
}

func TestAClassicGroupRebalancesForANewMember(t *testing.T) {
	w := stablePair(t)
	w.storesNothing(heartbeat("b-1", 1))
	invited := firstJoin(w.join("c-1"))
	invited.Version = 4
	w.expect(invited, "c-1: MEMBER_ID_REQUIRED c-1")
	w.expect(heartbeat("b-1", 1))
	w.expect(w.join("c-1"))
	w.expect(heartbeat("b-1", 1), "REBALANCE_IN_PROGRESS")
	w.expect(kafkaCommit("b-1", 1, 0, 10))
	w.expect(w.join("b-1"))
	w.expect(w.join("a-1"),
		"a-1: generation 2 of range, led by a-1 +a-1 +b-1 +c-1", "b-1: generation 2 of range, led by a-1", "c-1: generation 2 of range, led by a-1")
	w.expect(kafkaCommit("b-1", 1, 0, 11), "ILLEGAL_GENERATION")
	w.expect(kafkaCommit("b-1", 2, 0, 11), "REBALANCE_IN_PROGRESS")
	w.expect(w.sync("a-1", 2, "c-1=z"), `a-1: assigned ""`)
	w.expect(w.sync("c-1", 2), `c-1: assigned "z"`)
	w.expect(w.join("d-1"), "UNKNOWN_MEMBER_ID")
	w.expect(kafkaCommit("", -1, 0, 12), "UNKNOWN_MEMBER_ID")
	w.same(w.offsets(0, 1), "[10 -1]")
}

func TestMembersThatStartTogetherShareOneRebalance(t *testing.T) {
	w := newKafkaWorld(t)
	for i := range 7 {
		w.expect(firstJoin(w.join(fmt.Sprintf("m-%d", i))))
		w.wait(400 * time.Millisecond)
	}
	w.expect(firstJoin(w.join("m-7")))
	w.now = w.now.Add(200 * time.Millisecond) // The limit of 3 s comes before the next pause would end.
	effects, _ := w.step(Tick{})
	w.same(len(effects), "8")
}

func TestClassicMembersAgreeOnAProtocol(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(firstJoin(w.join("a-1", "range", "sticky")))
	w.expect(firstJoin(w.join("b-1", "other", "sticky", "range")))
	w.expect(firstJoin(w.join("c-1", "other")), "INCONSISTENT_GROUP_PROTOCOL")
	worker := firstJoin(w.join("c-1"))
	worker.ProtocolType = "connect"
	w.expect(worker, "INCONSISTENT_GROUP_PROTOCOL")
	w.expect(firstJoin(w.join("c-1", "sticky", "range")))
	w.wait(time.Second,
		"a-1: generation 1 of sticky, led by a-1 +a-1 +b-1 +c-1", "b-1: generation 1 of sticky, led by a-1", "c-1: generation 1 of sticky, led by a-1")
}

func TestAClassicMemberIsRemovedAtEachDeadline(t *testing.T) {
	// keepAlive passes the rebalance timeout while a member only sends heartbeats.
	keepAlive := func(w *kafkaWorld, id string, generation int32) {
		for range 5 {
			w.wait(5 * time.Second)
			_, _ = w.step(heartbeat(id, generation))
		}
	}
	t.Run("its session", func(t *testing.T) {
		w := stablePair(t)
		w.wait(9 * time.Second)
		w.expect(heartbeat("b-1", 1))
		w.wait(time.Second)
		w.expect(heartbeat("a-1", 1), "UNKNOWN_MEMBER_ID")
		w.expect(w.join("b-1"), "b-1: generation 2 of range, led by b-1 +b-1")
	})
	t.Run("to join", func(t *testing.T) {
		w := stablePair(t)
		w.expect(w.join("a-1"))
		keepAlive(w, "b-1", 1)
		w.wait(5*time.Second, "a-1: generation 2 of range, led by a-1 +a-1")
	})
	t.Run("to assign", func(t *testing.T) {
		w := stablePair(t)
		w.expect(w.join("a-1"))
		w.expect(w.join("b-1"), "a-1: generation 2 of range, led by a-1 +a-1 +b-1", "b-1: generation 2 of range, led by a-1")
		w.expect(w.sync("b-1", 2))
		keepAlive(w, "a-1", 2)
		w.wait(5*time.Second, "b-1: REBALANCE_IN_PROGRESS")
		w.expect(w.join("b-1"), "b-1: generation 3 of range, led by b-1 +b-1")
	})
}

func TestAStaticMemberRestartsWithNoRebalance(t *testing.T) {
	w := stablePair(t, static)
	w.expect(static(firstJoin(w.join("a-2"))), "a-2: generation 1 of range, led by a-2 +a-2 +b-1, assigned already")
	w.expect(w.sync("a-2", 1), `a-2: assigned "x"`)
	w.expect(static(w.join("a-1")), "FENCED_INSTANCE_ID")
	old := static(firstJoin(w.join("a-3")))
	old.Version = 5
	w.expect(old, "a-3: generation 1 of range, led by a-2")
	w.failOver()
	w.expect(heartbeat("a-3", 1))
	w.expect(heartbeat("b-1", 1))

	moved := static(firstJoin(w.join("b-2")))
	moved.Topics = []string{"u"}
	w.expect(moved)
	w.expect(heartbeat("a-3", 1), "REBALANCE_IN_PROGRESS")
}

func TestAClassicGroupOutlivesItsCoordinatorInEveryPhase(t *testing.T) {
	w := stablePair(t)
	w.wait(9 * time.Second)
	w.failOver()
	w.wait(9 * time.Second)
	w.expect(heartbeat("a-1", 1))
	w.expect(w.sync("b-1", 1), `b-1: assigned "y"`)

	w.expect(w.join("a-1"))
	w.failOver()
	w.expect(heartbeat("b-1", 1), "REBALANCE_IN_PROGRESS")
	w.expect(w.join("b-1"))
	w.expect(w.join("a-1"), "a-1: generation 2 of range, led by a-1 +a-1 +b-1", "b-1: generation 2 of range, led by a-1")

	w.failOver()
	w.expect(w.join("a-1"), "a-1: generation 2 of range, led by a-1 +a-1 +b-1")
	w.expect(w.sync("a-1", 2, "b-1=z"), `a-1: assigned ""`)
	w.expect(kafkaLeave("a-1"))
	w.expect(kafkaLeave("b-1"))

	w.failOver()
	w.expect(firstJoin(w.join("c-1")))
	w.wait(time.Second, "c-1: generation 4 of range, led by c-1 +c-1")
}

func TestAClassicJoinIsBounded(t *testing.T) {
	w := newKafkaWorld(t)
	changed := func(change func(*KafkaJoin)) KafkaJoin {
		join := firstJoin(w.join("a-1"))
		change(&join)
		return join
	}
	w.expect(changed(func(j *KafkaJoin) { j.SessionTimeoutMillis = 99 }), "INVALID_SESSION_TIMEOUT")
	w.expect(changed(func(j *KafkaJoin) { j.SessionTimeoutMillis = 1_800_001 }), "INVALID_SESSION_TIMEOUT")
	w.expect(changed(func(j *KafkaJoin) { j.Protocols = nil }), "INCONSISTENT_GROUP_PROTOCOL")
	w.expect(changed(func(j *KafkaJoin) { j.InstanceID = new("\xff") }), "INVALID_REQUEST")
	w.expect(changed(func(j *KafkaJoin) { j.Protocols[0].Metadata = make([]byte, 1<<20) }), "INVALID_REQUEST")
	w.same(w.m.Names(), "[]")

	large := make([]byte, 1_000_000)
	for i := range 16 {
		w.expect(changed(func(j *KafkaJoin) { j.Nonce, j.Protocols[0].Metadata = fmt.Sprint(i), large }))
	}
	w.expect(changed(func(j *KafkaJoin) { j.Nonce, j.Protocols[0].Metadata = "last", large }), "LIMIT_EXCEEDED")
}

package consumergroup

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// pendingKafkaCommit adds an offset in partition 0 of topic "t" to a transaction.
func pendingKafkaCommit(t *arusv1.Transaction, offset int64) KafkaCommit {
	c := kafkaCommit("", -1, 0, offset)
	c.Transaction = t
	return c
}

func TestOfTheCommitsThatTakeEffectTheLastSentStands(t *testing.T) {
	w := newKafkaWorld(t)
	x, y, z := transaction(1, 1), transaction(2, 1), transaction(3, 1)
	w.expect(pendingKafkaCommit(x, 30))
	w.expect(pendingKafkaCommit(y, 20))
	w.expect(pendingKafkaCommit(z, 10))
	w.failOver()
	w.expect(marker(y, true))
	w.failOver()
	w.expect(marker(x, true))
	w.same(w.offsets(0), "[20]")
	w.expect(marker(z, true))
	w.same(w.offsets(0), "[10]")

	w.expect(pendingKafkaCommit(transaction(1, 2), 50))
	w.expect(kafkaCommit("", -1, 0, 40))
	w.failOver()
	w.expect(marker(transaction(1, 2), true))
	w.same(w.offsets(0), "[40]")
	w.same(w.positions(), "[40 -1 -1 -1]")
}

func TestAPendingOffsetOutsideTheLogMovesNoPosition(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(kafkaCommit("", -1, 0, 5))
	w.expect(pendingKafkaCommit(transaction(1, 1), 1000))
	w.expect(marker(transaction(1, 1), true))
	w.same(w.offsets(0), "[1000]")
	w.same(w.positions(), "[5 -1 -1 -1]")
}

func TestAGroupIsKeptOnlyWhileItsPendingOffsetMayCommit(t *testing.T) {
	for commit, groups := range map[bool]string{true: "1", false: "0"} {
		w := newKafkaWorld(t)
		w.expect(pendingKafkaCommit(transaction(1, 1), 7))
		w.wait(2 * tidyDelay)
		w.expect(marker(transaction(1, 1), commit))
		w.wait(2 * tidyDelay)
		w.same(len(w.m.groups), groups)
		w.same(w.offsets(0)[0] == 7, map[bool]string{true: "true", false: "false"}[commit])
	}
}

func TestADeletedOffsetDoesNotComeBackWithATransaction(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(pendingKafkaCommit(transaction(1, 1), 7))
	named := []kmsg.OffsetDeleteRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}}
	w.expect(KafkaDeleteOffsets{Group: "g", Topics: named, Subscribed: map[string]bool{}})
	w.expect(kafkaCommit("", -1, 1, 3)) // It binds the topic again.
	w.failOver()
	w.expect(marker(transaction(1, 1), true))
	w.same(w.offsets(0, 1), "[-1 3]")
}

func TestANativeMemberWaitsForAKafkaClientsTransaction(t *testing.T) {
	w := newKafkaWorld(t)
	w.expect(Create{Group: "g", Bindings: []Binding{topic("t", 4)}})
	w.expect(pendingKafkaCommit(transaction(1, 1), 7))
	_, err := w.step(join(1, "n"))
	w.same(err, "<nil>")
	w.same(w.m.groups["g"].partition("t", 0).awaitsMarker(), "true")
	w.expect(pendingKafkaCommit(transaction(2, 1), 9), "UNKNOWN_MEMBER_ID")
	w.world.expect(marker(transaction(1, 1), true), "1: assigned t/0@7=e1.5")
}

func TestPendingOffsetsAreBoundedAndGiveTheirRoomBack(t *testing.T) {
	w := newKafkaWorld(t)
	large := func(producer uint64, bytes int) KafkaCommit {
		c := pendingKafkaCommit(transaction(producer, 1), 1)
		c.Offsets[0].Commit.Metadata = make([]byte, bytes-pendingOffsetCost)
		return c
	}
	w.expect(large(1, maxPendingBytes+1), "INVALID_COMMIT_OFFSET_SIZE")
	const fitting = maxGroupMetadataBytes / maxPendingBytes
	for producer := range uint64(fitting) {
		w.expect(large(producer, maxPendingBytes))
	}
	w.failOver()
	w.expect(large(0, maxPendingBytes)) // It replaces an offset.
	w.expect(pendingKafkaCommit(transaction(fitting, 1), 1), "OFFSET_METADATA_TOO_LARGE")
	for producer := range uint64(fitting) {
		w.expect(marker(transaction(producer, 1), false))
	}
	w.same(w.m.metadataBytes, "0")
}

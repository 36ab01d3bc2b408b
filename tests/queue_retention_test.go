package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnUntilAckedTopicGivesBackItsDisk(t *testing.T) {
	t.Parallel()
	giveBackDisk(newBroker(t))
}

func TestAnUntilAckedTopicGivesBackItsDiskOnEveryReplica(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	giveBackDisk(c.nodes[0].broker, c.nodes[1].broker, c.nodes[2].broker)
}

// holdAll reports whether the size of a topic's files is within bounds on every broker.
func holdAll(brokers []*broker, topic string, least, most int64) bool {
	for _, b := range brokers {
		files, _ := filepath.Glob(filepath.Join(b.Dir, topic+"-0", "*")) // The pattern is well formed.
		var bytes int64
		for _, file := range files {
			if info, err := os.Stat(file); err == nil { // It may have just been deleted.
				bytes += info.Size()
			}
		}
		if len(files) == 0 || bytes < least || bytes > most {
			return false
		}
	}
	return true
}

// giveBackDisk has a queue and a stream group finish two topics in opposite orders. A third has no group.
func giveBackDisk(brokers ...*broker) {
	const records, size, bookkeeping = 200, 1000, 8 << 10
	b, t := brokers[0], brokers[0].t
	input := strings.Repeat(strings.Repeat("x", size)+"\n", records)
	whole := func(topic string) bool { return holdAll(brokers, topic, records*size, 2*records*size) }
	awaitEmptied := func(topic string) {
		t.Helper()
		eventually(t, topic+" has given back its disk", func() bool { return holdAll(brokers, topic, 0, bookkeeping) })
	}
	consume := func(topic, group string) {
		t.Helper()
		equal(t, fmt.Sprintf("what %s got of %s", group, topic), b.run("consume", topic, "--group", group), input)
	}
	kept := []string{"orders", "refunds", "unread"}
	for _, topic := range append(kept, "witness") {
		b.run("topic", "create", topic, "--retention", "until-acked")
		b.produce(input, topic)
		eventually(t, "every replica has "+topic, func() bool { return whole(topic) })
	}
	b.run("group", "create", "billing", "--mode", "queue", "--bind", "orders", "--bind", "refunds", "--bind", "witness")
	b.run("group", "create", "audit", "--bind", "orders", "--bind", "refunds")

	consume("orders", "billing")
	consume("refunds", "audit")
	for _, topic := range kept {
		consume(topic, "typo")
	}
	consume("witness", "billing")
	awaitEmptied("witness") // So the brokers have had their chance to trim the others.
	for _, topic := range kept {
		equal(t, topic+" is whole", whole(topic), true)
	}

	consume("orders", "audit")
	consume("refunds", "billing")
	awaitEmptied("orders")
	awaitEmptied("refunds")
	equal(t, "unread is whole", whole("unread"), true)

	// A stray group that is behind holds records back, until it opts out.
	contains(t, b.produce("next\n", "orders", "--output", "json"), fmt.Sprintf(`"offset":%d`, records))
	b.produce(input, "refunds")
	eventually(t, "every replica has refunds", func() bool { return whole("refunds") })
	consume("refunds", "billing")
	consume("refunds", "audit")
	contains(t, b.run("topic", "describe", "refunds"), fmt.Sprintf("typo, %d records", records))
	b.run("group", "update", "typo", "--retains=false", "--yes")
	awaitEmptied("refunds")
}

package kafka

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/internal/testsupport/testtool"
)

const (
	copierTool       = "org.apache.kafka.tools.TransactionalMessageCopier"
	transactionsTool = "org.apache.kafka.tools.TransactionsCommand"
)

// transactingClients have the action transact. kafka-go has no transactional producer.
var transactingClients = []string{"librdkafka-classic", "librdkafka-consumer", "sarama", "kafkajs"}

// fill stores lines of key=value in a topic.
func (c cluster) fill(t *testing.T, topic, lines string) {
	t.Helper()
	var records []*kgo.Record
	for line := range strings.Lines(lines) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)})
	}
	check(t, kafkaClient(t, c.addr()).ProduceSync(patient(t), records...).FirstErr())
}

// readToEnd returns a topic's records up to the end that it has now, as lines of key=value. No transaction may stay open.
func (c cluster) readToEnd(t *testing.T, topic string, partitions int, isolation kgo.IsolationLevel) string {
	t.Helper()
	const endKey = "the end"
	nonce := rand.Text()
	client := kafkaClient(t, c.addr(), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(isolation), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for partition := range int32(partitions) {
		check(t, client.ProduceSync(patient(t), &kgo.Record{Topic: topic, Partition: partition, Key: []byte(endKey), Value: []byte(nonce)}).FirstErr())
	}
	var lines strings.Builder
	ended := map[int32]bool{}
	for len(ended) < partitions {
		for _, r := range poll(t, client, 1) {
			switch {
			case string(r.Key) != endKey:
				fmt.Fprintf(&lines, "%s=%s\n", r.Key, r.Value)
			case string(r.Value) == nonce: // An earlier call wrote any other.
				ended[r.Partition] = true
			}
		}
	}
	return lines.String()
}

func TestClientsCommitAndAbort(t *testing.T) {
	for _, cl := range clients {
		testtool.Make(t, cl.target, "tests/kafka/clients/go")
	}
	onOneBrokerAndThree(t, func(t *testing.T, c cluster) {
		for _, cl := range clients {
			if !slices.Contains(transactingClients, cl.name) {
				continue
			}
			t.Run(cl.name, func(t *testing.T) {
				t.Parallel()
				commitAndAbort(t, c, cl)
			})
		}
	})
}

func commitAndAbort(t *testing.T, c cluster, cl client) {
	const count = 100
	output, input := cl.name, cl.name+"-input" // Each is also the name of a group.
	c.createTopic(t, output, 3)
	c.createTopic(t, input, 1)
	c.fill(t, input, keyedLines(0, 4))
	first, aborted, second := keyedLines(0, count), keyedLines(count, count), keyedLines(2*count, count)
	script := first + "commit\n" + aborted + "abort\n" + second + "commit\n" + aborted + "abort\n"
	start(t, cl.command("transact", c.addr(), output, input), script).Succeeds()

	equal(t, "the offset of the last transaction that committed", c.committed(t, input), 3)
	read := start(t, cl.consume(c.addr(), output, output, fmt.Sprint(2*count)), "").Succeeds()
	equal(t, "the records that the client reads", valuesByKey(read), valuesByKey(first+second))
	equal(t, "the records that Arus's own client reads", strings.Count(c.arus(t, "", "consume", output), "\n"), 2*count)
	equal(t, "the uncommitted records", valuesByKey(c.readToEnd(t, output, 3, kgo.ReadUncommitted())), valuesByKey(first+aborted+second+aborted))
}

func TestTransactionalMessageCopier(t *testing.T) {
	testtool.Make(t, kafkaJars)
	onOneBrokerAndThree(t, func(t *testing.T, c cluster) { copyWithRandomAborts(t, c, c.addr()) })
	t.Run("the old flow", func(t *testing.T) {
		inTheOldFlow(t, func(c cluster, server string) { copyWithRandomAborts(t, c, server) })
	})
}

// copyWithRandomAborts runs the copier with a partition of its own choice, and then as a member of a group.
func copyWithRandomAborts(t *testing.T, c cluster, server string) {
	const count = 2000
	sent := keyedLines(0, count)
	c.createTopic(t, "input", 1)
	c.fill(t, "input", sent)
	for name, mode := range map[string]string{"assigned": "--input-partition 0", "member": "--input-partition -1 --group-mode --use-group-metadata"} {
		c.createTopic(t, name, 3)
		args := fmt.Sprintf("--broker-list %s --input-topic input --transaction-size 50 --enable-random-aborts %s "+
			"--output-topic %s --consumer-group %[3]s --transactional-id %[3]s", server, mode, name)
		start(t, java(inRepository(kafkaJars+"/*"), copierTool, strings.Fields(args)...), "").Succeeds()
		equal(t, "the committed offset", c.committed(t, name), count)
		equal(t, "the copies", valuesByKey(c.readToEnd(t, name, 3, kgo.ReadCommitted())), valuesByKey(sent))
		t.Logf("%d records were aborted", strings.Count(c.readToEnd(t, name, 3, kgo.ReadUncommitted()), "\n")-count)
	}
}

func TestKafkasTransactionsCommand(t *testing.T) {
	testtool.Make(t, kafkaJars)
	c := startCluster(t, 3)
	c.createTopic(t, "orders", 1)
	producer := kafkaClient(t, c.addr(), kgo.TransactionalID("billing#0"), kgo.TransactionTimeout(10*time.Minute))
	check(t, producer.BeginTransaction())
	check(t, producer.ProduceSync(patient(t), &kgo.Record{Topic: "orders"}).FirstErr())
	run := func(args ...string) string { // This command takes the server before its other arguments.
		cmd := java(inRepository(kafkaJars+"/*"), transactionsTool, append([]string{"--bootstrap-server", c.addr()}, args...)...)
		return start(t, cmd, "").Succeeds()
	}
	listing := run("list")
	contains(t, listing, "Ongoing")
	equal(t, "how often the producer is listed", strings.Count(listing, "billing#0"), 1)
	contains(t, run("describe", "--transactional-id", "billing#0"), "Ongoing", "orders-0", "600000")
	run("forceTerminateTransaction", "--transactionalId", "billing#0")
	if err := producer.EndTransaction(patient(t), kgo.TryCommit); !errors.Is(err, kerr.ProducerFenced) {
		t.Fatalf("the commit of a terminated transaction gave %v", err)
	}
}

func TestAConnectSourceWritesExactlyOnce(t *testing.T) {
	testtool.Make(t, connectJars)
	settings := []string{"exactly.once.source.support=enabled", "offset.flush.interval.ms=500", "session.timeout.ms=3000",
		"heartbeat.interval.ms=500", "scheduled.rebalance.max.delay.ms=0", "value.converter=org.apache.kafka.connect.storage.StringConverter"}
	c := startCluster(t, 3)
	p := &filePipeline{input: writeFile(t, "input", "")}
	w := startWorker(t, c, settings...)
	w.configure(t, "source", p.source("10"))
	p.write(t, w)
	w.Kill()
	w = startWorker(t, c, settings...)
	p.write(t, w)
	w.Kill()
	var want strings.Builder
	for line := range strings.Lines(readFile(t, p.input)) {
		want.WriteString("=" + line) // The records have no key.
	}
	equal(t, "the topic", c.readToEnd(t, "lines", 1, kgo.ReadCommitted()), want.String())
}

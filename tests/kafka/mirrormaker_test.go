package kafka

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
	"github.com/arusmq/arus/tests/kafka/internal/realkafka"
)

// ordersAtOnce is how many orders the test produces in each of its phases.
const ordersAtOnce = 200

// The steps are those of docs/guides/from-kafka.md, and so is MirrorMaker's config.
func TestTheCutoverWithMirrorMaker(t *testing.T) {
	t.Parallel()
	testtool.Make(t, connectJars)
	kafka, _ := realkafka.Start(t)
	c := startCluster(t, 1)
	fillKafka(t, kafka)
	// The group billing keeps up, and audit is behind.
	produceOrders(t, kafka, 0)
	billed := readOrders(t, kafka, "billing", ordersAtOnce).Succeeds()
	audited := readOrders(t, kafka, "audit", ordersAtOnce/2).Succeeds()

	// Steps 1 and 2: start MirrorMaker.
	config := guideProperties(t, c, "kafka->arus.enabled")
	contains(t, config, "127.0.0.1:9092")
	file := writeFile(t, "mm2.properties", strings.ReplaceAll(config, "127.0.0.1:9092", kafka))
	mirror := start(t, java(inRepository(connectJars+"/*"), "org.apache.kafka.connect.mirror.MirrorMaker", file), "")
	produceOrders(t, kafka, 1)
	billed += readOrders(t, kafka, "billing", ordersAtOnce).Succeeds()

	// Step 3: move a group, while the producers still write to Kafka.
	eventually(t, "the groups' offsets are copied", func() bool {
		groups := c.arus(t, "", "group", "list")
		return strings.Contains(groups, "billing") && strings.Contains(groups, "audit") &&
			c.committed(t, "billing") == 2*ordersAtOnce && c.committed(t, "audit") > 0
	})
	produceOrders(t, kafka, 2)
	billing := readOrders(t, c.addr(), "billing", 2*ordersAtOnce)

	// Steps 4 and 5: move the producers.
	ends := lastOffsetsIn(t, kafka)
	eventually(t, "the last records are copied", func() bool { return maps.Equal(mirroredOffsets(t, c), ends) })
	stopCleanly(t, mirror)
	produceOrders(t, c.addr(), 3)

	// Step 6: only the copies are left.
	guide := readFile(t, inRepository("docs/guides/from-kafka.md"))
	for _, command := range regexp.MustCompile(`(?m)^arus (topic delete \S+)$`).FindAllStringSubmatch(guide, -1) {
		c.arus(t, "", append(strings.Fields(command[1]), "--yes")...)
	}
	equal(t, "the topics", strings.Fields(c.tool(t, topicsTool, "--list")), []string{"orders", "prices"})

	all := keyedLines(0, 4*ordersAtOnce)
	equal(t, "what billing read, from Kafka and then from Arus", valuesByKey(billed+billing.Succeeds()), valuesByKey(all))
	audited += readOrders(t, c.addr(), "audit", 4*ordersAtOnce-c.committed(t, "audit")).Succeeds()
	equal(t, "what audit read at least once", slices.Compact(slices.Sorted(strings.Lines(audited))), slices.Sorted(strings.Lines(all)))
	expectCopiedTopics(t, c)
}

// kafkaTool runs one of Kafka's tools against any broker, and returns its output.
func kafkaTool(t *testing.T, server, class, args string) string {
	t.Helper()
	return start(t, java(inRepository(kafkaJars+"/*"), class, append(strings.Fields(args), "--bootstrap-server", server)...), "").Succeeds()
}

// fillKafka creates the topics. It leaves orders empty but past offset 0, so that its offsets must be translated.
func fillKafka(t *testing.T, kafka string) {
	kafkaTool(t, kafka, topicsTool, "--create --topic orders --partitions 3 --config retention.ms=2592000000 --config max.message.bytes=2097152")
	kafkaTool(t, kafka, topicsTool, "--create --topic prices --partitions 1 --config cleanup.policy=compact --config delete.retention.ms=7200000")
	produceOrders(t, kafka, 100)
	const toTheEnd = `{"topic": "orders", "partition": %d, "offset": -1}`
	trim := fmt.Sprintf(`{"version": 1, "partitions": [`+toTheEnd+","+toTheEnd+","+toTheEnd+"]}", 0, 1, 2)
	kafkaTool(t, kafka, deleteRecordsTool, "--offset-json-file "+writeFile(t, "trim.json", trim))
	check(t, kafkaClient(t, kafka).ProduceSync(patient(t), prices()...).FirstErr())
}

// prices returns the records of the compacted topic. The last two are left once it is compacted.
func prices() []*kgo.Record {
	price := func(item string, value []byte) *kgo.Record {
		return &kgo.Record{
			Topic: "prices", Key: []byte(item), Value: value,
			Timestamp: pricesTime, Headers: []kgo.RecordHeader{{Key: "shop", Value: []byte("north")}},
		}
	}
	return []*kgo.Record{price("tea", []byte("100")), price("coffee", []byte("300")), price("tea", []byte("110")), price("coffee", nil)}
}

var pricesTime = time.Now().Add(-time.Hour)

func expectCopiedTopics(t *testing.T, c cluster) {
	contains(t, c.tool(t, topicsTool, "--describe --topic orders"), "PartitionCount: 3", "retention.ms=2592000000", "max.message.bytes=2097152")
	contains(t, c.tool(t, topicsTool, "--describe --topic prices"), "PartitionCount: 1", "cleanup.policy=compact", "delete.retention.ms=7200000")
	describe := func(records []*kgo.Record) (lines []string) {
		for _, r := range records {
			lines = append(lines, fmt.Sprintf("%s=%#v at %d with %s", r.Key, r.Value, r.Timestamp.UnixMilli(), r.Headers))
		}
		return lines
	}
	c.arus(t, "", "topic", "compact", "prices")
	equal(t, "the prices", describe(poll(t, kafkaClient(t, c.addr(), kgo.ConsumeTopics("prices")), 2)), describe(prices()[2:]))
}

// produceOrders sends the orders of one phase.
func produceOrders(t *testing.T, server string, phase int) {
	t.Helper()
	var records []*kgo.Record
	for line := range strings.Lines(keyedLines(phase*ordersAtOnce, ordersAtOnce)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		records = append(records, &kgo.Record{Topic: "orders", Key: []byte(key), Value: []byte(value)})
	}
	check(t, kafkaClient(t, server).ProduceSync(patient(t), records...).FirstErr())
}

// readOrders starts a consumer that prints a group's next orders, and commits them.
func readOrders(t *testing.T, server, group string, count int) *testbroker.Process {
	t.Helper()
	return start(t, javaConsumer("classic").consume(server, "orders", group, fmt.Sprint(count)), "")
}

// lastOffsetsIn returns the last offset of each of Kafka's partitions, by TOPIC:PARTITION.
func lastOffsetsIn(t *testing.T, kafka string) map[string]int {
	offsets := map[string]int{}
	for line := range strings.FieldsSeq(kafkaTool(t, kafka, offsetsTool, "--exclude-internal-topics")) {
		var topic string
		var partition, end int
		_, err := fmt.Sscan(strings.ReplaceAll(line, ":", " "), &topic, &partition, &end)
		check(t, err)
		offsets[fmt.Sprint(topic, ":", partition)] = end - 1
	}
	equal(t, "Kafka's partitions, to which MirrorMaker has added none", len(offsets), 4)
	return offsets
}

// mirroredOffsets returns the last offset that MirrorMaker has copied from each partition, by TOPIC:PARTITION.
func mirroredOffsets(t *testing.T, c cluster) map[string]int {
	offsets := map[string]int{}
	for line := range strings.Lines(c.arus(t, "", "consume", "mm2-offsets.kafka.internal", "--output", "json")) {
		var record struct{ Key, Value string }
		check(t, json.Unmarshal([]byte(line), &record))
		var source struct {
			Topic             string
			Partition, Offset int
		}
		var connector string
		check(t, json.Unmarshal([]byte(record.Key), &[]any{&connector, &source}))
		check(t, json.Unmarshal([]byte(record.Value), &source))
		if connector == "MirrorSourceConnector" {
			offsets[fmt.Sprint(source.Topic, ":", source.Partition)] = source.Offset
		}
	}
	return offsets
}

package kafka

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
	"github.com/arusmq/arus/tests/kafka/internal/realkafka"
)

const kafkaJars = realkafka.Jars

// The classes that Kafka's scripts run.
const (
	topicsTool         = "org.apache.kafka.tools.TopicCommand"
	configsTool        = "org.apache.kafka.tools.ConfigCommand"
	groupsTool         = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	logDirsTool        = "org.apache.kafka.tools.LogDirsCommand"
	offsetsTool        = "org.apache.kafka.tools.GetOffsetShell"
	deleteRecordsTool  = "org.apache.kafka.tools.DeleteRecordsCommand"
	clusterTool        = "org.apache.kafka.tools.ClusterTool"
	consoleProducer    = "org.apache.kafka.tools.ConsoleProducer"
	consoleConsumer    = "org.apache.kafka.tools.consumer.ConsoleConsumer"
	verifiableProducer = "org.apache.kafka.tools.VerifiableProducer"
	verifiableConsumer = "org.apache.kafka.tools.VerifiableConsumer"
)

// startTool starts one of Kafka's tools. Spaces separate its arguments.
func (c cluster) startTool(t *testing.T, class, args string, more ...string) *testbroker.Process {
	t.Helper()
	return start(t, c.toolCommand(class, args, more...), "")
}

func (c cluster) toolCommand(class, args string, more ...string) *exec.Cmd {
	words := slices.Concat(strings.Fields(args), more, []string{"--bootstrap-server", c.addr()})
	return java(inRepository(kafkaJars+"/*"), class, words...)
}

// tool runs one of Kafka's tools, and returns its output with single spaces between the words of each line.
func (c cluster) tool(t *testing.T, class, args string, more ...string) string {
	t.Helper()
	output := c.startTool(t, class, args, more...).Succeeds()
	return regexp.MustCompile(`[ \t]+`).ReplaceAllString(output, " ")
}

// An event is a line of a verifiable tool's output.
type event struct {
	Name      string
	Value     string
	Partition int
	Offset    int
	Success   *bool // of a commit
}

// valuesAt returns the value that the events of one name report at each partition and offset. It fails if they report a
// place twice, or if any event reports a failure.
func valuesAt(t *testing.T, output, name string) map[[2]int]string {
	t.Helper()
	values := map[[2]int]string{}
	for line := range strings.Lines(output) {
		var e event
		check(t, json.Unmarshal([]byte(line), &e))
		if e.Name == "producer_send_error" || e.Success != nil && !*e.Success {
			t.Fatal("the tool reports a failure: ", line)
		}
		if e.Name != name {
			continue
		}
		place := [2]int{e.Partition, e.Offset}
		if _, repeated := values[place]; repeated {
			t.Fatal("the tool reports an offset twice: ", line)
		}
		values[place] = e.Value
	}
	return values
}

func TestVerifiableProducerAndConsumer(t *testing.T) {
	testtool.Make(t, kafkaJars)
	const count = 5000
	onOneBrokerAndThree(t, func(t *testing.T, c cluster) {
		c.createTopic(t, "numbers", 6)
		output := c.tool(t, verifiableProducer, fmt.Sprint("--topic numbers --acks -1 --repeating-keys 50 --max-messages ", count))
		acknowledged := valuesAt(t, output, "producer_send_success")
		equal(t, "records acknowledged", len(acknowledged), count)
		for _, protocol := range []string{"classic", "consumer"} {
			args := fmt.Sprintf("--topic numbers --group-id %s --group-protocol %[1]s --reset-policy earliest --verbose --max-messages %d", protocol, count)
			equal(t, "records consumed", valuesAt(t, c.tool(t, verifiableConsumer, args), "record_data"), acknowledged)
			equal(t, "committed", c.committed(t, protocol), count)
		}
	})
}

func TestKafkasCommands(t *testing.T) {
	testtool.Make(t, kafkaJars)
	c := startCluster(t, 3)
	for name, test := range map[string]func(*testing.T, cluster){
		"topics": testTopicsTool, "configs": testConfigsTool, "records": testRecordTools, "cluster": testClusterTool, "console": testConsoleTools,
		"share groups":    testShareGroupsTool,
		"classic groups":  func(t *testing.T, c cluster) { testGroupsTool(t, c, "classic") },
		"consumer groups": func(t *testing.T, c cluster) { testGroupsTool(t, c, "consumer") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

func testTopicsTool(t *testing.T, c cluster) {
	contains(t, c.tool(t, topicsTool, "--create --topic orders --partitions 2 --replication-factor 3 --config retention.ms=3600000"), "Created topic orders.")
	contains(t, c.tool(t, topicsTool, "--list"), "orders\n")
	c.tool(t, topicsTool, "--alter --topic orders --partitions 4")
	contains(t, c.tool(t, topicsTool, "--describe --topic orders"), "PartitionCount: 4 ReplicationFactor: 3", "retention.ms=3600000", "Partition: 3 Leader: ")

	again := c.startTool(t, topicsTool, "--create --topic orders")
	equal(t, "the exit status of creating a topic twice", again.Wait(), 1)
	contains(t, again.Stderr.String(), "TopicExistsException")

	c.tool(t, topicsTool, "--delete --topic orders")
	start(t, testbroker.Command(t, c.addr(), "topic", "describe", "orders"), "").Fails("orders")
}

func testConfigsTool(t *testing.T, c cluster) {
	c.createTopic(t, "tuned", 1)
	const topic = "--entity-type topics --entity-name tuned "
	c.tool(t, configsTool, topic+"--alter --add-config retention.ms=7200000,min.insync.replicas=2")
	contains(t, c.tool(t, configsTool, topic+"--describe"), "retention.ms=7200000", "min.insync.replicas=2")
	contains(t, c.arus(t, "", "topic", "describe", "tuned"), "2h")
	c.tool(t, configsTool, topic+"--alter --delete-config retention.ms")
	contains(t, c.tool(t, configsTool, topic+"--describe --all"), "retention.ms=604800000", "cleanup.policy=delete")
	contains(t, c.tool(t, configsTool, "--entity-type brokers --entity-name 1 --describe --all"), "auto.create.topics.enable=false")
}

func testClusterTool(t *testing.T, c cluster) {
	contains(t, c.tool(t, clusterTool, "cluster-id"), "Cluster ID: ")
	endpoints := c.tool(t, clusterTool, "list-endpoints")
	for i, broker := range c {
		contains(t, endpoints, fmt.Sprint(i+1, " ", strings.Replace(broker.Addr, ":", " ", 1)))
	}
}

func testConsoleTools(t *testing.T, c cluster) {
	c.createTopic(t, "typed", 1)
	const lines = "tea\nrice\n"
	start(t, c.toolCommand(consoleProducer, "--topic typed"), lines).Succeeds()
	equal(t, "the lines read", c.tool(t, consoleConsumer, "--topic typed --from-beginning --max-messages 2"), lines)
}

// testRecordTools runs the tools for offsets, log dirs and deleting records.
func testRecordTools(t *testing.T, c cluster) {
	c.createTopic(t, "trimmed", 2)
	c.arus(t, keyedLines(0, 10), "produce", "trimmed", "--partition", "1")
	equal(t, "the latest offsets", c.tool(t, offsetsTool, "--topic trimmed"), "trimmed:0:0\ntrimmed:1:10\n")
	equal(t, "the offsets at a time", c.tool(t, offsetsTool, "--topic trimmed --time 1000"), "trimmed:1:0\n")

	sizes := c.tool(t, logDirsTool, "--describe --topic-list trimmed")
	withRecords := regexp.MustCompile(`"partition":"trimmed-1","size":[1-9]\d{3}`).FindAllString(sizes, -1)
	if len(withRecords) < 2 { // One follower may be behind.
		t.Fatalf("fewer than a majority of the replicas have the records' size: %s", sizes)
	}
	equal(t, "replicas in "+sizes, strings.Count(sizes, `"partition":"trimmed-`), 6)

	plan := filepath.Join(t.TempDir(), "plan.json")
	check(t, os.WriteFile(plan, []byte(`{"version": 1, "partitions": [{"topic": "trimmed", "partition": 1, "offset": 7}]}`), 0o600))
	contains(t, c.tool(t, deleteRecordsTool, "--offset-json-file", plan), "partition: trimmed-1 low_watermark: 7")
	equal(t, "the earliest offsets", c.tool(t, offsetsTool, "--topic trimmed --time earliest"), "trimmed:0:0\ntrimmed:1:7\n")
	equal(t, "the records left", c.arus(t, "", "consume", "trimmed"), keyedLines(7, 3))
}

// testGroupsTool names both its topic and its group after the protocol.
func testGroupsTool(t *testing.T, c cluster, protocol string) {
	c.createTopic(t, protocol, 1)
	c.arus(t, keyedLines(0, 10), "produce", protocol)
	member := c.startTool(t, verifiableConsumer, fmt.Sprintf("--topic %s --group-id %[1]s --group-protocol %[1]s --reset-policy earliest", protocol))
	member.Await(&member.Stdout, `"offsets_committed".*"offset":10\b`)

	group := "--group " + protocol + " "
	row := protocol + " " + protocol + " 0 " // the group, the topic and the partition
	contains(t, strings.ToLower(c.tool(t, groupsTool, "--list --type --state")), "\n"+protocol+" "+protocol+" stable")
	contains(t, c.tool(t, groupsTool, group+"--describe"), row+"10 10 0 ", "/127.0.0.1")
	contains(t, c.tool(t, groupsTool, group+"--describe --members --verbose"), protocol+":0")
	member.Signal(syscall.SIGTERM)
	member.Await(&member.Stdout, `shutdown_complete`)

	contains(t, c.tool(t, groupsTool, group+"--reset-offsets --all-topics --shift-by -4 --execute"), row+"6")
	equal(t, "committed", c.committed(t, protocol), 6)
	contains(t, c.tool(t, groupsTool, group+"--describe"), row+"6 10 4 ")
	contains(t, c.tool(t, groupsTool, group+"--delete-offsets --topic "+protocol), "Successful")
	contains(t, c.tool(t, groupsTool, group+"--delete"), "was successful")
	start(t, testbroker.Command(t, c.addr(), "group", "describe", protocol), "").Fails(protocol)
}

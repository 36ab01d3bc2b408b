package differential

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testcache"
	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

var runningKafka = flag.String("kafka", "", "use a Kafka that is running with kafkaSettings, given as ADDRESS,SASL_ADDRESS")

// A target is a broker under test.
type target struct {
	name string
	addr string
	// saslAddr needs the user and the password.
	saslAddr string
}

const (
	user     = "tester"
	password = "tester-0123456789abcdef"
	// nodeID is the id of each lone broker.
	nodeID = 1
)

// kafkaSettings are Kafka's defaults, but that it is alone, creates no topic on demand, and spares the test some waiting.
const kafkaSettings = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%s,SASL_PLAINTEXT://%s,CONTROLLER://%s
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[3]s
log.dirs=%[4]s
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_%s="%s";
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
group.consumer.assignment.interval.ms=0
`

func startKafka(t *testing.T) target {
	const jars = "bin/kafka/jars"
	testtool.Make(t, jars)
	if addr, saslAddr, given := strings.Cut(*runningKafka, ","); given {
		return target{"Kafka", addr, saslAddr}
	}
	java := func(args ...string) *testbroker.Process {
		cmd := exec.Command("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", filepath.Join(testcache.Root(), jars, "*"))
		cmd.Args = append(cmd.Args, args...)
		testbroker.DieWithTest(cmd)
		return testbroker.StartProcess(t, cmd)
	}
	kafka, dir := target{"Kafka", testport.Reserve(t), testport.Reserve(t)}, t.TempDir()
	settings := fmt.Sprintf(kafkaSettings, kafka.addr, kafka.saslAddr, testport.Reserve(t), filepath.Join(dir, "data"), user, password)
	file := writeFile(t, dir, "server.properties", settings)
	java("kafka.tools.StorageTool", "format", "--config", file, "--cluster-id", "QXJ1cyBkaWZmZXJlbnRpYQ").Succeeds()
	server := java("-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info", "kafka.Kafka", file)
	server.Await(&server.Stderr, "Kafka Server started")
	return kafka
}

// startArus starts two brokers, because a broker's one port either needs credentials or does not.
func startArus(t *testing.T) target {
	const access = `
tokens: [{name: tester, file: token}]
grants: [{to: ["token:tester"], allow: [admin], topics: ["*"], groups: ["*"], cluster: true}]
`
	dir := t.TempDir()
	writeFile(t, dir, "token", password)
	guarded := testbroker.StartDaemon(t, "--auth-file", writeFile(t, dir, "access.yaml", access))
	return target{"Arus", testbroker.StartDaemon(t).Addr, guarded.Addr}
}

func writeFile(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

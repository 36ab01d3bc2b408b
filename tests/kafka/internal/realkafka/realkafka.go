// Package realkafka starts one broker of Apache Kafka for a test. It listens only on loopback.
package realkafka

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testcache"
	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// Jars is the target of the Makefile, and the folder, that has Kafka's broker and tools.
const Jars = "bin/kafka/jars"

// The credentials that a broker takes with SASL PLAIN.
const (
	User     = "tester"
	Password = "tester-0123456789abcdef"
)

// settings are Kafka's defaults, but that it is alone, creates no topic on demand, and spares the test some waiting.
const settings = `process.roles=broker,controller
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
transaction.abort.timed.out.transaction.cleanup.interval.ms=100
group.initial.rebalance.delay.ms=0
group.consumer.assignment.interval.ms=0
group.share.assignment.interval.ms=0
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
share.coordinator.state.topic.num.partitions=1
`

// Start returns the addresses of a broker that is ready. The second one needs the credentials.
func Start(t testing.TB) (addr, saslAddr string) {
	t.Helper()
	testtool.Make(t, Jars)
	java := func(args ...string) *testbroker.Process {
		cmd := exec.Command("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", filepath.Join(testcache.Root(), Jars, "*"))
		cmd.Args = append(cmd.Args, args...)
		testbroker.DieWithTest(cmd)
		return testbroker.StartProcess(t, cmd)
	}
	addr, saslAddr = testport.Reserve(t), testport.Reserve(t)
	dir := t.TempDir()
	file := filepath.Join(dir, "server.properties")
	text := fmt.Appendf(nil, settings, addr, saslAddr, testport.Reserve(t), filepath.Join(dir, "data"), User, Password)
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	java("kafka.tools.StorageTool", "format", "--config", file, "--cluster-id", "QXJ1cyBkaWZmZXJlbnRpYQ").Succeeds()
	server := java("-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info", "kafka.Kafka", file)
	server.Await(&server.Stderr, "Kafka Server started")
	return addr, saslAddr
}

package kafka

import (
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// example builds a project in examples/java, and returns a function that makes the command to run its class.
func example(t *testing.T, project, class string) func(args ...string) *exec.Cmd {
	t.Helper()
	target := "bin/kafka/examples/" + project
	testtool.Make(t, target, "examples/java/"+project+"/src")
	classPath := readFile(t, inRepository(target))
	return func(args ...string) *exec.Cmd { return java(classPath, class, args...) }
}

// Each run goes on from the commits of the one before it, though the group changes protocol.
func TestStockJavaClient(t *testing.T) {
	t.Parallel()
	orders := example(t, "kafka-clients", "example.kafka.Orders")
	c := startCluster(t, 1)
	c.createTopic(t, "orders", 3)
	const count = 30
	for run, protocol := range []string{"classic", "consumer", "classic"} {
		sent := keyedLines(run*count, count)
		p := start(t, orders(append([]string{c.addr(), protocol}, strings.Fields(sent)...)...), "")
		equal(t, "the records read with the protocol "+protocol, valuesByKey(p.Succeeds()), valuesByKey(sent))
		equal(t, "the client's warnings", p.Stderr.String(), "")
		equal(t, "committed", c.committed(t, "billing"), (run+1)*count)
	}
}

func TestStockJavaClientCreatesItsTopicIfTheBrokerAllows(t *testing.T) {
	t.Parallel()
	orders := example(t, "kafka-clients", "example.kafka.Orders")
	c := startCluster(t, 3, "--auto-create-topics")
	equal(t, "the records read", start(t, orders(c.addr(), "consumer", "ann=tea"), "").Succeeds(), "ann=tea\n")
}

// spring-kafka creates the topic, its retry topics and its dead-letter topic.
func TestSpringRetryTopics(t *testing.T) {
	t.Parallel()
	payments := example(t, "spring-kafka", "example.payments.Payments")
	c := startCluster(t, 1)
	p := start(t, payments("--spring.kafka.bootstrap-servers="+c.addr()), "")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the service's log:\n%.20000s", &p.Stdout)
		}
	})
	p.Await(&p.Stdout, `Started Payments`)
	c.arus(t, "ann=valid\nbob=busy\ncid=declined\n", "produce", "payments", "--key-separator", "=")
	p.Await(&p.Stdout, `gave up on cid`)
	p.Signal(syscall.SIGTERM)
	p.Wait()

	outcomes := map[string][]string{}
	for _, match := range regexp.MustCompile(`(?m)^(charged|failed|gave up on) (\w+) (in \S+)$`).FindAllStringSubmatch(p.Stdout.String(), -1) {
		outcomes[match[2]] = append(outcomes[match[2]], match[1]+" "+match[3])
	}
	equal(t, "the outcomes", outcomes, map[string][]string{
		"ann": {"charged in payments"},
		"bob": {"failed in payments", "charged in payments-retry-500"},
		"cid": {"failed in payments", "failed in payments-retry-500", "failed in payments-retry-1000", "gave up on in payments-dlt"},
	})
	for group, want := range map[string]int{"billing": 3, "billing-retry-500": 2, "billing-retry-1000": 1, "billing-dlt": 1} {
		equal(t, "committed by "+group, c.committed(t, group), want)
	}
	contains(t, c.arus(t, "", "consume", "payments-dlt", "--output", "json"), `"declined"`, "exception-message", "the card is declined")
}

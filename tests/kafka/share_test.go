package kafka

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

const (
	shareGroupsTool         = "org.apache.kafka.tools.consumer.group.ShareGroupCommand"
	consoleShareConsumer    = "org.apache.kafka.tools.consumer.ConsoleShareConsumer"
	verifiableShareConsumer = "org.apache.kafka.tools.VerifiableShareConsumer"
)

// awaitQueue waits until a queue has settled every record, and has so many dead letters.
func (c cluster) awaitQueue(t *testing.T, group string, deadLetters int) {
	t.Helper()
	client, err := arus.NewClient(arus.Config{Servers: []string{c.addr()}})
	check(t, err)
	defer client.Close()
	eventually(t, fmt.Sprint(group, " has no lag and ", deadLetters, " dead letters"), func() bool {
		described, err := client.Admin().DescribeGroup(patient(t), group)
		return err == nil && described.GetSummary().GetLag() == 0 && described.GetSummary().GetDeadLetters() == int64(deadLetters)
	})
}

// failedAcknowledgements returns the lines in which the verifiable share consumer reports one.
func failedAcknowledgements(t *testing.T, output string) (failed []string) {
	for line := range strings.Lines(output) {
		var e event
		check(t, json.Unmarshal([]byte(line), &e))
		if e.Success != nil && !*e.Success {
			failed = append(failed, line)
		}
	}
	return failed
}

func TestVerifiableShareConsumer(t *testing.T) {
	testtool.Make(t, kafkaJars)
	const count = 5000
	onOneBrokerAndThree(t, func(t *testing.T, c cluster) {
		c.createTopic(t, "numbers", 6)
		output := c.tool(t, verifiableProducer, fmt.Sprint("--topic numbers --acks -1 --repeating-keys 500 --max-messages ", count))
		acknowledged := valuesAt(t, output, "producer_send_success")
		for _, mode := range []string{"auto", "sync", "async"} {
			args := fmt.Sprintf("--topic numbers --group-id %s --acknowledgement-mode %[1]s --offset-reset-strategy earliest --verbose --max-messages %d", mode, count)
			equal(t, "records consumed", valuesAt(t, c.tool(t, verifiableShareConsumer, args), "record_data"), acknowledged)
			c.awaitQueue(t, mode, 0)
		}

		// Of each four offsets, the second is released until it is a dead letter, and the third is rejected.
		c.createTopic(t, "mixed", 1)
		c.arus(t, strings.Repeat("job\n", 100), "produce", "mixed")
		c.arus(t, "", "group", "create", "mixed", "--mode", "queue", "--bind", "mixed", "--backoff", "10ms")
		member := c.startTool(t, verifiableShareConsumer, "--topic mixed --group-id mixed --acknowledgement-mode sync --ack-pattern accept,release,reject,renew")
		c.awaitQueue(t, "mixed", 50)
		member.Signal(syscall.SIGTERM)
		member.Await(&member.Stdout, `shutdown_complete`)
		equal(t, "failed acknowledgements", failedAcknowledgements(t, member.Stdout.String()), []string(nil))
	})
}

// Kafka gives a share consumer none of these three.
func TestKafkaShareConsumerGetsKeyOrderBackoffAndRedrive(t *testing.T) {
	testtool.Make(t, kafkaJars)
	for _, mode := range []string{"batch_optimized", "record_limit"} {
		t.Run(mode, func(t *testing.T) {
			onOneBrokerAndThree(t, func(t *testing.T, c cluster) { testShareWorker(t, c, mode) })
		})
	}
}

func testShareWorker(t *testing.T, c cluster, mode string) {
	const keys, backoff = 12, 500 * time.Millisecond
	c.createTopic(t, "jobs", 6)
	c.arus(t, "", "group", "create", "workers", "--mode", "queue", "--bind", "jobs", "--max-attempts", "2", "--backoff", backoff.String())
	var jobs strings.Builder
	for key := range keys {
		fmt.Fprintf(&jobs, "key-%d=flaky\nkey-%[1]d=slow\nkey-%[1]d=poison\nkey-%[1]d=last\n", key)
	}
	c.arus(t, jobs.String(), "produce", "jobs", "--key-separator", "=")
	signals := t.TempDir()
	signal := func(name string) { check(t, os.WriteFile(filepath.Join(signals, name), nil, 0o600)) }
	worker := start(t, java(inRepository(kafkaJars+"/*"), "clients/share/ShareWorker.java", c.addr(), signals, mode), "")
	c.awaitQueue(t, "workers", keys)
	contains(t, c.arus(t, "", "dlq", "list", "workers"), "released by a share consumer")
	signal("repaired")
	c.arus(t, "", "dlq", "redrive", "workers", "--yes")
	c.awaitQueue(t, "workers", 0)
	signal("stop")
	output := worker.Succeeds()
	equal(t, "the client's warnings", worker.Stderr.String(), "")

	steps, times := map[string][]string{}, map[string][]time.Time{}
	for line := range strings.Lines(output) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
		millis, err := strconv.ParseInt(fields[0], 10, 64)
		check(t, err)
		key := fields[1]
		steps[key], times[key] = append(steps[key], fields[2]), append(times[key], time.UnixMilli(millis))
	}
	equal(t, "the keys", len(steps), keys)
	for key := range steps {
		equal(t, "the steps of "+key, steps[key], []string{
			"release flaky #1", "accept flaky #2", "renew slow #1", "accept slow #1", "release poison #1", "release poison #2", "accept last #1", "accept poison #1",
		})
		if waited := times[key][1].Sub(times[key][0]); waited < backoff {
			t.Fatalf("a record of %s came again after %v", key, waited)
		}
	}
}

func testShareGroupsTool(t *testing.T, c cluster) {
	c.createTopic(t, "shared", 1)
	c.arus(t, "old\n", "produce", "shared")
	const config = "--entity-type groups --entity-name shared "
	contains(t, c.tool(t, configsTool, config+"--alter --add-config share.auto.offset.reset=latest"), "Completed")
	contains(t, c.tool(t, configsTool, config+"--describe"), "share.auto.offset.reset=latest")
	member := c.startTool(t, consoleShareConsumer, "--topic shared --group shared")
	eventually(t, "the topic is bound", func() bool { return strings.Contains(c.arus(t, "", "group", "describe", "shared"), "Binding") })
	c.arus(t, "first\nsecond\n", "produce", "shared")
	c.awaitQueue(t, "shared", 0)

	const group, row = "--group shared ", "shared shared 0 " // the group, the topic and the partition
	contains(t, c.tool(t, shareGroupsTool, "--list --state"), "\nshared Stable")
	contains(t, c.tool(t, shareGroupsTool, group+"--describe"), row+"3 0")
	contains(t, c.tool(t, shareGroupsTool, group+"--describe --members --verbose"), "shared:0", "/127.0.0.1")
	contains(t, c.tool(t, shareGroupsTool, group+"--describe --state"), "Stable 1")
	contains(t, c.arus(t, "", "group", "describe", "shared"), "queue", "console-share-consumer")
	member.Signal(syscall.SIGTERM)
	member.Wait()
	equal(t, "the records consumed", member.Stdout.String(), "first\nsecond\n")

	contains(t, c.tool(t, shareGroupsTool, group+"--reset-offsets --all-topics --to-earliest --execute"), row+"0")
	contains(t, c.tool(t, shareGroupsTool, group+"--describe"), row+"0 3")
	contains(t, c.tool(t, shareGroupsTool, group+"--delete-offsets --topic shared"), "Successful")
	contains(t, c.tool(t, shareGroupsTool, group+"--delete"), "was successful")
}

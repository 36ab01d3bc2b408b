package kafka

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testcache"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t testing.TB, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

// patient returns a context that only a failing test uses up.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	t.Cleanup(cancel)
	return ctx
}

// eventually waits until a condition holds.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testbroker.Patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until ", what)
		}
	}
}

// kafkaClient returns a client of franz-go, which is closed when the test ends.
func kafkaClient(t testing.TB, server string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(server))...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

// poll returns a consumer's next records, once there are at least count.
func poll(t testing.TB, consumer *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	for ctx := patient(t); len(records) < count; {
		fetches := consumer.PollFetches(ctx)
		check(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// inRepository returns the full path of a file that is given from the top of the repository.
func inRepository(path string) string { return filepath.Join(testcache.Root(), path) }

// start starts a program with this input.
func start(t testing.TB, cmd *exec.Cmd, input string) *testbroker.Process {
	t.Helper()
	cmd.Stdin = strings.NewReader(input)
	testbroker.DieWithTest(cmd)
	return testbroker.StartProcess(t, cmd)
}

// java returns the command for a JVM that ends too soon for the optimizing compiler to pay.
func java(classPath, class string, args ...string) *exec.Cmd {
	options := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}
	return exec.Command("java", slices.Concat(options, []string{"-cp", classPath, class}, args)...)
}

// A cluster is one or more brokers of the built binary.
type cluster []*testbroker.Daemon

func startCluster(t testing.TB, brokers int, flags ...string) cluster {
	t.Helper()
	if brokers == 1 {
		return cluster{testbroker.StartDaemon(t, flags...)}
	}
	return testbroker.StartDaemonCluster(t, brokers, flags...)
}

// onOneBrokerAndThree runs a test against a lone broker, and then against a cluster.
func onOneBrokerAndThree(t *testing.T, test func(*testing.T, cluster)) {
	t.Run("one broker", func(t *testing.T) { test(t, startCluster(t, 1)) })
	t.Run("three brokers", func(t *testing.T) { test(t, startCluster(t, 3)) })
}

// addr returns the address that clients are given. They learn of the other brokers from that one.
func (c cluster) addr() string { return c[0].Addr }

// arus runs one of Arus's own commands with this input, and returns its output.
func (c cluster) arus(t testing.TB, input string, args ...string) string {
	t.Helper()
	return start(t, testbroker.Command(t, c.addr(), args...), input).Succeeds()
}

func (c cluster) createTopic(t testing.TB, name string, partitions int) {
	t.Helper()
	c.arus(t, "", "topic", "create", name, "--partitions", fmt.Sprint(partitions))
}

func (c cluster) hasTopic(t testing.TB, name string) bool {
	t.Helper()
	return slices.Contains(strings.Fields(c.arus(t, "", "topic", "list")), name)
}

// committed returns the sum of a group's committed offsets, as Arus's own API reports them.
func (c cluster) committed(t testing.TB, group string) (sum int) {
	t.Helper()
	client, err := arus.NewClient(arus.Config{Servers: []string{c.addr()}})
	check(t, err)
	defer client.Close()
	description, err := client.Admin().DescribeGroup(patient(t), group)
	check(t, err)
	for _, partition := range description.GetPartitions() {
		sum += int(max(partition.GetCommittedOffset(), 0)) // It is -1 where there is no commit.
	}
	return sum
}

// keyedLines returns records as lines of key=value, numbered from first. Keys repeat, and values compress well.
func keyedLines(first, count int) string {
	var lines strings.Builder
	for n := first; n < first+count; n++ {
		fmt.Fprintf(&lines, "customer-%d=order-%d-%s\n", n%20, n, strings.Repeat("tea", 100))
	}
	return lines.String()
}

// valuesByKey groups lines of key=value. It keeps the order of each key's values, which is the order that a topic keeps.
func valuesByKey(lines string) map[string][]string {
	values := map[string][]string{}
	for line := range strings.Lines(lines) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[key] = append(values[key], value)
	}
	return values
}

// writeFile writes a file in a folder of its own, and returns its path.
func writeFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

package kafka

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testport"
)

// connectJars has Kafka Connect, its file connectors and MirrorMaker.
const connectJars = "bin/kafka/connect"

// guideProperties returns the block of properties in the guide that has this text, with Arus's address in place of the usual one.
func guideProperties(t *testing.T, c cluster, text string) string {
	t.Helper()
	guide := readFile(t, inRepository("docs/guides/from-kafka.md"))
	for _, block := range regexp.MustCompile("(?s)```properties\n(.*?)```").FindAllStringSubmatch(guide, -1) {
		if strings.Contains(block[1], text) {
			contains(t, block[1], "127.0.0.1:7450")
			return strings.ReplaceAll(block[1], "127.0.0.1:7450", c.addr())
		}
	}
	t.Fatalf("the guide has no properties with %q", text)
	return ""
}

// A worker is a process of distributed Kafka Connect.
type worker struct {
	*testbroker.Process
	url string
}

// startWorker starts a worker with the guide's properties and some more, and waits until it is ready.
func startWorker(t *testing.T, c cluster, more ...string) worker {
	t.Helper()
	url := "http://" + testport.Reserve(t)
	// Without service_load, the worker spends many seconds scanning its jars.
	lines := append([]string{guideProperties(t, c, "config.storage.topic"), "listeners=" + url, "plugin.discovery=service_load"}, more...)
	file := writeFile(t, "worker.properties", strings.Join(lines, "\n"))
	w := worker{start(t, java(inRepository(connectJars+"/*"), "org.apache.kafka.connect.cli.ConnectDistributed", file), ""), url}
	eventually(t, "the worker is ready", func() bool {
		if !w.Running() {
			t.Fatal("the worker has ended")
		}
		status, _ := w.try(t, http.MethodGet, "/health", nil)
		return status == http.StatusOK
	})
	return w
}

// try calls the worker's REST API. The status is 0 if there is no answer.
func (w worker) try(t *testing.T, method, path string, body any) (status int, answer string) {
	t.Helper()
	var encoded bytes.Buffer
	if body != nil {
		check(t, json.NewEncoder(&encoded).Encode(body))
	}
	req, err := http.NewRequestWithContext(patient(t), method, w.url+path, &encoded)
	check(t, err)
	req.Header.Set("Content-Type", "application/json")
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	check(t, err)
	return res.StatusCode, string(text)
}

// call calls the worker's REST API, which must succeed. Connect answers 409 during a rebalance, and asks to be called again.
func (w worker) call(t *testing.T, method, path string, body any) (answer string) {
	t.Helper()
	var status int
	eventually(t, "the workers have rebalanced", func() bool {
		status, answer = w.try(t, method, path, body)
		return status != http.StatusConflict
	})
	if status/100 != 2 {
		t.Fatalf("%s %s: status %d: %s", method, path, status, answer)
	}
	return answer
}

// configure creates a connector or changes it, and waits until it and its one task run.
func (w worker) configure(t *testing.T, connector string, config map[string]string) {
	t.Helper()
	w.call(t, http.MethodPut, "/connectors/"+connector+"/config", config)
	eventually(t, connector+" runs", func() bool {
		_, status := w.try(t, http.MethodGet, "/connectors/"+connector+"/status", nil)
		if strings.Contains(status, `"FAILED"`) {
			t.Fatal("the connector has failed: ", status)
		}
		return strings.Count(status, `"RUNNING"`) == 2
	})
}

// harmlessLogs are parts of the messages of Connect and MirrorMaker that the broker does not cause.
var harmlessLogs = []string{
	"consider reconfiguring plugin.discovery",
	"Catching up to assignment's config offset",
	"pending requests to coordinator, terminating client connections",
	"consumers currently using this group in the target cluster",
	// MirrorMaker may close its admin client while a periodic task is using it.
	"Cannot accept new calls when AdminClient is closing",
}

// stopCleanly ends a worker or MirrorMaker as an operator would. It fails if the log has an unexpected warning or error.
func stopCleanly(t *testing.T, p *testbroker.Process) {
	t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Wait()
	// A message may be followed by a line that names its exception.
	for _, line := range regexp.MustCompile(`(?m)^\[.*\] (WARN|ERROR) .*(\n\w.*)?`).FindAllString(p.Stderr.String(), -1) {
		if !slices.ContainsFunc(harmlessLogs, func(part string) bool { return strings.Contains(line, part) }) {
			t.Errorf("the log has: %.1000s", line)
		}
	}
}

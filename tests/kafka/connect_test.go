package kafka

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// A filePipeline has a source connector that reads a file into a topic, and a sink that writes the topic to another file.
type filePipeline struct {
	input, output string
	lines         int
}

func (p *filePipeline) source(batchSize string) map[string]string {
	return map[string]string{
		"connector.class": "FileStreamSource", "file": p.input, "topic": "lines", "batch.size": batchSize,
		"topic.creation.default.partitions": "-1", "topic.creation.default.replication.factor": "-1",
	}
}

func (p *filePipeline) sink() map[string]string {
	return map[string]string{"connector.class": "FileStreamSink", "file": p.output, "topics": "lines"}
}

// write adds lines to the input, and waits until the source has stored its position after them.
func (p *filePipeline) write(t *testing.T, w worker) {
	t.Helper()
	const count = 100
	file, err := os.OpenFile(p.input, os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	defer file.Close()
	_, err = file.WriteString(keyedLines(p.lines, count))
	check(t, err)
	p.lines += count
	position := fmt.Sprintf(`"position":%d}`, len(readFile(t, p.input)))
	eventually(t, "the source has stored its position", func() bool {
		return strings.Contains(w.call(t, http.MethodGet, "/connectors/source/offsets", nil), position)
	})
}

// expectCopy waits for the input's last line to arrive, and checks that each line has arrived once.
func (p *filePipeline) expectCopy(t *testing.T) {
	t.Helper()
	eventually(t, "the sink has the last line", func() bool { return strings.Contains(readFile(t, p.output), keyedLines(p.lines-1, 1)) })
	equal(t, "the sink's file", readFile(t, p.output), readFile(t, p.input))
}

func TestConnectResumesAfterARestart(t *testing.T) {
	t.Parallel()
	testtool.Make(t, connectJars)
	const flushOften = "offset.flush.interval.ms=500"
	c := startCluster(t, 3)
	p := &filePipeline{input: writeFile(t, "input", ""), output: writeFile(t, "output", "")}
	w := startWorker(t, c, flushOften)
	w.configure(t, "source", p.source("10"))
	p.write(t, w)
	w.configure(t, "sink", p.sink())
	p.expectCopy(t)

	// Each of these replaces or deletes records of Connect's own topics.
	w.configure(t, "source", p.source("20"))
	w.configure(t, "deleted", map[string]string{"connector.class": "FileStreamSink", "file": writeFile(t, "unused", ""), "topics": "lines"})
	w.call(t, http.MethodDelete, "/connectors/deleted", nil)
	p.write(t, w)
	p.expectCopy(t)
	stopCleanly(t, w.Process)

	for _, topic := range []string{"connect-configs", "connect-offsets", "connect-status"} {
		records := func() int { return strings.Count(c.arus(t, "", "consume", topic, "--output", "json"), "\n") }
		before := records()
		c.arus(t, "", "topic", "compact", topic)
		if after := records(); after >= before {
			t.Fatalf("%s has no holes: it had %d records, and has %d", topic, before, after)
		}
	}
	for _, broker := range c {
		broker.Terminate()
		broker.Start()
	}

	w = startWorker(t, c, flushOften)
	var connectors []string
	check(t, json.Unmarshal([]byte(w.call(t, http.MethodGet, "/connectors", nil)), &connectors))
	slices.Sort(connectors)
	equal(t, "the connectors", connectors, []string{"sink", "source"})
	contains(t, w.call(t, http.MethodGet, "/connectors/source/config", nil), `"batch.size":"20"`)
	p.write(t, w)
	p.expectCopy(t)
	stopCleanly(t, w.Process)
	equal(t, "committed by the sink", c.committed(t, "connect-sink"), p.lines)
}

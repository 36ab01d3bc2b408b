package server_test

import (
	"bytes"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

func withHeader(r *arusv1.Record, name string, value any) *arusv1.Record {
	r.Headers = append(r.Headers, &arusv1.Header{Name: name, Value: fmt.Append(nil, value)})
	return r
}

// unscheduled makes a record of a word, as changes does.
func unscheduled(word string) *arusv1.Record { return changes(word).GetRecords()[0] }

func delayed(word string, delay time.Duration) *arusv1.Record {
	return withHeader(unscheduled(word), names.DelayHeader, delay.Milliseconds())
}

func dueAt(word string, due time.Time) *arusv1.Record {
	return withHeader(unscheduled(word), names.DeliverAtHeader, due.UnixMilli())
}

func together(records ...*arusv1.Record) *arusv1.Batch { return &arusv1.Batch{Records: records} }

// send stores records in partition 0 of the topic "t".
func (b *broker) send(records ...*arusv1.Record) *arusv1.Stored {
	b.t.Helper()
	return must(b.publish("t", 0, together(records...)))(b.t)
}

// scheduledRecords returns every page of a list.
func (b *broker) scheduledRecords(req *arusv1.ListScheduledRecordsRequest) (all []*arusv1.ScheduledRecord) {
	b.t.Helper()
	for {
		page := must(b.ListScheduledRecords(b.ctx, req))(b.t)
		all = append(all, page.GetRecords()...)
		req.PageToken = page.GetNextPageToken()
		if req.PageToken == "" {
			return all
		}
	}
}

func scheduledValues(records []*arusv1.ScheduledRecord) string {
	var values []string
	for _, r := range records {
		values = append(values, string(r.GetRecord().GetValue()))
	}
	return strings.Join(values, " ")
}

// expectScheduled checks the values that wait in the topic "t".
func (b *broker) expectScheduled(want string) {
	b.t.Helper()
	equal(b.t, "the scheduled records", scheduledValues(b.scheduledRecords(&arusv1.ListScheduledRecordsRequest{Topic: "t"})), want)
}

func (b *broker) cancelScheduled(req *arusv1.CancelScheduledRecordsRequest) int64 {
	b.t.Helper()
	req.Topic = "t"
	return must(b.CancelScheduledRecords(b.ctx, req))(b.t).GetCancelled()
}

func headerNumber(t *testing.T, r *arusv1.Record, name string) int64 {
	t.Helper()
	for _, h := range r.GetHeaders() {
		if h.GetName() == name {
			return must(strconv.ParseInt(string(h.GetValue()), 10, 64))(t)
		}
	}
	t.Fatalf("the record %v has no header %s", r, name)
	return 0
}

// A skew sets a broker's clock ahead of the real one.
type skew struct{ ahead atomic.Int64 }

func (s *skew) set(ahead time.Duration) { s.ahead.Store(int64(ahead)) }
func (s *skew) now() time.Time          { return time.Now().Add(time.Duration(s.ahead.Load())) }

// startSkewed returns three brokers, and their clocks.
func startSkewed(t *testing.T) (brokers []*broker, clocks []*skew) {
	config := Config{Peers: testbroker.ReservePeers(t, 3)}
	for config.NodeID = 1; config.NodeID <= 3; config.NodeID++ {
		clock := new(skew)
		clocks = append(clocks, clock)
		brokers = append(brokers, must(startOnWithClock(t, simdisk.New(config.NodeID), clock.now, config))(t))
	}
	for _, b := range brokers {
		b.awaitReady()
	}
	return brokers, clocks
}

// later returns a lone broker on what a power cut leaves of b's disk, with its clock ahead of the real one.
func (b *broker) later(ahead time.Duration) *broker {
	b.t.Helper()
	disk := b.disk.CutPower()
	b.stop()
	return must(startOnWithClock(b.t, disk, func() time.Time { return time.Now().Add(ahead) }, Config{}))(b.t)
}

// scheduledHere counts the records in this broker's own store for partition 0 of a topic.
func (b *broker) scheduledHere(topic *arusv1.Topic) int {
	b.t.Helper()
	prefix := stored.Key("raft", stored.Log(topic.GetId(), 0), "producer", "~schedule", "due")
	return len(must(stored.Dump(b.server.Node().State(), prefix))(b.t))
}

// allFilesWith is filesWith that also searches Pebble's files. Those are compressed, so the text must not repeat itself.
func (b *broker) allFilesWith(text string) []string {
	b.t.Helper()
	found := b.filesWith(text)
	files, dir := b.disk.Pebble(), path.Join(b.server.Config.DataDir, "state")
	for _, name := range must(files.List(dir))(b.t) {
		file, err := files.Open(path.Join(dir, name))
		if err != nil { // It has been deleted meanwhile.
			continue
		}
		if bytes.Contains(must(io.ReadAll(file))(b.t), []byte(text)) {
			found = append(found, name)
		}
		must(0, file.Close())(b.t)
	}
	return found
}

func isTable(file string) bool { return strings.HasSuffix(file, ".sst") }

package kafka

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

const streamsJars = "bin/kafka/streams"

// A wordCount feeds the application in clients/streams, and checks each count that it commits.
type wordCount struct {
	t         *testing.T
	client    *kgo.Client
	sent      map[string]int
	counted   map[string]int
	sentences int
}

// send writes sentences of three words.
func (w *wordCount) send(count int) {
	var records []*kgo.Record
	for range count {
		w.sentences++
		words := []string{fmt.Sprint("a", w.sentences%7), fmt.Sprint("b", w.sentences%31), fmt.Sprint("c", w.sentences%101)}
		for _, word := range words {
			w.sent[word]++
		}
		records = append(records, &kgo.Record{Topic: "sentences", Key: fmt.Append(nil, w.sentences), Value: []byte(strings.Join(words, " "))})
	}
	check(w.t, w.client.ProduceSync(patient(w.t), records...).FirstErr())
}

// read takes the next counts. The application has no cache, so each must be one more than its word's last.
func (w *wordCount) read(records []*kgo.Record) {
	for _, r := range records {
		word := string(r.Key)
		w.counted[word]++
		equal(w.t, "the next count of "+word, string(r.Value), strconv.Itoa(w.counted[word]))
	}
}

// keepBusy sends sentences until a count is committed for one of the new ones, so the application is at work when it returns.
func (w *wordCount) keepBusy() {
	before := maps.Clone(w.sent)
	eventually(w.t, "the application counts new sentences", func() bool {
		w.send(20)
		w.read(w.client.PollFetches(nil).Records()) //nolint:staticcheck // With no context it does not wait.
		for word, count := range w.counted {
			if count > before[word] {
				return true
			}
		}
		return false
	})
	w.send(500)
}

// hang returns the index of an instance that has stopped in a transaction, with a count of the word stored and not committed.
func (w *wordCount) hang(c cluster, instances []*testbroker.Process, traps, word string) (hung int) {
	check(w.t, os.WriteFile(filepath.Join(traps, word), nil, 0o600))
	w.sent[word]++
	check(w.t, w.client.ProduceSync(patient(w.t), &kgo.Record{Topic: "sentences", Value: []byte(word)}).FirstErr())
	uncommitted := kafkaClient(w.t, c.addr(), kgo.ConsumeTopics("counts"))
	defer uncommitted.Close()
	for stored := false; !stored; {
		stored = slices.ContainsFunc(poll(w.t, uncommitted, 1), func(r *kgo.Record) bool { return string(r.Key) == word })
	}
	eventually(w.t, "an instance hangs", func() bool {
		hung = slices.IndexFunc(instances, func(p *testbroker.Process) bool { return strings.Contains(p.Stdout.String(), "hanging") })
		return hung >= 0
	})
	return hung
}

func TestStreamsCountsExactlyWhileItAndBrokersAreKilled(t *testing.T) {
	testtool.Make(t, streamsJars)
	c := startCluster(t, 3)
	c.createTopic(t, "sentences", 3)
	c.createTopic(t, "counts", 3)
	w := &wordCount{t: t, sent: map[string]int{}, counted: map[string]int{}}
	w.client = kafkaClient(t, c.addr(), kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MetadataMinAge(time.Second))
	servers, stateDirs := c[0].Addr+","+c[1].Addr+","+c[2].Addr, []string{t.TempDir(), t.TempDir()}
	traps := t.TempDir()
	launch := func(instance int) *testbroker.Process {
		return start(t, java(inRepository(streamsJars+"/*"), "clients/streams/WordCount.java", servers, stateDirs[instance], traps), "")
	}
	instances := []*testbroker.Process{launch(0), launch(1)}

	// Each broker dies once, so the coordinator does too.
	for round, broker := range c {
		w.keepBusy()
		hung := w.hang(c, instances, traps, fmt.Sprint("trap", round))
		instances[hung].Kill()
		instances[hung] = launch(hung)
		w.keepBusy()
		broker.Kill()
		w.keepBusy()
		broker.Start()
	}
	for !maps.Equal(w.counted, w.sent) {
		w.read(poll(t, w.client, 1))
	}
	for _, instance := range instances {
		if !instance.Running() {
			t.Fatalf("an instance has stopped by itself:\n%s", testbroker.Abridged(instance.Stderr.String()))
		}
	}
	// A sentence that was counted twice would show only later, so the application must first have nothing left to do.
	eventually(t, "the group has no lag", func() bool { return c.lag(t, "word-count") == 0 })
	committed := strings.Count(c.readToEnd(t, "counts", 3, kgo.ReadCommitted()), "\n")
	equal(t, "the counts that are committed", committed, 3*w.sentences+len(c))
	aborted := strings.Count(c.readToEnd(t, "counts", 3, kgo.ReadUncommitted()), "\n") - committed
	if aborted < len(c) {
		t.Fatalf("%d counts were aborted, though %d instances were killed in a transaction", aborted, len(c))
	}
	t.Logf("%d counts were committed, and %d aborted", committed, aborted)
}

// lag returns a group's lag, as Arus's own API reports it.
func (c cluster) lag(t *testing.T, group string) int64 {
	client, err := arus.NewClient(arus.Config{Servers: []string{c.addr()}})
	check(t, err)
	defer client.Close()
	description, err := client.Admin().DescribeGroup(patient(t), group)
	check(t, err)
	return description.GetSummary().GetLag()
}

package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// formatsDir has a folder of samples for each format version, and beside it a text that says what
// they hold. They stand for data that users have, so neither may change to suit a later build.
const formatsDir = "testdata/formats"

// sampleSizes is how many brokers each sample has.
var sampleSizes = map[string]int{"lone": 1, "cluster": 3}

// planSample plans brokers that keep a silent KIP-848 member for longer than any test runs.
func planSample(t testing.TB, brokers int) *cluster {
	return planCluster(t, brokers, "--kafka-session-timeout", "1h")
}

func sampleFolder(dir, sample string, n *node) string {
	return filepath.Join(dir, fmt.Sprint(sample, "-", n.id))
}

// An origin holds the random ids and the times from when a sample was made.
type origin struct {
	Began, Ended time.Time
	ClusterID    string
	TopicIDs     map[string]string
	Kafka        kafkaMembers
}

func identify(n *node) (clusterID string, topicIDs map[string]string) {
	topicIDs = map[string]string{}
	for _, topic := range demand(n.t, n.admin.ListTopics, new(arusv1.ListTopicsRequest)).GetTopics() {
		topicIDs[topic.GetName()] = topic.GetId()
	}
	return demand(n.t, n.api.Metadata, new(arusv1.MetadataRequest)).GetClusterId(), topicIDs
}

func TestTheCurrentFormatHasSamples(t *testing.T) {
	t.Parallel()
	version, err := os.ReadFile(filepath.Join(newBroker(t).Dir, "version"))
	check(t, err)
	dir := filepath.Join(formatsDir, strings.TrimSpace(string(version)))
	if *makeFormat {
		makeSamples(t, dir)
	}
	if _, err := os.Stat(dir); err != nil {
		t.Fatalf("%v; make it with: go test ./tests -run %s -make-format", err, t.Name())
	}
}

func TestEveryFormatOpensWhole(t *testing.T) {
	t.Parallel()
	versions, err := os.ReadDir(formatsDir)
	check(t, err)
	for _, version := range slices.DeleteFunc(versions, func(e os.DirEntry) bool { return !e.IsDir() }) {
		for sample, brokers := range sampleSizes {
			t.Run(version.Name()+"/"+sample, func(t *testing.T) {
				t.Parallel()
				openSample(planSample(t, brokers), filepath.Join(formatsDir, version.Name()), sample)
			})
		}
	}
}

func openSample(c *cluster, dir, sample string) {
	for _, n := range c.nodes {
		copySample(c.t, sampleFolder(dir, sample, n), n.Dir)
	}
	inspectsClean(c)
	c.bootAll()
	if filepath.Base(dir) != "1" {
		endTheOpenTransfer(c.anyLive())
	}
	want, o := readContents(c.t, dir+".txt", len(c.nodes)), readOrigin(c.t, filepath.Join(dir, sample+".json"))
	for _, n := range c.nodes {
		found := takeCensus(n)
		sameLines(c.t, fmt.Sprint("through broker ", n.id), found.lines, want)
		o.explains(found)
	}

	n := c.anyLive()
	producersGoOn(n)
	theStreamGroupGoesOn(n)
	theQueueGoesOn(n)
	if filepath.Base(dir) != "1" {
		aClosedProducerStaysClosed(n)
		anOldBindingReadsTheNewTopic(n)
		compactionGoesOn(n)
		transactionsGoOn(n)
		theCutsArePassedInTurn(n)
		remindersGoOn(n)
		kafkasRecordsGoOn(n)
		kafkasGroupsGoOn(n, o.Kafka)
	}
	want = takeCensus(n).lines
	stopUnharmed(c)
	c.bootAll()
	sameLines(c.t, "after more work and a restart", takeCensus(c.anyLive()).lines, want)
	stopUnharmed(c)
	inspectsClean(c)
}

// copySample copies a data folder, and makes its sealed segments read-only again, which git does not keep.
func copySample(t testing.TB, from, to string) {
	check(t, os.CopyFS(to, os.DirFS(from)))
	segments, err := filepath.Glob(filepath.Join(to, "*-*", "*.log"))
	check(t, err)
	for i := 1; i < len(segments); i++ {
		if filepath.Dir(segments[i-1]) == filepath.Dir(segments[i]) {
			check(t, os.Chmod(segments[i-1], 0o400))
		}
	}
}

// readContents returns the lines that a census must have, without their indentation and comments.
func readContents(t testing.TB, file string, brokers int) (lines []string) {
	text, err := os.ReadFile(file)
	check(t, err)
	for line := range strings.Lines(strings.ReplaceAll(string(text), "$BROKERS", strconv.Itoa(brokers))) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

func readOrigin(t testing.TB, file string) (o origin) {
	text, err := os.ReadFile(file)
	check(t, err)
	check(t, json.Unmarshal(text, &o))
	return o
}

func sameLines(t testing.TB, what string, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s, after\n\t%s\ngot\n\t%s\nwant\n\t%s", what, strings.Join(got[max(0, i-5):i], "\n\t"), got[i], want[i])
		}
	}
	equal(t, "lines "+what, len(got), len(want))
}

// explains checks the ids and the times, and that records can be found by their time.
func (o origin) explains(found *census) {
	n := found.via
	clusterID, topicIDs := identify(n)
	equal(n.t, "the cluster's id", clusterID, o.ClusterID)
	equal(n.t, "the topics' ids", fmt.Sprint(topicIDs), fmt.Sprint(o.TopicIDs))
	for _, stamp := range found.times {
		if stamp.Before(o.Began) || stamp.After(o.Ended) {
			n.t.Fatalf("a record is stamped %v, but all were stored from %v to %v", stamp, o.Began, o.Ended)
		}
	}
	from := func(at time.Time) *arusv1.FetchResponse {
		start := &arusv1.Position{At: &arusv1.Position_Time{Time: timestamppb.New(at)}}
		return n.fetchToEnd(&arusv1.FetchRequest{Topic: "readings", Start: start})
	}
	equal(n.t, "readings since the story began", len(valuesOf(from(o.Began).GetBatches())), 6)
	equal(n.t, "readings since it ended", len(valuesOf(from(o.Ended).GetBatches())), 0)
}

// inspectsClean wants whole indexes too, since a broker would rebuild those that it misread and say little.
func inspectsClean(c *cluster) {
	c.t.Helper()
	for _, n := range c.nodes {
		report := offline(c.t, "inspect", n.Dir, "--output", "json").Succeeds()
		contains(c.t, report, `"topic":"@groups"`, `"topic":"orders"`)
		for line := range strings.Lines(report) {
			contains(c.t, line, `"state":"ok"`, `"torn_bytes":0`, `"gaps":[]`)
			equal(c.t, "a bad index in "+line, strings.Contains(line, `"index_intact":false`), false)
		}
	}
}

// stopUnharmed fails if a broker has logged an error. One that took its replica for damaged
// would serve the same records from its peers.
func stopUnharmed(c *cluster) {
	c.t.Helper()
	for _, n := range c.nodes {
		equal(c.t, fmt.Sprint("errors in the log of broker ", n.id), strings.Count(n.Stderr.String(), "level=ERROR"), 0)
	}
	c.stop()
}

func producersGoOn(n *node) {
	send := func(topic string, partition int32, producer, sequence uint64) string {
		s := n.store(topic, partition, numberedAs(producer, sequence, batchOf("new")))
		return fmt.Sprintf("%d at %d, duplicate=%t", s.GetCount(), s.GetBaseOffset(), s.GetDuplicate())
	}
	equal(n.t, "a repeat", send("orders", 1, ordersProducer, 1), "4 at 4, duplicate=true")
	equal(n.t, "the next batch", send("orders", 1, ordersProducer, 2), "1 at 8, duplicate=false")
	equal(n.t, "a repeat of a trimmed batch", send("readings", 0, readingsProducer, 1), "1 at 1, duplicate=true")
	equal(n.t, "the next batch", send("readings", 0, readingsProducer, 8), "1 at 8, duplicate=false")
}

func aClosedProducerStaysClosed(n *node) {
	late := &arusv1.PublishRequest{Topic: "visits", Partition: new(int32(0)), Batch: numberedAs(closedProducer, 0, batchOf("first", "second"))}
	_, err := ask(n.t, n.api.Publish, late)
	contains(n.t, fmt.Sprint(err), "has closed")
}

func anOldBindingReadsTheNewTopic(n *node) {
	n.makeTopic("deleted", nil)
	n.store("deleted", 0, &arusv1.Batch{Records: []*arusv1.Record{jobOf("a", "other", "us.east"), jobOf("b", "chosen", "eu.west")}})
	equal(n.t, "what the group reads", n.run("consume", "--group", "waiting"), "chosen\n")
}

func theStreamGroupGoesOn(n *node) {
	sameLines(n.t, "delivered to billing", n.offered("billing", 7), []string{
		`orders/0@5 failures=0: value="rice" via:"web" gift:"" via:"app"`,
		`orders/0@6 failures=0: key="" time=-1`,
		`orders/0@7 failures=0: value="salt"*100`,
		`orders/1@3 failures=0: value="redriven"`,
		`orders/1@6 failures=0: value="flaky"`,
		`orders/1@7 failures=0: value="unread"`,
		`orders/1@8 failures=0: value="new"`,
	})
	n.handle("billing", spot{"orders", 1, 6}, failing("its last attempt"))
	n.awaitDeadLetters("billing", 3)
	equal(n.t, "the new dead letter", n.lastLetter("billing"), `dead letter 4 from orders/1@6 attempts=2 error="its last attempt": value="flaky"`)

	demand(n.t, n.admin.RedriveDeadLetters, &arusv1.RedriveDeadLettersRequest{Group: "billing", Offsets: []int64{3}})
	equal(n.t, "what billing has left", sortedWords(n.run("consume", "--group", "billing")),
		"new odd redriven rice "+strings.Repeat("salt", 100)+" unread")
	n.awaitStart("_retry.billing", 2)
}

func theQueueGoesOn(n *node) {
	sameLines(n.t, "delivered to printers", n.offered("printers", 2), []string{
		`jobs/0@2 failures=2: key="c" value="jammed" route=print.a3`,
		`jobs/0@7 failures=0: key="g" value="untouched" route=scan.a4 boss:"me"`,
	})
	blocker := demand(n.t, n.admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: "printers"}).GetPartitions()[0].GetBlocker()
	equal(n.t, "the last error", blocker.GetLastError(), "paper jam again")
	n.handle("printers", spot{"jobs", 0, 2}, failing("torn"))
	n.awaitDeadLetters("printers", 2)
	equal(n.t, "the new dead letter", n.lastLetter("printers"),
		`dead letter 1 from jobs/0@2 attempts=3 error="torn": key="c" value="jammed" route=print.a3`)

	n.store("jobs", 0, &arusv1.Batch{Records: []*arusv1.Record{jobOf("i", "unbound", "scan"), jobOf("i", "new", "print")}})
	for _, offset := range []int64{3, 7, 10} {
		n.handle("printers", spot{"jobs", 0, offset}, acking)
	}
	n.awaitStart("jobs", 11)
}

// offered returns the first records that a group delivers, sorted, and settles none.
func (n *node) offered(group string, count int) (records []string) {
	m := n.joinAsClerk(group)
	for len(records) < count {
		d := next(m, (*arusv1.Event).GetDelivery)
		for _, b := range d.GetBatches() {
			for i, r := range b.GetRecords() {
				offset := b.GetBaseOffset() + int64(i)
				if d.SourceOffset != nil {
					offset = d.GetSourceOffset()
				}
				records = append(records, fmt.Sprintf("%s/%d@%d failures=%d: %s", d.GetTopic(), d.GetPartition(), offset, d.GetFailures(), spellRecord(r)))
			}
		}
	}
	m.depart()
	slices.Sort(records)
	return records
}

func (n *node) lastLetter(group string) string {
	letters := demand(n.t, n.admin.ListDeadLetters, &arusv1.ListDeadLettersRequest{Group: group}).GetDeadLetters()
	return spellLetter(letters[len(letters)-1])
}

func sortedWords(text string) string {
	return strings.Join(slices.Sorted(strings.FieldsSeq(text)), " ")
}

package tests

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

var makeFormat = flag.Bool("make-format", false, "make the data folders of this build's format version in "+formatsDir)

// makeSamples has this build store the story, alone and as a cluster, and keeps the folders.
func makeSamples(t *testing.T, dir string) {
	if _, err := os.Stat(dir); err == nil {
		t.Fatalf("%s exists, and stands for data that users have; only a new format version gets a new folder", dir)
	}
	staged := t.TempDir()
	for name, brokers := range sampleSizes {
		c := planSample(t, brokers)
		text, err := json.MarshalIndent(tellStory(c), "", "  ")
		check(t, err)
		check(t, os.WriteFile(filepath.Join(staged, name+".json"), append(text, '\n'), 0o600))
		for _, n := range c.nodes {
			check(t, os.CopyFS(sampleFolder(staged, name, n), os.DirFS(n.Dir)))
		}
	}
	check(t, os.CopyFS(dir, os.DirFS(staged)))
}

// tellStory stores some of everything. Nothing that the test relies on depends on the clock: no
// topic expires within a century, and no record that it consumes has a backoff.
//
// The restart moves the first half into Pebble's tables. The kill loses what Pebble has not
// synced, so the last steps are only in the Raft logs of the key-value stores.
func tellStory(c *cluster) origin {
	o := origin{Began: time.Now().UTC().Truncate(time.Millisecond)}
	c.bootAll()
	storeOrders(c.anyLive())
	storeReadings(c.anyLive())
	storeDeadLetters(c.anyLive())
	storePrices(c.anyLive())
	storeTransfers(c.anyLive())
	storeTickets(c.anyLive())
	storeReminders(c.anyLive())
	storeClicks(c.anyLive())
	o.Kafka.ClassicID, o.Kafka.ClassicGeneration = storeShoppers(c.anyLive())
	c.stop()

	c.bootAll()
	n := c.anyLive()
	storeJobs(n)
	storeVisits(n)
	o.Kafka.ConsumerEpoch = storeBrowsers(n)
	trimClicks(n)
	leaveATransferOpen(n)
	storeTheLastReminder(n)
	storeLastSteps(n)
	o.ClusterID, o.TopicIDs = identify(n)
	for _, n := range c.nodes {
		n.Kill()
	}
	o.Ended = time.Now().UTC()
	return o
}

const (
	ordersProducer   = 0xfeedface_00000001
	readingsProducer = 77
	closedProducer   = 78
)

// storeOrders stores every shape of record, in every shape of batch.
func storeOrders(n *node) {
	n.makeTopic("orders", &arusv1.TopicConfig{
		Partitioner:    arusv1.Partitioner_PARTITIONER_JAVA_HASHCODE.Enum(),
		Retention:      &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}},
		MaxRecordBytes: new(int32(2048)),
	})
	demand(n.t, n.admin.UpdateTopic, &arusv1.UpdateTopicRequest{Name: "orders", Config: &arusv1.TopicConfig{Partitions: new(int32(2))}})
	n.store("orders", 0, &arusv1.Batch{Records: []*arusv1.Record{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("only a key")},
		{Key: []byte{0, 0xff}, Value: []byte("line\r\nline\n"), ProducerTimeMs: new(int64(0))},
	}})
	n.store("orders", 0, packed(n.t, arusv1.Compression_COMPRESSION_ZSTD,
		&arusv1.Record{Value: []byte("teh ☕"), Route: "orders.id.paid", ProducerTimeMs: new(int64(1_700_000_000_123))}, //nolint:misspell // Indonesian for tea.
		&arusv1.Record{Value: []byte("rice"), Headers: headersOf("via", "web", "gift", "", "via", "app")},
	))
	n.store("orders", 0, packed(n.t, arusv1.Compression_COMPRESSION_LZ4,
		&arusv1.Record{Key: []byte{}, ProducerTimeMs: new(int64(-1))},
		&arusv1.Record{Value: []byte(strings.Repeat("salt", 100))},
	))

	first := batchOf("good", "stale", "purged", "redriven")
	first.Records[1] = &arusv1.Record{
		Key: []byte("k"), Value: []byte("stale"), Route: "orders.eu", ProducerTimeMs: new(int64(42)), Headers: headersOf("arus-error", "its own"),
	}
	n.store("orders", 1, numberedAs(ordersProducer, 0, first))
	n.store("orders", 1, numberedAs(ordersProducer, 1, batchOf("odd", "good too", "flaky", "unread")))
}

// storeReadings leaves several segments, after others that retention has dropped.
func storeReadings(n *node) {
	const century = 100 * 365 * 24 * time.Hour
	n.makeTopic("readings", &arusv1.TopicConfig{
		Replicas:     new(int32(1)),
		Retention:    &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(century)}},
		SegmentBytes: new(int64(4096)),
	})
	limit := func(size int64) {
		demand(n.t, n.admin.UpdateTopic, &arusv1.UpdateTopicRequest{Name: "readings", Config: &arusv1.TopicConfig{RetentionBytes: &size}})
	}
	for i := range uint64(8) {
		batch := batchOf(strings.Repeat(fmt.Sprint(i), 1500))
		batch.Records[0].Key = []byte{0xff, byte(i % 2)}
		n.store("readings", 0, numberedAs(readingsProducer, i, batch))
	}
	limit(9000)
	n.awaitStart("readings", 2)
	limit(1 << 30) // So that no later build, counting otherwise, has a reason to drop more.
}

// storeDeadLetters has a stream group commit, and give up on four records.
func storeDeadLetters(n *node) {
	demand(n.t, n.admin.CreateGroup, &arusv1.CreateGroupRequest{
		Name:     "billing",
		Config:   &arusv1.GroupConfig{MaxAttempts: new(int32(2)), Backoff: durationpb.New(0)},
		Bindings: []*arusv1.Binding{{Topic: "orders"}},
	})
	n.handle("billing", spot{"orders", 0, 4}, committing) // In the middle of a compressed batch.
	n.handle("billing", spot{"orders", 1, 1}, failing("first try"))
	n.handle("billing", spot{"orders", 1, 1}, failing("second try"))
	for offset := int64(2); offset <= 4; offset++ {
		n.handle("billing", spot{"orders", 1, offset}, rejecting(fmt.Sprint("no use for ", offset)))
	}
	n.handle("billing", spot{"orders", 1, 5}, committing)
}

// storeJobs has a queue settle an until-acked topic out of order.
func storeJobs(n *node) {
	n.makeTopic("jobs", &arusv1.TopicConfig{
		Retention: &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}}, RetentionBytes: new(int64(1 << 20)),
	})
	demand(n.t, n.admin.CreateGroup, &arusv1.CreateGroupRequest{
		Name: "printers", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Config: &arusv1.GroupConfig{Backoff: durationpb.New(0)},
		Bindings: []*arusv1.Binding{
			{Topic: "jobs", Filter: &arusv1.Filter{Route: new("print.#")}},
			{Topic: "jobs", Filter: &arusv1.Filter{AnyHeader: true, Headers: []*arusv1.HeaderMatch{
				{Name: "boss"}, {Name: "urgent", ValueForm: &arusv1.HeaderMatch_Value{Value: "yes"}},
			}}},
		},
	})
	n.store("jobs", 0, &arusv1.Batch{Records: []*arusv1.Record{
		jobOf("a", "dropped", "print.a4"),
		jobOf("b", "dropped too", "print.a4"),
		jobOf("c", "jammed", "print.a3"),
		jobOf("c", "behind the jam", "print.a4"),
		jobOf("d", "unbound", "scan.a4", "urgent", "no"),
		jobOf("e", "acked", "scan.a4", "urgent", "yes"),
		jobOf("f", "hopeless", "print"),
		jobOf("g", "untouched", "scan.a4", "boss", "me"),
		jobOf("h", "acked first", "print.a4"),
	}})
	for _, offset := range []int64{8, 1, 0} {
		n.handle("printers", spot{"jobs", 0, offset}, acking)
	}
	for range 3 {
		n.handle("printers", spot{"jobs", 0, 6}, failing("no ink"))
	}
	n.awaitDeadLetters("printers", 1)
	n.handle("printers", spot{"jobs", 0, 2}, failing("paper jam"))
	n.awaitStart("jobs", 2)
}

// storeVisits has a producer close, and a group that its member created lose that member.
func storeVisits(n *node) {
	n.makeTopic("visits", &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}}})
	n.store("visits", 0, numberedAs(closedProducer, 0, batchOf("first", "second")))
	demand(n.t, n.api.CloseProducers, &arusv1.CloseProducersRequest{
		Producers: []*arusv1.ClosedProducer{{Topic: "visits", ProducerId: closedProducer}},
	})

	lost := n.stub()
	join := &arusv1.Join{Group: "visitors", Topics: []string{"visits"}, SessionTimeout: durationpb.New(100 * time.Millisecond)}
	next(lost.open(&arusv1.Open{Role: &arusv1.Open_Join{Join: join}}), (*arusv1.Event).GetDelivery)
	check(n.t, lost.conn.Close())
	n.cluster.await("the member is lost", func() error {
		group := demand(n.t, n.admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: "visitors"})
		return unless(group.GetPartitions()[0].GetLosses() == 1 && len(group.GetMembers()) == 0, "the group is %v", group)
	})
}

// storeLastSteps changes the catalog and each group, and leaves a member connected.
func storeLastSteps(n *node) {
	n.makeTopic("deleted", nil)
	demand(n.t, n.admin.CreateGroup, &arusv1.CreateGroupRequest{
		Name: "waiting", Bindings: []*arusv1.Binding{{Topic: "deleted", Filter: &arusv1.Filter{Route: new("eu.*")}}},
	})
	demand(n.t, n.admin.DeleteTopic, &arusv1.DeleteTopicRequest{Name: "deleted"})
	demand(n.t, n.admin.PurgeDeadLetters, &arusv1.PurgeDeadLettersRequest{Group: "billing", Offsets: []int64{1}})
	demand(n.t, n.admin.RedriveDeadLetters, &arusv1.RedriveDeadLettersRequest{Group: "billing", Offsets: []int64{2}})
	demand(n.t, n.admin.CreateGroup, &arusv1.CreateGroupRequest{
		Name: "audit", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE,
		Config: &arusv1.GroupConfig{MaxAttempts: new(int32(0)), Backoff: durationpb.New(time.Hour), KeyOrder: new(false), Retains: new(false)},
		Bindings: []*arusv1.Binding{{
			Topic:  "readings",
			Filter: &arusv1.Filter{KeyForm: &arusv1.Filter_KeyBase64{KeyBase64: []byte{0xff, 1}}},
			Start:  &arusv1.Position{At: &arusv1.Position_Offset{Offset: 5}},
		}},
	})
	n.handle("audit", spot{"readings", 0, 5}, failing("in an hour"))
	n.handle("printers", spot{"jobs", 0, 5}, acking)
	n.handle("printers", spot{"jobs", 0, 2}, failing("paper jam again"))
	n.handle("billing", spot{"orders", 1, 6}, failing("timed out"))
	next(n.joinAsClerk("billing"), (*arusv1.Event).GetDelivery)
}

func (n *node) makeTopic(name string, config *arusv1.TopicConfig) {
	n.t.Helper()
	demand(n.t, n.admin.CreateTopic, &arusv1.CreateTopicRequest{Name: name, Config: config})
}

func headersOf(namesAndValues ...string) (headers []*arusv1.Header) {
	for i := 0; i < len(namesAndValues); i += 2 {
		headers = append(headers, &arusv1.Header{Name: namesAndValues[i], Value: []byte(namesAndValues[i+1])})
	}
	return headers
}

func jobOf(key, value, route string, headers ...string) *arusv1.Record {
	return &arusv1.Record{Key: []byte(key), Value: []byte(value), Route: route, Headers: headersOf(headers...)}
}

func numberedAs(producer, sequence uint64, batch *arusv1.Batch) *arusv1.Batch {
	batch.ProducerId, batch.Sequence = producer, sequence
	return batch
}

func packed(t testing.TB, compression arusv1.Compression, records ...*arusv1.Record) *arusv1.Batch {
	plain, err := proto.Marshal(&arusv1.Batch{Records: records})
	check(t, err)
	if compression == arusv1.Compression_COMPRESSION_ZSTD {
		return &arusv1.Batch{Compression: compression, CompressedRecords: zstd.EncodeTo(nil, plain)}
	}
	var frame bytes.Buffer
	w := lz4.NewWriter(&frame)
	_, err = w.Write(plain)
	check(t, err)
	check(t, w.Close())
	return &arusv1.Batch{Compression: compression, CompressedRecords: frame.Bytes()}
}

package kafka_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/server"
	"github.com/arusmq/arus/server/internal/budget"
)

// startWithLeastMemory returns a broker whose topic "t" takes the largest records.
func startWithLeastMemory(t *testing.T) watchedBroker {
	t.Helper()
	b := startWatched(t, server.Config{MaxMemoryBytes: budget.Least})
	must(b.admin.UpdateTopic(patient(t), "t", &arusv1.TopicConfig{MaxRecordBytes: new(int32(batch.MaxRecordBytes))}))(t)
	return b
}

// rawFrame returns the start of a request that claims to have size bytes, or all of one if size is 0. It has no client id.
func rawFrame(size int32, key kmsg.Key, version int16, body ...byte) []byte {
	be := binary.BigEndian
	header := be.AppendUint32(be.AppendUint16(be.AppendUint16(nil, uint16(key)), uint16(version)), 1)
	frame := slices.Concat(header, []byte{0xff, 0xff}, body)
	if size == 0 {
		size = int32(len(frame))
	}
	return append(be.AppendUint32(nil, uint32(size)), frame...)
}

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	b := startWithLeastMemory(t)
	bystander := b.dial()
	taggedVersions := &kmsg.ApiVersionsRequest{Version: 3}
	for key := range uint32(1000) {
		taggedVersions.UnknownTags.Set(key+10, nil)
	}
	produceStart := []byte{0xff, 0xff, 0, 1, 0, 0, 0, 0} // no transaction, acks=1 and a timeout
	// No frame here is followed by the bytes that it announces, so the broker cannot have waited for them.
	for _, c := range []struct {
		name   string
		frame  []byte
		logged string
	}{
		{"a negative size", rawFrame(-1, kmsg.Metadata, 1), "a request has -1 bytes"},
		{"a size under that of a header", rawFrame(3, kmsg.Metadata, 1), "a request has 3 bytes"},
		{"a huge size", rawFrame(1<<30, kmsg.Produce, 3), "a request has 1073741824 bytes"},
		{"a size over that of its kind", rawFrame(1<<20, kmsg.ApiVersions, 0), "ApiVersions request has at most"},
		{"a size that this broker cannot decode", rawFrame(4<<20, kmsg.Metadata, 1), "raise --max-memory"},
		{"an unknown key", rawFrame(0, 9999, 0), "(key 9999) is not supported"},
		{"a request between Kafka's brokers", rawFrame(0, kmsg.LeaderAndISR, 0), "(key 4) is not supported"},
		{"too new a version", rawFrame(0, kmsg.Fetch, 99), "here, not 99"},
		{"a negative version", rawFrame(0, kmsg.ApiVersions, -1), "here, not -1"},
		{"a body that is cut short", rawFrame(0, kmsg.Fetch, 4, 0, 0), "cannot be decoded"},
		{"a list that is longer than its request", rawFrame(0, kmsg.Metadata, 1, 0x7f, 0xff, 0xff, 0xff), "cannot be decoded"},
		{"endless tagged fields", rawFrame(0, kmsg.Metadata, 9, 0xff, 0xff, 0xff, 0x0f), "does not fit"},
		{"many tagged fields with no grant needed", frameOf(taggedVersions, 1), "1000 tagged fields"},
		{"too many names", frameOf(&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, 100_000)}, 1), "lists 100000 things"},
		{"too many topics to produce to", frameOf(&kmsg.ProduceRequest{Version: 3, Topics: make([]kmsg.ProduceRequestTopic, 70_000)}, 1), "too many topics"},
		{"too long a topic name", frameOf(produceRequest(strings.Repeat("x", 2000), 0, nil), 1), "has 2000 bytes"},
		{"a batch that is longer than its request", rawFrame(0, kmsg.Produce, 3, slices.Concat(
			produceStart, []byte{0, 0, 0, 1, 0, 1, 't', 0, 0, 0, 1, 0, 0, 0, 0, 0, 0x10, 0, 0})...), "1048576 bytes does not fit"},
	} {
		w := b.dial()
		_, _ = w.Write(c.frame) // The broker may close the connection first.
		w.expectHangUp(c.name)
		expectText(t, c.name, b.log.take(), c.logged)
		bystander.expectServed(c.name)
	}
}

// changedBatch returns a batch with a change, and with the right length and checksum for it.
func changedBatch(t testing.TB, original []byte, change func(*kmsg.RecordBatch)) []byte {
	var b kmsg.RecordBatch
	must(0, b.ReadFrom(original))(t)
	change(&b)
	return sealBatch(b)
}

func TestABadBatchFailsAlone(t *testing.T) {
	t.Parallel()
	w, good := dial(t, startWithTopic(t, 1)), batchOf(unnumbered, "good")
	damaged := slices.Clone(good)
	damaged[len(damaged)-2] ^= 1
	type badBatch struct {
		batch []byte
		want  *kerr.Error
	}
	cases := map[string]badBatch{
		"a bad CRC":        {damaged, kerr.CorruptMessage},
		"message format 0": {(&kmsg.MessageV0{MessageSize: 15, Value: []byte("x")}).AppendTo(nil), kerr.UnsupportedForMessageFormat},
		"message format 1": {(&kmsg.MessageV1{Magic: 1, MessageSize: 23, Value: []byte("x")}).AppendTo(nil), kerr.UnsupportedForMessageFormat},
		"a lying count":    {changedBatch(t, good, func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 60_000, 59_999 }), kerr.InvalidRecord},
	}
	large := batchOf(unnumbered, strings.Repeat("x", 2<<20))
	for name, codec := range codecs {
		if compressor := must(kgo.DefaultCompressor(codec))(t); compressor != nil {
			cases["a bomb in "+name] = badBatch{changedBatch(t, large, func(b *kmsg.RecordBatch) {
				packed, kind := compressor.Compress(new(bytes.Buffer), b.Records)
				b.Records, b.Attributes = packed, int16(kind)
			}), kerr.MessageTooLarge}
		}
	}
	for name, c := range cases {
		req := produceRequest("t", 0, c.batch)
		req.Topics = append(req.Topics, produceRequest("t", 0, good).Topics...)
		res := call[*kmsg.ProduceResponse](w, req)
		expectCode(t, name, res.Topics[0].Partitions[0].ErrorCode, c.want)
		expectCode(t, "the batch after "+name, res.Topics[1].Partitions[0].ErrorCode, nil)
	}
	equal(t, "the log", valuesIn(t, w.fetchFrom(0)), slices.Repeat([]string{"good"}, len(cases)))
}

func TestTheConnectionLimitCountsBothProtocols(t *testing.T) {
	t.Parallel()
	b := startLogged(t, server.Config{MaxConnections: 2})
	first, overHTTP := b.dial(), b.dial()
	call[*kmsg.ApiVersionsResponse](first, &kmsg.ApiVersionsRequest{})
	expectText(t, "the second", askWhoAmI(t, overHTTP), "clusterId")
	b.dial().expectRefused("a third of Kafka's", &kmsg.ApiVersionsRequest{})
	b.awaitLogged("--max-connections")
	expectText(t, "a third over HTTP", askWhoAmI(t, b.dial()), "--max-connections")
	call[*kmsg.ApiVersionsResponse](first, &kmsg.ApiVersionsRequest{})

	must(0, first.Close())(t)
	eventually(t, "there was room", func() bool {
		w := b.dial()
		defer w.Close()
		w.offer(&kmsg.ApiVersionsRequest{})
		_, err := w.receive(&kmsg.ApiVersionsRequest{})
		return err == nil
	})
}

func TestAFullBrokerRefusesALargeBatchAndTakesSmallOnes(t *testing.T) {
	t.Parallel()
	b := startWithLeastMemory(t)
	w, large := b.dial(), batchOf(unnumbered, strings.Repeat("x", 2<<20))
	// Clients that announce large batches and send nothing take at most half of the memory.
	frame := frameOf(produceRequest("t", 0, batchOf(unnumbered, strings.Repeat("x", 12<<20))), 1)
	var stalled []*wire
	for range 20 {
		stalled = append(stalled, b.dial())
		must(stalled[len(stalled)-1].Write(frame[:100]))(t)
	}
	expectCode(t, "beside silent clients", w.produce("t", 0, large).ErrorCode, nil)

	// Clients that send nearly all of theirs fill it.
	eventually(t, "a batch was refused", func() bool {
		if len(stalled) == 0 {
			t.Fatal("the broker took 20 unfinished batches")
		}
		must(stalled[0].Write(frame[100 : len(frame)-10]))(t)
		stalled = stalled[1:]
		return w.produce("t", 0, large).ErrorCode == kerr.NotLeaderForPartition.Code
	})
	b.dial().expectServed("a small batch")
	if b.metric(`arus_produce_failures_total{error_type="OVERLOADED"`) == 0 {
		t.Error("the refusal was not counted")
	}
	w.expectServed("on the connection that was refused")
}

func TestClientsThatDoNotReadMakeWayForOneThatDoes(t *testing.T) {
	t.Parallel()
	b := startWithLeastMemory(t)
	w, largest := b.dial(), strings.Repeat("x", batch.MaxRecordBytes)
	expectCode(t, "the largest record", w.produce("t", 0, batchOf(unnumbered, largest)).ErrorCode, nil)
	for range 2 { // Each takes half of the memory for replies.
		deaf := b.dial()
		must(0, deaf.Conn.(*net.TCPConn).SetReadBuffer(4<<10))(t)
		deaf.send(fetchRequest("t", 0))
		must(deaf.Read(make([]byte, 1)))(t)
	}
	equal(t, "it came whole", slices.Equal(valuesIn(t, w.fetchFrom(0)), []string{largest}), true)
	b.awaitLogged("a Kafka client is not reading")
}

func TestLongPollsKeepOnlySoMuchMemory(t *testing.T) {
	t.Parallel()
	b := startWithLeastMemory(t)
	w := b.dial()
	w.produce("t", 0, batchOf(unnumbered, strings.Repeat("x", 900<<10)))
	// Each of these could wait for a minute with what it has read, and together they would have all of the memory.
	req := fetchRequest("t", 0)
	req.MinBytes, req.MaxWaitMillis, req.Topics[0].Partitions[0].PartitionMaxBytes = 1<<20, 60_000, 2<<20
	for range 40 {
		poller := b.dial()
		poller.send(req)
		go func() { _, _ = io.Copy(io.Discard, poller.Conn) }() // It ends when the test closes the connection.
	}
	began := time.Now()
	eventually(t, "the later polls had been answered", func() bool { return b.metric("arus_deliver_records_total") >= 20 })
	w.expectServed("beside them")
	if time.Since(began) > 55*time.Second {
		t.Fatal("it had to wait for the polls to run out")
	}
}

func TestAFetchReadsAPartitionOnce(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 1))
	w.produce("t", 0, batchOf(unnumbered, "a"))
	req := fetchRequest("t", 0)
	req.Topics = append(req.Topics, req.Topics[0])
	res := call[*kmsg.FetchResponse](w, req)
	equal(t, "the first time", valuesIn(t, res.Topics[0].Partitions[0]), []string{"a"})
	expectCode(t, "the second", res.Topics[1].Partitions[0].ErrorCode, kerr.InvalidRequest)
}

func TestAConnectionRemembersOnlySoManyFailedBatches(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 1))
	fromProducers := func(count int64, topic string) kmsg.Request {
		req := &kmsg.ProduceRequest{Version: 9, Acks: -1}
		for id := range count {
			req.Topics = append(req.Topics, produceRequest(topic, 0, batchOf(numbering{id: id}, "x")).Topics...)
		}
		return req
	}
	for _, topic := range call[*kmsg.ProduceResponse](w, fromProducers(1100, "t")).Topics {
		expectCode(t, "a batch", topic.Partitions[0].ErrorCode, nil)
	}
	call[*kmsg.ProduceResponse](w, fromProducers(1000, "absent"))
	w.expectServed("under the limit")
	res := call[*kmsg.ProduceResponse](w, fromProducers(1100, "absent"))
	expectCode(t, "the last batch", res.Topics[1099].Partitions[0].ErrorCode, kerr.UnknownTopicOrPartition)
	w.expectHangUp("over the limit")
}

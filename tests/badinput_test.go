package tests

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestABadBatchFailsAlone(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	s := b.stub()
	producer := s.producer()

	cutShort := new(arusv1.Batch)
	cutShort.ProtoReflect().SetUnknown([]byte{13<<3 | 2, 100, 1}) // A record of 100 bytes, of which one is there.
	zstdBomb, lz4Bomb := bombs(t)
	compressed := func(how arusv1.Compression, data []byte) *arusv1.Batch {
		return &arusv1.Batch{Compression: how, CompressedRecords: data}
	}
	cases := []struct {
		name   string
		batch  *arusv1.Batch
		reason arusv1.Reason
	}{
		{"cut short", cutShort, arusv1.Reason_REASON_BATCH_MALFORMED},
		{"not zstd", compressed(arusv1.Compression_COMPRESSION_ZSTD, []byte("junk")), arusv1.Reason_REASON_BATCH_MALFORMED},
		{"a large record", batchOf(strings.Repeat("x", 1<<20+1)), arusv1.Reason_REASON_RECORD_TOO_LARGE},
		{"too many bytes", batchOf(slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 4)...), arusv1.Reason_REASON_BATCH_TOO_LARGE},
		{"too many records", batchOf(make([]string, 1<<16+1)...), arusv1.Reason_REASON_BATCH_TOO_LARGE},
		{"a zstd bomb", compressed(arusv1.Compression_COMPRESSION_ZSTD, zstdBomb), arusv1.Reason_REASON_BATCH_TOO_LARGE},
		{"an lz4 bomb", compressed(arusv1.Compression_COMPRESSION_LZ4, lz4Bomb), arusv1.Reason_REASON_BATCH_TOO_LARGE},
	}
	var want strings.Builder
	for i, c := range cases {
		equal(t, c.name, producer.send(&arusv1.Send{Topic: "t", Batch: c.batch}).GetNotStored().GetReason(), c.reason)
		_, err := call[arusv1.PublishResponse](s, "BrokerService/Publish", &arusv1.PublishRequest{Topic: "t", Batch: c.batch})
		refused(t, err, codes.InvalidArgument, c.reason)

		equal(t, "offset after "+c.name, producer.send(&arusv1.Send{Topic: "t", Batch: batchOf(c.name)}).GetStored().GetBaseOffset(), int64(i))
		want.WriteString(c.name + "\n")
	}

	_, err := call[arusv1.PublishResponse](s, "BrokerService/Publish", &arusv1.PublishRequest{Topic: "t", Batch: batchOf(strings.Repeat("x", 25<<20))})
	equal(t, "code for a request over the limit", status.Code(err), codes.ResourceExhausted)
	equal(t, "stored", b.run("consume", "t"), want.String())
}

// bombs returns small frames that decompress to 64 MiB.
func bombs(t *testing.T) (zstdFrame, lz4Frame []byte) {
	var z, l bytes.Buffer
	zstdWriter, err := zstd.NewWriter(&z, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
	check(t, err)
	for _, w := range []io.WriteCloser{zstdWriter, lz4.NewWriter(&l)} {
		_, err := w.Write(make([]byte, 64<<20))
		check(t, errors.Join(err, w.Close()))
	}
	return z.Bytes(), l.Bytes()
}

func TestBadNamesAndUnknownTopics(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	s := b.stub()
	b.run("topic", "create", "orders")
	for _, name := range []string{"a b", "../up", "..", "pésanan", "\x1b[2J", strings.Repeat("n", 250), "_dlq.mine"} {
		_, err := call[arusv1.CreateTopicResponse](s, "AdminService/CreateTopic", &arusv1.CreateTopicRequest{Name: name})
		refused(t, err, codes.InvalidArgument, arusv1.Reason_REASON_INVALID_NAME)
		b.start(nil, "topic", "create", name).Fails()
	}
	b.start(nil, "topic", "create", "a b").Fails(`"a b" is not a valid topic name`)
	b.start(nil, "topic", "create", "\xff").Fails("UTF-8")
	b.start(nil, "topic", "create", "Orders").Fails("orders")
	b.start(nil, "group", "create", "a/b").Fails(`"a/b" is not a valid group name`)

	b.start(strings.NewReader("a\n"), "produce", "odrers").Fails("odrers")
	b.start(nil, "consume", "odrers", "--follow").Fails("odrers")
	_, err := call[arusv1.PublishResponse](s, "BrokerService/Publish", &arusv1.PublishRequest{Topic: "odrers", Batch: batchOf("a")})
	refused(t, err, codes.NotFound, arusv1.Reason_REASON_TOPIC_NOT_FOUND, "odrers")
	refused(t, s.join("g", "odrers").end(), codes.NotFound, arusv1.Reason_REASON_TOPIC_NOT_FOUND, "odrers")
	equal(t, "topics", strings.Count(b.run("topic", "list", "--all", "--output", "json"), "\n"), 1)
}

func TestAStaleEpochMovesNothing(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.produce("a\nb\nc\n", "t")
	s := b.stub()
	member := s.join("g", "t")
	_, old := member.receive(3)

	b.run("group", "seek", "g", "--to", "1", "--yes")
	values, current := member.receive(2)
	equal(t, "values after the seek", strings.Join(values, " "), "b c")
	refusal := member.commit(old, 3)
	equal(t, "reason", refusal.GetReason(), arusv1.Reason_REASON_STALE_EPOCH)
	contains(t, refusal.GetMessage(), "epoch")
	equal(t, "committed", s.describeGroup("g").GetPartitions()[0].GetCommittedOffset(), 1)
	equal(t, "refusal in the new epoch", member.commit(current, 3), nil)
}

func TestABrokerThatCannotStartHarmsNothing(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.produce("kept\n", "t")

	start(t, serveCommand(t, t.TempDir(), "--listen", b.Addr)).Fails(b.Addr, "in use")
	start(t, serveCommand(t, b.Dir)).Fails(b.Dir, "in use by another broker")
	offline(t, "repair", b.Dir, "--yes").Fails("in use by another broker")
	equal(t, "records", b.run("consume", "t"), "kept\n")
	b.Terminate()

	versionFile := filepath.Join(b.Dir, "version")
	version, err := os.ReadFile(versionFile)
	check(t, err)
	check(t, os.WriteFile(versionFile, []byte("999\n"), 0o600))
	start(t, serveCommand(t, b.Dir)).Fails("format version 999", "upgrade")
	offline(t, "repair", b.Dir, "--yes").Fails("format version 999")
	check(t, os.WriteFile(versionFile, version, 0o600))
	equal(t, "records", serve(t, b.Dir).run("consume", "t"), "kept\n")
}

func TestAServerThatIsNoBroker(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", anyPort)
	check(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	mute := listener.Addr().String()
	offline(t, "topic", "list", "--server", mute).Fails(mute)

	b := newBroker(t)
	b.run("topic", "create", "t")
	contains(t, b.run("topic", "list", "--server", mute+","+b.Addr), "NAME")
}

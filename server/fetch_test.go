package server_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// fetchOverHTTP1 takes the path that sends a raw reply from its file.
func (b *broker) fetchOverHTTP1(req *arusv1.FetchRequest) *arusv1.FetchResponse {
	b.t.Helper()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	url := "http://" + b.server.Addr() + "/arus.v1.BrokerService/Fetch"
	resp, err := client.Post(url, "application/proto", bytes.NewReader(must(proto.Marshal(req))(b.t)))
	if err != nil {
		b.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, reply := must(io.ReadAll(resp.Body))(b.t), new(arusv1.FetchResponse)
	if err := proto.Unmarshal(body, reply); err != nil || resp.StatusCode != http.StatusOK {
		b.t.Fatalf("%s: %q", resp.Status, body)
	}
	return reply
}

func TestFetchNeverGivesARecordBeforeItsOffset(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "0", "1")
	must(b.publish("t", 0, zstdOf(t, batchOf("2", "3"))))(t)
	b = b.afterPowerCut() // A new term puts an entry of Raft's own between the records.
	b.put("t", 0, "4")

	describe := func(reply *arusv1.FetchResponse) string {
		var words []string
		for _, batch := range reply.GetBatches() {
			if batch.GetCompression() != 0 {
				words = append(words, fmt.Sprintf("zstd@%d", batch.GetBaseOffset()))
			} else if batch.GetCount() > 0 {
				words = append(words, fmt.Sprintf("%v@%d", valuesOf([]*arusv1.Batch{batch}), batch.GetBaseOffset()))
			}
		}
		return fmt.Sprint(strings.Join(words, " "), " next=", reply.GetNextOffset())
	}
	for _, c := range []struct {
		from       int64
		plain, raw string
	}{
		{0, "[0 1]@0 [2 3]@2 [4]@4 next=5", "[0 1]@0 zstd@2 [4]@4 next=5"},
		{1, "[1]@1 [2 3]@2 [4]@4 next=5", "[1]@1 next=2"},
		{3, "[3]@3 [4]@4 next=5", "[3]@3 next=4"},
		{4, "[4]@4 next=5", "[4]@4 next=5"},
		{5, " next=5", " next=5"},
	} {
		req := &arusv1.FetchRequest{Topic: "t", Start: at(c.from)}
		equal(t, "plain", describe(must(b.Fetch(b.ctx, req))(t)), c.plain)
		req.Raw = true
		equal(t, "raw", describe(must(b.Fetch(b.ctx, req))(t)), c.raw)
		equal(t, "raw over HTTP/1.1", describe(b.fetchOverHTTP1(req)), c.raw)
	}
	for _, offset := range []int64{-1, 6} {
		refused(t, second(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Start: at(offset)})), errs.OffsetOutOfRange)
	}
	refused(t, second(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Partition: 1})), errs.PartitionNotFound)
}

func TestDecompressedRepliesStayWithinGRPCsDefault(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	megabyte := strings.Repeat("x", 1_000_000)
	for _, n := range []int{1, 3, 3, 1} {
		must(b.publish("t", 0, zstdOf(t, batchOf(strings.Fields(strings.Repeat(megabyte+" ", n))...))))(t)
	}
	for from := int64(0); from < 8; {
		reply := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Start: at(from), MaxBytes: 100 << 20}))(t)
		if size := proto.Size(reply); size >= 4<<20 || reply.GetNextOffset() == from {
			t.Fatalf("from %d: %d bytes, up to %d", from, size, reply.GetNextOffset())
		}
		from = reply.GetNextOffset()
	}
}

func TestFetchWaitsForARecord(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	brief := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", MaxWait: durationpb.New(time.Millisecond)}))(t)
	equal(t, "batches when the wait is up", len(brief.GetBatches()), 0)

	published := make(chan error)
	go func() { published <- second(b.publish("t", 0, batchOf("awaited"))) }()
	reply := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", MaxWait: durationpb.New(time.Hour)}))(t)
	equal(t, "values", valuesOf(reply.GetBatches()), []string{"awaited"})
	equal(t, "the publish's error", <-published, nil)
}

func TestFetchByTimeUsesTheAppendTime(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	fromTheFuture := batchOf("old")
	fromTheFuture.Records[0].ProducerTimeMs = new(time.Now().Add(time.Hour).UnixMilli())
	must(b.publish("t", 0, fromTheFuture))(t)
	between := time.Now().Add(2 * time.Millisecond)
	b.eventually("the clock moved on", func() bool { return time.Now().After(between) })
	b.put("t", 0, "new")
	for when, want := range map[time.Time][]string{time.Unix(0, 0): {"old", "new"}, between: {"new"}, between.Add(time.Hour): nil} {
		reply := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Start: &arusv1.Position{At: &arusv1.Position_Time{Time: timestamppb.New(when)}}}))(t)
		equal(t, when.String(), valuesOf(reply.GetBatches()), want)
	}
}

func TestTextKeepsAbsentEmptyAndBinaryApart(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	sent := []*arusv1.TextRecord{
		{},
		{KeyForm: &arusv1.TextRecord_Key{}, ValueForm: &arusv1.TextRecord_Value{}, ProducerTimeMs: new(int64(0))},
		{
			KeyForm: &arusv1.TextRecord_Key{Key: "注文"}, ValueForm: &arusv1.TextRecord_ValueBase64{ValueBase64: []byte{0xff}}, Route: "a.b",
			Headers: []*arusv1.TextHeader{
				{Name: "h", ValueForm: &arusv1.TextHeader_Value{Value: "1"}},
				{Name: "h", ValueForm: &arusv1.TextHeader_ValueBase64{ValueBase64: []byte{0xfe}}},
				{Name: "empty", ValueForm: &arusv1.TextHeader_Value{}},
				{Name: "null", ValueForm: &arusv1.TextHeader_Value{}, NullValue: new(true)},
			},
		},
	}
	must(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Records: sent}))(t)
	got := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Text: true}))(t).GetRecords()
	equal(t, "records", len(got), len(sent))
	for i, want := range sent {
		want.Offset, want.AppendTime = int64(i), got[i].GetAppendTime()
		if !proto.Equal(got[i], want) {
			t.Errorf("got %v, want %v", got[i], want)
		}
	}
}

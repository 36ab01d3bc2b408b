package server_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/budget"
)

// startSmallest returns a broker with the least memory, and a topic "large" for the largest records.
func startSmallest(t *testing.T) visitor {
	t.Helper()
	root := startGuarded(t, Config{MaxMemoryBytes: budget.Least})
	root.topicWith("large", &arusv1.TopicConfig{MaxRecordBytes: new(int32(batch.MaxRecordBytes))})
	return root
}

func TestAnIdleBrokerIsNeverOverloaded(t *testing.T) {
	t.Parallel()
	t.Run("by a request that gzip cannot shrink", func(t *testing.T) {
		root, noise := startSmallest(t), make([]byte, 2<<20)
		must(rand.Read(noise))(t)
		must(root.over(root.transport, connecthttp.WithSendGzip()).publish("large", 0, batchOf(string(noise))))(t)
	})
	t.Run("by one that is too large to try again", func(t *testing.T) {
		grpc := startSmallest(t).over(cleartextHTTP2(), connecthttp.WithGRPC())
		err := second(grpc.publish("large", 0, batchOf(strings.Repeat("x", wire.MaxMessageBytes+2<<20))))
		if refusal, _ := errs.FromConnect(err); connect.CodeOf(err) != connect.CodeResourceExhausted || refusal != nil && refusal.Retryable {
			t.Fatalf("got %v", err)
		}
	})
}

func TestASlowReaderOfTheLargestRecordLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	root := startSmallest(t)
	root.put("large", 0, strings.Repeat("x", batch.MaxRecordBytes))
	root.topic("small", 1)
	root.put("small", 0, "a")

	req := must(http.NewRequestWithContext(root.ctx, http.MethodPost, root.url(arusv1connect.BrokerServiceFetchProcedure), strings.NewReader(`{"topic": "large"}`)))(t)
	req.Header.Set("Content-Type", "application/json")
	slow, err := root.Do(req) // It returns once the reply has begun, and the window holds only a part.
	must(0, err)(t)
	defer slow.Body.Close()

	equal(t, "the other's records", must(root.values("small", 0))(t), []string{"a"})
	if size := must(io.Copy(io.Discard, slow.Body))(t); size < batch.MaxRecordBytes {
		t.Fatalf("the reply has %d bytes", size)
	}
}

func TestTextThatJSONWouldSwellComesAsBase64(t *testing.T) {
	t.Parallel()
	root, zeros := startSmallest(t), make([]byte, 2<<20)
	lines := strings.Repeat("\n", len(zeros))
	must(root.publish("large", 0, &arusv1.Batch{Records: []*arusv1.Record{{Value: zeros}}}))(t)
	must(root.publish("large", 0, &arusv1.Batch{Records: []*arusv1.Record{{Key: zeros, Headers: []*arusv1.Header{{Name: "h", Value: []byte("v")}}}}}))(t)
	root.put("large", 0, lines)
	root.put("large", 0, "\x00")
	record := func(offset int64) *arusv1.TextRecord {
		return must(root.Fetch(root.ctx, &arusv1.FetchRequest{Topic: "large", Start: at(offset), Text: true}))(t).GetRecords()[0]
	}
	equal(t, "the bytes of the value", len(record(0).GetValueBase64()), len(zeros))
	equal(t, "the absent key", record(0).GetKeyForm(), nil)
	equal(t, "the bytes of the key", len(record(1).GetKeyBase64()), len(zeros))
	equal(t, "the header", string(record(1).GetHeaders()[0].GetValueBase64()), "v")
	equal(t, "the length of the lines", len(record(2).GetValue()), len(lines))
	equal(t, "a small value", record(3).GetValue(), "\x00")
}

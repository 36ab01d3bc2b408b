package integration

import (
	"strconv"
	"strings"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func wantKeylessError(t *testing.T, err error) {
	t.Helper()
	wantError(t, err, arus.ErrInvalidRequest, false)
	if !strings.Contains(err.Error(), "has no key") {
		t.Fatalf("the error %q does not say that the key is missing", err)
	}
}

func TestSendRefusesARecordWithNoKeyWhileTheTopicIsCompacted(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createCompacted(t, client, 1, time.Hour)
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	check(t, p.Send(ctx, keyedRecord("a=1"), nil))
	wantKeylessError(t, p.Send(ctx, &arus.Record{Value: []byte("refused")}, nil))
	check(t, p.Send(ctx, keyedRecord("=an empty key"), nil))
	check(t, p.Flush(ctx))

	updateTopic(t, client, &arusv1.TopicConfig{Compact: new(false)})
	_, err := p.SendSync(ctx, &arus.Record{Value: []byte("no key")})
	check(t, err)
	wantEqual(t, storedTexts(t, client), "a=1", "=an empty key", "=no key")
}

func TestRecordsWithNoKeyFailAloneAfterATopicBecomesCompacted(t *testing.T) {
	t.Parallel()
	ctx, broker := bounded(t), arustest.Start(t)
	client := broker.Client()
	p, open := heldBack(t, broker, arus.ProducerConfig{}) // So that all the records share a batch.
	updateTopic(t, client, &arusv1.TopicConfig{Compact: new(true)})

	var results collector[entry]
	var want []string
	hasKey := func(n int) bool { return n%5 >= 2 }
	for n := range 50 {
		record := &arus.Record{Value: []byte("v")}
		if hasKey(n) {
			record.Key = []byte(strconv.Itoa(n))
			want = append(want, entryText(string(record.Key), record.Value))
		}
		check(t, p.Send(ctx, record, func(_ arus.Receipt, err error) { results.add(entry{number: n, err: err}) }))
	}
	open()

	for n, result := range results.await(t, 50) {
		wantEqual(t, []int{result.number}, n)
		if hasKey(n) {
			check(t, result.err)
		} else {
			wantKeylessError(t, result.err)
		}
	}
	wantEqual(t, storedTexts(t, client), want...)
}

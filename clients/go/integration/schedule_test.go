package integration

import (
	"context"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestARecordIsScheduledListedAndCancelled(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createTopic(t, client, "t", 2)
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	var handled collector[time.Time]
	queue := member()
	queue.Mode = arus.Queue
	newConsumer(t, client, queue, func(context.Context, *arus.Record) error {
		handled.add(time.Now())
		return nil
	})

	tomorrow := time.Now().Add(24 * time.Hour).Truncate(time.Millisecond)
	receipt, err := producer.SendSync(ctx, &arus.Record{Value: []byte("later"), DeliverAt: tomorrow.Add(-time.Microsecond)})
	check(t, err)
	sent := time.Now()
	_, err = producer.SendSync(ctx, &arus.Record{Value: []byte("soon"), Delay: 100 * time.Millisecond})
	check(t, err)
	if waited := handled.await(t, 1)[0].Sub(sent); waited < 100*time.Millisecond {
		t.Fatalf("the record came after %v", waited)
	}

	var due []int64
	for r, err := range client.Admin().ListScheduledRecords(ctx, &arusv1.ListScheduledRecordsRequest{Topic: "t"}) {
		check(t, err)
		due = append(due, r.GetDueTime().AsTime().UnixMilli())
	}
	wantEqual(t, due, tomorrow.UnixMilli())
	for _, want := range []bool{true, false} {
		cancelled, err := client.Admin().CancelScheduled(ctx, receipt)
		check(t, err)
		wantEqual(t, []bool{cancelled}, want)
	}
}

func TestABadScheduleFailsOnlyItsOwnRecord(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createTopic(t, client, "t", 1)
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for _, r := range []*arus.Record{
		{Delay: 367 * 24 * time.Hour},
		{DeliverAt: time.Now().AddDate(2, 0, 0)},
		{Delay: time.Second, DeliverAt: time.Now()},
		{Headers: []arus.Header{{Name: "arus-delay-ms", Value: []byte("1s")}}},
	} {
		wantError(t, producer.Send(ctx, r, nil), arus.ErrInvalidRequest, false)
	}
}

func TestAScheduledRecordIsNotSentToABrokerThatWouldAppendItAtOnce(t *testing.T) {
	t.Parallel()
	_, client := startScript(t) // It lists no feature.
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	wantError(t, producer.Send(bounded(t), &arus.Record{Delay: time.Hour}, nil), arus.ErrUpgradeRequired, false)
}

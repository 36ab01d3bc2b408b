package integration

import (
	"context"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestAConfirmedSeekSkipsOnlyWhatWasPreviewed(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 3)
	createQueue(t, client, 0)
	preview, err := client.Admin().PreviewSeek(bounded(t), &arusv1.SeekGroupRequest{Name: "g", To: arus.Latest().Proto()})
	check(t, err)
	fill(t, client, 0, 3, 5)
	result, err := client.Admin().ConfirmSeek(bounded(t), "g", preview)
	check(t, err)
	skipped := func(reply *arusv1.SeekGroupResponse) int64 { return reply.GetMoves()[0].GetEffect().GetSkipped() }
	wantEqual(t, []int64{skipped(preview), skipped(result), summary(t, client).GetLag()}, 3, 3, 2)
}

func TestRejectingARecordCancelsItsHandler(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]arus.ConsumerConfig{"stream": member(), "queue": queueMember(2, 2)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := arustest.Start(t).Client()
			fillKeyed(t, client, 3, 1)
			var seen collector[try]
			hanging := make(chan struct{})
			c := newConsumer(t, client, config, tried(&seen, func(ctx context.Context, r *arus.Record) error {
				if numberOf(r) == 0 {
					close(hanging)
					<-ctx.Done()
				}
				return ctx.Err()
			}))
			await(t, hanging)
			_, err := client.Admin().RejectRecord(bounded(t), &arusv1.RejectRecordRequest{Group: "g", Topic: "t", Offset: new(int64(0))})
			check(t, err)
			awaitSettled(t, client)
			check(t, c.Close(bounded(t)))
			wantEqual(t, seen.all(), try{0, 1}, try{1, 1}, try{2, 1})
			wantEqual(t, []int64{summary(t, client).GetDeadLetters()}, 1)
		})
	}
}

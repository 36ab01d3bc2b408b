package integration

import (
	"context"
	"errors"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
)

func TestRetryAfterKeepsADelayOfDays(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 1)
	config := member()
	config.Mode = arus.Queue
	newConsumer(t, client, config, func(context.Context, *arus.Record) error {
		return arus.RetryAfter(errors.New("not yet"), 48*time.Hour)
	})
	var retryIn time.Duration
	eventually(t, "the record failed", func() bool {
		group, err := client.Admin().DescribeGroup(t.Context(), "g")
		check(t, err)
		retryIn = group.GetPartitions()[0].GetBlocker().GetRetryIn().AsDuration()
		return retryIn > 0
	})
	if retryIn.Round(time.Hour) != 48*time.Hour {
		t.Fatalf("the next attempt is in %v", retryIn)
	}
}

func TestARecordThatOutlastsTheProgressTimeoutIsDeadLettered(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 3)
	config := member()
	config.ProgressTimeout = 300 * time.Millisecond
	newConsumer(t, client, config, func(ctx context.Context, r *arus.Record) error {
		if r.Offset == 1 {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	awaitCommit(t, client, 0, 3)
	group, err := client.Admin().DescribeGroup(t.Context(), "g")
	check(t, err)
	if count := group.GetSummary().GetDeadLetters(); count != 1 {
		t.Fatalf("there are %d dead letters", count)
	}
}

package integration

import (
	"context"
	"errors"
	"fmt"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func errorContains(text string) *arusv1.DeadLetterFilter {
	return &arusv1.DeadLetterFilter{ErrorForm: &arusv1.DeadLetterFilter_ErrorContains{ErrorContains: text}}
}

func TestAFilterOfDeadLettersIsNotSentToABrokerThatWouldIgnoreIt(t *testing.T) {
	t.Parallel()
	_, client := startScript(t) // It lists no feature.
	ctx, admin := bounded(t), client.Admin()
	selection := &arusv1.DeadLetterSelection{Filter: errorContains("x")}
	var failures []error
	for _, err := range admin.SearchDeadLetters(ctx, &arusv1.ListDeadLettersRequest{Group: "g", Filter: errorContains("x")}) {
		failures = append(failures, err)
	}
	_, counting := admin.CountDeadLetters(ctx, &arusv1.CountDeadLettersRequest{Group: "g"})
	_, redriving := admin.RedriveDeadLetters(ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", Selection: selection})
	_, purging := admin.PurgeDeadLetters(ctx, &arusv1.PurgeDeadLettersRequest{Group: "g", All: true, Selection: selection})
	var refused []bool
	for _, err := range append(failures, counting, redriving, purging) {
		refused = append(refused, errors.Is(err, arus.ErrUpgradeRequired))
	}
	wantEqual(t, refused, true, true, true, true)
}

func TestASearchAndACountOfDeadLettersGoOnToTheirEnd(t *testing.T) {
	t.Parallel()
	const total = 21 // The broker reads 19 of this size in one call.
	_, client := withRecords(t, 0)
	ctx, admin := bounded(t), client.Admin()
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for range total {
		_, err := producer.SendSync(ctx, &arus.Record{Value: make([]byte, 900_000)})
		check(t, err)
	}
	newConsumer(t, client, member(), func(_ context.Context, r *arus.Record) error {
		return arus.Reject(fmt.Errorf("offset %d", r.Offset))
	})
	awaitCommit(t, client, 0, total)

	var found []int64
	for letter, err := range admin.SearchDeadLetters(ctx, &arusv1.ListDeadLettersRequest{Group: "g", Filter: errorContains("offset 20")}) {
		check(t, err)
		found = append(found, letter.GetSourceOffset())
	}
	wantEqual(t, found, 20)
	counted, err := admin.CountDeadLetters(ctx, &arusv1.CountDeadLettersRequest{Group: "g", Filter: errorContains("offset 2")})
	check(t, err)
	purged, err := admin.PurgeDeadLetters(ctx, &arusv1.PurgeDeadLettersRequest{Group: "g", Selection: counted.GetSelection()})
	check(t, err)
	wantEqual(t, []int64{counted.GetCount(), purged}, 2, 2)
}

package integration

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestPreviewsOfCompactionAndErasureRemoveNothing(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createCompacted(t, client, 1, time.Hour)
	put(t, client, 0, "a=1", "a=2", "b=1", "c")

	compaction, err := client.Admin().PreviewCompaction(ctx, &arusv1.CompactTopicRequest{Name: "t"})
	check(t, err)
	erasure, err := client.Admin().PreviewErase(ctx, eraseRequest("a"))
	check(t, err)
	wantEqual(t, []int64{compaction.GetPreview().GetReplaced(), compaction.GetPreview().GetTombstones(), erasure.GetRecords()}, 1, 1, 2)
	wantEqual(t, storedTexts(t, client), "a=1", "a=2", "b=1", "c")

	compact(t, client)
	erase(t, client, "b")
	wantEqual(t, storedTexts(t, client), "a=2", "c")
}

func TestCompactionIsNotAskedOfABrokerThatLacksIt(t *testing.T) {
	t.Parallel()
	_, client := startScript(t) // It lists no feature.
	ctx, admin := bounded(t), client.Admin()
	for _, config := range []*arusv1.TopicConfig{{Compact: new(true)}, {TombstoneRetention: durationpb.New(time.Hour)}} {
		_, err := admin.CreateTopic(ctx, "t", config)
		wantError(t, err, arus.ErrUpgradeRequired, false)
		_, err = admin.UpdateTopic(ctx, "t", config)
		wantError(t, err, arus.ErrUpgradeRequired, false)
	}
	_, err := admin.CompactTopic(ctx, &arusv1.CompactTopicRequest{Name: "t"})
	wantError(t, err, arus.ErrUpgradeRequired, false)
	_, err = admin.EraseKey(ctx, eraseRequest("a"))
	wantError(t, err, arus.ErrUpgradeRequired, false)
}

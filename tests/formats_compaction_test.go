package tests

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// This is the part of the story that is compacted and erased, from format 2 on, and its checks.

func priceOf(key, value string) *arusv1.Record {
	return &arusv1.Record{Key: []byte(key), Value: []byte(value)}
}

// storePrices leaves a hole, a plain and a compressed sparse batch, a tombstone, an erased last record and a tail.
func storePrices(n *node) {
	const century = 100 * 365 * 24 * time.Hour
	n.makeTopic("prices", &arusv1.TopicConfig{Compact: new(true), TombstoneRetention: durationpb.New(century)})
	n.store("prices", 0, &arusv1.Batch{Records: []*arusv1.Record{priceOf("tea", "1"), priceOf("rice", "1")}})
	n.store("prices", 0, &arusv1.Batch{Records: []*arusv1.Record{priceOf("tea", "2"), priceOf("salt", "1"), {Key: []byte("rice")}}})
	n.store("prices", 0, packed(n.t, arusv1.Compression_COMPRESSION_ZSTD, priceOf("tea", "3"), priceOf("tea", strings.Repeat("4", 60))))
	n.store("prices", 0, &arusv1.Batch{Records: []*arusv1.Record{priceOf("erased", "1")}})
	demand(n.t, n.admin.CompactTopic, &arusv1.CompactTopicRequest{Name: "prices"})
	// Those that find nothing make the catalog's log large enough to have an index when the brokers are first stopped.
	for _, key := range []string{"erased", "absent-1", "absent-2", "absent-3"} {
		demand(n.t, n.admin.EraseKey, &arusv1.EraseKeyRequest{Name: "prices", KeyForm: &arusv1.EraseKeyRequest_Key{Key: key}})
	}
	n.store("prices", 0, &arusv1.Batch{Records: []*arusv1.Record{priceOf("salt", "2")}})
}

func compactionGoesOn(n *node) {
	demand(n.t, n.admin.CompactTopic, &arusv1.CompactTopicRequest{Name: "prices"})
	var offsets []int64
	for _, b := range n.fetchToEnd(&arusv1.FetchRequest{Topic: "prices"}).GetBatches() {
		offsets = append(offsets, b.GetBaseOffset())
	}
	equal(n.t, "the prices after another compaction", fmt.Sprint(offsets), "[4 6 8]")
}

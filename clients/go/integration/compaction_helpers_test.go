package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// createCompacted creates the compacted topic "t".
func createCompacted(t testing.TB, client *arus.Client, partitions int32, tombstoneRetention time.Duration) {
	t.Helper()
	config := &arusv1.TopicConfig{Partitions: &partitions, Compact: new(true), TombstoneRetention: durationpb.New(tombstoneRetention)}
	_, err := client.Admin().CreateTopic(bounded(t), "t", config)
	check(t, err)
}

// keyedRecord makes a record from "key=value", or a tombstone from "key".
func keyedRecord(text string) *arus.Record {
	key, value, hasValue := strings.Cut(text, "=")
	if !hasValue {
		return &arus.Record{Key: []byte(key)}
	}
	return &arus.Record{Key: []byte(key), Value: []byte(value)}
}

// entryText is the reverse of keyedRecord.
func entryText(key string, value []byte) string {
	if value == nil {
		return key
	}
	return fmt.Sprintf("%s=%s", key, value)
}

// put stores records, written as for keyedRecord, in a partition of topic "t".
func put(t testing.TB, client *arus.Client, partition int32, records ...string) {
	t.Helper()
	ctx, p := bounded(t), newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for _, text := range records {
		check(t, p.SendTo(ctx, partition, keyedRecord(text), nil))
	}
	check(t, p.Close(ctx))
}

func compact(t testing.TB, client *arus.Client) {
	t.Helper()
	_, err := client.Admin().CompactTopic(bounded(t), &arusv1.CompactTopicRequest{Name: "t"})
	check(t, err)
}

func eraseRequest(key string) *arusv1.EraseKeyRequest {
	return &arusv1.EraseKeyRequest{Name: "t", KeyForm: &arusv1.EraseKeyRequest_Key{Key: key}}
}

func erase(t testing.TB, client *arus.Client, key string) {
	t.Helper()
	_, err := client.Admin().EraseKey(bounded(t), eraseRequest(key))
	check(t, err)
}

// storedTexts returns the records of topic "t", written as for keyedRecord.
func storedTexts(t testing.TB, client *arus.Client) (texts []string) {
	t.Helper()
	for _, r := range readAll(t, client, "t") {
		texts = append(texts, entryText(string(r.Key), r.Value))
	}
	return texts
}

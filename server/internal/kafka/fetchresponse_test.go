package kafka

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAFetchResponseIsEncodedAsKmsgWould(t *testing.T) {
	partition := func(index int32, size int, aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction) kmsg.FetchResponseTopicPartition {
		p := kmsg.NewFetchResponseTopicPartition()
		p.Partition, p.ErrorCode, p.HighWatermark, p.LastStableOffset, p.LogStartOffset = index, 1, 4, 3, 2
		p.RecordBatches, p.AbortedTransactions = bytes.Repeat([]byte{byte(index)}, size), aborted
		return p
	}
	none := []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	fetch := indexAPIs()[int16(kmsg.Fetch)]
	for version := fetch.minVersion; version <= fetch.maxVersion; version++ {
		res := &kmsg.FetchResponse{Version: version, ErrorCode: 5, Topics: []kmsg.FetchResponseTopic{
			{Topic: "a", Partitions: []kmsg.FetchResponseTopicPartition{partition(1, minInsertBytes, nil), partition(2, 0, none), partition(3, 200, nil)}},
			{Topic: "empty"},
			{Topic: "b", Partitions: []kmsg.FetchResponseTopicPartition{partition(4, 2*minInsertBytes, none)}},
		}}
		var e encoded
		e.Bytes, e.inserts = appendFetchResponse(nil, res)
		if got := bytes.Join(e.parts(), nil); len(e.inserts) != 2 || !bytes.Equal(got, res.AppendTo(nil)) {
			t.Errorf("version %d differs, with %d inserts", version, len(e.inserts))
		}
	}
}

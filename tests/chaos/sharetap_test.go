package chaos

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/tests/chaos/history"
)

// These methods read a share session off its connection: the records that it acquires, and those that it accepts.

func (k *kafkaTap) addShared(request tappedRequest, e history.Event) {
	e.Who, e.Member, e.ID, e.Group, e.Topic = k.session, request.client, request.id, history.QueueGroup, history.Jobs
	k.run.Add(e)
}

func (k *kafkaTap) noteShareFetch(request tappedRequest, body *kmsg.ShareFetchRequest) {
	k.opening.Do(func() {
		k.session = fmt.Sprint("share-", streamsTapped.Add(1))
		k.addShared(request, history.Event{Op: history.ShareOpened})
	})
	for _, topic := range body.Topics {
		for _, p := range topic.Partitions {
			for _, b := range p.AcknowledgementBatches {
				k.noteAccepting(request, p.Partition, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(b))
			}
		}
	}
}

func (k *kafkaTap) noteShareAcknowledge(request tappedRequest, body *kmsg.ShareAcknowledgeRequest) {
	for _, topic := range body.Topics {
		for _, p := range topic.Partitions {
			for _, b := range p.AcknowledgementBatches {
				k.noteAccepting(request, p.Partition, b)
			}
		}
	}
}

// noteAccepting relies on franz-go, which gives a batch one type.
func (k *kafkaTap) noteAccepting(request tappedRequest, partition int32, b kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch) {
	if kgo.AckStatus(b.AcknowledgeTypes[0]) != kgo.AckAccept {
		return
	}
	e := history.Event{Op: history.Accepting, Partition: partition}
	for offset := b.FirstOffset; offset <= b.LastOffset; offset++ {
		e.Offsets = append(e.Offsets, offset)
	}
	k.addShared(request, e)
}

func (k *kafkaTap) noteShareFetched(request tappedRequest, response *kmsg.ShareFetchResponse) error {
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			batches := &kmsg.FetchResponseTopicPartition{RecordBatches: p.Records}
			fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, batches, kgo.DefaultDecompressor(), nil)
			if fetched.Err != nil {
				return fetched.Err
			}
			for _, r := range fetched.Records { // Arus sends no record that is not acquired.
				k.addShared(request, history.Event{Op: history.Acquired, Partition: p.Partition, Offset: r.Offset, Key: string(r.Key), Value: string(r.Value)})
			}
			if p.AcknowledgeErrorCode == 0 && len(request.acknowledged(p.Partition)) > 0 {
				k.addShared(request, history.Event{Op: history.Accepted, Partition: p.Partition})
			}
		}
	}
	return nil
}

// acknowledged returns what a ShareFetch acknowledges in a partition.
func (r tappedRequest) acknowledged(partition int32) []kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch {
	for _, topic := range r.Request.(*kmsg.ShareFetchRequest).Topics {
		for _, p := range topic.Partitions {
			if p.Partition == partition {
				return p.AcknowledgementBatches
			}
		}
	}
	return nil
}

func (k *kafkaTap) noteShareAcknowledged(request tappedRequest, response *kmsg.ShareAcknowledgeResponse) {
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 {
				k.addShared(request, history.Event{Op: history.Accepted, Partition: p.Partition})
			}
		}
	}
}

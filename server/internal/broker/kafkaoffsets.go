package broker

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/auth"
)

// maxKafkaOffsets bounds the partitions that one request about a group's offsets names. No cluster has more.
const maxKafkaOffsets = 100_000

func checkOffsetCount[T any](topics []T, partitions func(T) int) error {
	count := 0
	for _, t := range topics {
		count += partitions(t)
	}
	if count > maxKafkaOffsets {
		return errs.LimitExceeded.New("a request names at most %d partitions, not %d", maxKafkaOffsets, count)
	}
	return nil
}

// divide returns the items that pass a check, and those that do not.
func divide[T any](items []T, check func(T) error) (passed, failed []T) {
	passed = make([]T, 0, len(items))
	for _, item := range items {
		if check(item) == nil {
			passed = append(passed, item)
		} else {
			failed = append(failed, item)
		}
	}
	return passed, failed
}

// CommitKafkaOffsets stores offsets in the topics that the caller may read in full, and refuses those in the others.
func (b *Broker) CommitKafkaOffsets(ctx context.Context, req kmsg.OffsetCommitRequest) (*kmsg.OffsetCommitResponse, error) {
	return b.commitKafkaOffsets(ctx, req, nil)
}

// commitKafkaOffsets adds the offsets to a transaction, unless that is nil.
func (b *Broker) commitKafkaOffsets(ctx context.Context, req kmsg.OffsetCommitRequest, t *arusv1.Transaction) (*kmsg.OffsetCommitResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Consume, req.Group); err != nil {
		return nil, err
	}
	if err := checkOffsetCount(req.Topics, func(t kmsg.OffsetCommitRequestTopic) int { return len(t.Partitions) }); err != nil {
		return nil, err
	}
	allowed, denied := divide(req.Topics, func(t kmsg.OffsetCommitRequestTopic) error { return caller.ReadsAll(t.Topic) })
	req.Topics = allowed
	res, err := askCoordinator[*kmsg.OffsetCommitResponse](ctx, b, coordinator.KafkaCall{Request: &req, Transaction: t})
	if err != nil {
		return nil, err
	}
	res.Topics = append(res.Topics, RefuseCommits(denied, kerr.TopicAuthorizationFailed.Code)...)
	return res, nil
}

// RefuseCommits returns a result with an error code for each of a commit's partitions.
func RefuseCommits(topics []kmsg.OffsetCommitRequestTopic, code int16) (results []kmsg.OffsetCommitResponseTopic) {
	for _, t := range topics {
		result := kmsg.OffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			result.Partitions = append(result.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		results = append(results, result)
	}
	return results
}

// FetchKafkaOffsets returns a group's committed offsets to a caller with any grant on it. A topic that the caller has
// no grant on is refused if the request names it, and is otherwise left out.
func (b *Broker) FetchKafkaOffsets(
	ctx context.Context, asked kmsg.OffsetFetchRequestGroup, requireStable bool,
) ([]kmsg.OffsetFetchResponseGroupTopic, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Any, asked.Group); err != nil {
		return nil, err
	}
	if err := checkOffsetCount(asked.Topics, func(t kmsg.OffsetFetchRequestGroupTopic) int { return len(t.Partitions) }); err != nil {
		return nil, err
	}
	allowed, denied := divide(mergeTopics(asked.Topics), func(t kmsg.OffsetFetchRequestGroupTopic) error { return caller.OnTopic(auth.Any, t.Topic) })
	if asked.Topics != nil {
		asked.Topics = allowed
	}
	req := &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{asked}, RequireStable: requireStable}
	res, err := askCoordinator[*kmsg.OffsetFetchResponse](ctx, b, coordinator.KafkaCall{Request: req})
	if err != nil {
		return nil, err
	}
	topics := slices.DeleteFunc(res.Groups[0].Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool { return caller.OnTopic(auth.Any, t.Topic) != nil })
	return append(topics, RefuseFetches(denied, kerr.TopicAuthorizationFailed.Code)...), nil
}

// mergeTopics joins the entries that name the same topic, so that repeating one cannot multiply the response.
func mergeTopics(topics []kmsg.OffsetFetchRequestGroupTopic) (merged []kmsg.OffsetFetchRequestGroupTopic) {
	places := map[string]int{}
	for _, t := range topics {
		if _, seen := places[t.Topic]; !seen {
			places[t.Topic] = len(merged)
			merged = append(merged, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic})
		}
		first := &merged[places[t.Topic]]
		first.Partitions = append(first.Partitions, t.Partitions...)
	}
	return merged
}

// RefuseFetches returns a result with an error code and no offset for each of a request's partitions.
func RefuseFetches(topics []kmsg.OffsetFetchRequestGroupTopic, code int16) (results []kmsg.OffsetFetchResponseGroupTopic) {
	for _, t := range topics {
		result := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			p := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
			result.Partitions = append(result.Partitions, p)
		}
		results = append(results, result)
	}
	return results
}

// DeleteKafkaOffsets removes committed offsets, for an administrator of the group with a grant on each topic.
func (b *Broker) DeleteKafkaOffsets(ctx context.Context, req kmsg.OffsetDeleteRequest) (*kmsg.OffsetDeleteResponse, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Admin, req.Group); err != nil {
		return nil, err
	}
	if err := checkOffsetCount(req.Topics, func(t kmsg.OffsetDeleteRequestTopic) int { return len(t.Partitions) }); err != nil {
		return nil, err
	}
	allowed, denied := divide(req.Topics, func(t kmsg.OffsetDeleteRequestTopic) error { return caller.OnTopic(auth.Any, t.Topic) })
	req.Topics = allowed
	res, err := askCoordinator[*kmsg.OffsetDeleteResponse](ctx, b, coordinator.KafkaCall{Request: &req})
	if err != nil {
		return nil, err
	}
	for _, t := range denied {
		result := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			refused := kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.TopicAuthorizationFailed.Code}
			result.Partitions = append(result.Partitions, refused)
		}
		res.Topics = append(res.Topics, result)
	}
	return res, nil
}

package kafka_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

// topicToCreate takes configs as NAME=VALUE. A name alone has a null value.
func topicToCreate(name string, partitions int32, replicas int16, configs ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for _, config := range configs {
		name, value := splitConfig(config)
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
	}
	return t
}

func splitConfig(config string) (name string, value *string) {
	if name, text, hasValue := strings.Cut(config, "="); hasValue {
		return name, &text
	}
	return config, nil
}

func (w *wire) createTopics(topics ...kmsg.CreateTopicsRequestTopic) []kmsg.CreateTopicsResponseTopic {
	w.t.Helper()
	return call[*kmsg.CreateTopicsResponse](w, &kmsg.CreateTopicsRequest{Version: 7, Topics: topics}).Topics
}

func (w *wire) deleteTopic(topic kmsg.DeleteTopicsRequestTopic) kmsg.DeleteTopicsResponseTopic {
	w.t.Helper()
	return call[*kmsg.DeleteTopicsResponse](w, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{topic}}).Topics[0]
}

func (w *wire) growTopic(topic string, count int32, validateOnly bool) int16 {
	w.t.Helper()
	req := &kmsg.CreatePartitionsRequest{Version: 3, ValidateOnly: validateOnly, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count}}}
	return call[*kmsg.CreatePartitionsResponse](w, req).Topics[0].ErrorCode
}

func (w *wire) describeConfigs(kind kmsg.ConfigResourceType, name string, configs ...string) kmsg.DescribeConfigsResponseResource {
	w.t.Helper()
	resources := []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: configs}}
	return call[*kmsg.DescribeConfigsResponse](w, &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: resources}).Resources[0]
}

// topicOverrides returns the configs that a topic sets, as kafka-topics shows them.
func (w *wire) topicOverrides(topic string) string {
	w.t.Helper()
	described := w.describeConfigs(kmsg.ConfigResourceTypeTopic, topic)
	expectCode(w.t, "describing "+topic, described.ErrorCode, nil)
	var set []string
	for _, c := range described.Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			set = append(set, c.Name+"="+*c.Value)
		}
	}
	return strings.Join(set, ",")
}

func editRequest(topic string, op kmsg.IncrementalAlterConfigOp, configs ...string) *kmsg.IncrementalAlterConfigsRequest {
	r := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, config := range configs {
		name, value := splitConfig(config)
		r.Configs = append(r.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: op, Value: value})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{r}}
}

func (w *wire) editConfigs(req *kmsg.IncrementalAlterConfigsRequest) int16 {
	w.t.Helper()
	return call[*kmsg.IncrementalAlterConfigsResponse](w, req).Resources[0].ErrorCode
}

func (w *wire) replaceConfigs(topic string, configs ...string) int16 {
	w.t.Helper()
	r := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, config := range configs {
		name, value := splitConfig(config)
		r.Configs = append(r.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: value})
	}
	return call[*kmsg.AlterConfigsResponse](w, &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{r}}).Resources[0].ErrorCode
}

// deleteRecords takes an offset for each partition from 0 on.
func (w *wire) deleteRecords(topic string, offsets ...int64) []kmsg.DeleteRecordsResponseTopicPartition {
	w.t.Helper()
	t := kmsg.DeleteRecordsRequestTopic{Topic: topic}
	for i, offset := range offsets {
		t.Partitions = append(t.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: int32(i), Offset: offset})
	}
	return call[*kmsg.DeleteRecordsResponse](w, &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{t}}).Topics[0].Partitions
}

func nativeTopic(t *testing.T, b *testbroker.Broker, name string) *arusv1.Topic {
	t.Helper()
	return must(nativeClient(t, b).Admin().DescribeTopic(patient(t), name))(t).GetTopic()
}

func TestCreateTopicsGivesEachTopicItsOwnResult(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 1))
	assigned := topicToCreate("assigned", -1, -1)
	assigned.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1}}}
	cases := []struct {
		topic kmsg.CreateTopicsRequestTopic
		want  *kerr.Error
		says  string
	}{
		{topicToCreate("defaults", -1, -1), nil, ""},
		{topicToCreate("t", 1, 1), kerr.TopicAlreadyExists, "exists already"},
		{topicToCreate("T", 1, 1), kerr.TopicAlreadyExists, "by more than case"},
		{topicToCreate("a b", 1, 1), kerr.InvalidTopicException, "not a valid topic name"},
		{topicToCreate("_dlq.g", 1, 1), kerr.InvalidTopicException, "reserved"},
		{topicToCreate("none", 0, 1), kerr.InvalidPartitions, "at least 1"},
		{topicToCreate("many", 10_001, 1), kerr.PolicyViolation, "at most 10000"},
		{topicToCreate("lost", 1, 0), kerr.InvalidReplicationFactor, "not 0"},
		{topicToCreate("spread", 1, 3, "min.insync.replicas=3"), kerr.InvalidReplicationFactor, "brokers (1)"},
		{topicToCreate("shredded", 1, 1, "cleanup.policy=shred"), kerr.InvalidConfig, "one of delete, compact"},
		{topicToCreate("null", 1, 1, "segment.ms"), kerr.InvalidConfig, "null value"},
		{assigned, kerr.InvalidReplicaAssignment, "by itself"},
		{topicToCreate("twice", 1, 1), kerr.InvalidRequest, "more than once"},
	}
	var topics []kmsg.CreateTopicsRequestTopic
	for _, c := range cases {
		topics = append(topics, c.topic)
	}
	results := w.createTopics(append(topics, topicToCreate("twice", 2, 1))...)
	equal(t, "the results", len(results), len(cases))
	for i, c := range cases {
		expectCode(t, c.topic.Topic, results[i].ErrorCode, c.want)
		if c.want != nil && !strings.Contains(*results[i].ErrorMessage, c.says) {
			t.Errorf("%s: got %q, want it to say %q", c.topic.Topic, *results[i].ErrorMessage, c.says)
		}
	}
	equal(t, "the defaults", []int32{results[0].NumPartitions, int32(results[0].ReplicationFactor)}, []int32{1, 1})
	equal(t, "the overrides of a new topic", w.topicOverrides("defaults"), "")
	equal(t, "the topics", len(call[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12}).Topics), 2)

	tooMany := &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: make([]string, 10_001)}
	w.send(tooMany)
	if _, err := w.receive(tooMany); err == nil {
		t.Error("a request with too many topics was answered")
	}
}

func TestValidateOnlyChangesNothing(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 2)
	w := dial(t, b)
	topics := []kmsg.CreateTopicsRequestTopic{topicToCreate("new", 4, -1), topicToCreate("t", 1, 1)}
	created := call[*kmsg.CreateTopicsResponse](w, &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true, Topics: topics}).Topics
	equal(t, "the partitions that it would have", created[0].NumPartitions, int32(4))
	expectCode(t, "a topic that exists", created[1].ErrorCode, kerr.TopicAlreadyExists)
	expectCode(t, "the new topic", w.describeConfigs(kmsg.ConfigResourceTypeTopic, "new").ErrorCode, kerr.UnknownTopicOrPartition)

	expectCode(t, "growing", w.growTopic("t", 3, true), nil)
	for config, want := range map[string]*kerr.Error{"retention.ms=1000": nil, "flush.ms=1": nil, "retention.ms=x": kerr.InvalidConfig} {
		req := editRequest("t", kmsg.IncrementalAlterConfigOpSet, config)
		req.ValidateOnly = true
		expectCode(t, config, w.editConfigs(req), want)
	}
	equal(t, "the overrides", w.topicOverrides("t"), "")
	equal(t, "the partitions", nativeTopic(t, b, "t").GetConfig().GetPartitions(), int32(2))
}

func TestTopicsAreGrownAndDeleted(t *testing.T) {
	t.Parallel()
	w := dial(t, testbroker.Start(t, server.Config{}))
	old := w.createTopics(topicToCreate("t", 2, 1))[0]
	expectCode(t, "the same count", w.growTopic("t", 2, false), kerr.InvalidPartitions)
	expectCode(t, "fewer", w.growTopic("t", 1, false), kerr.InvalidPartitions)
	expectCode(t, "an unknown topic", w.growTopic("a b", 2, false), kerr.UnknownTopicOrPartition)
	expectCode(t, "more", w.growTopic("t", 3, false), nil)
	expectCode(t, "the new partition", w.produce("t", 2, batchOf(unnumbered, "x")).ErrorCode, nil)

	expectCode(t, "both", w.deleteTopic(kmsg.DeleteTopicsRequestTopic{Topic: new("t"), TopicID: old.TopicID}).ErrorCode, kerr.InvalidRequest)
	expectCode(t, "neither", w.deleteTopic(kmsg.DeleteTopicsRequestTopic{}).ErrorCode, kerr.InvalidRequest)
	equal(t, "the id of the deleted topic", w.deleteTopic(kmsg.DeleteTopicsRequestTopic{Topic: new("t")}).TopicID, old.TopicID)
	expectCode(t, "again", w.deleteTopic(kmsg.DeleteTopicsRequestTopic{Topic: new("t")}).ErrorCode, kerr.UnknownTopicOrPartition)

	current := w.createTopics(topicToCreate("t", 1, 1))[0]
	expectCode(t, "the old id", w.deleteTopic(kmsg.DeleteTopicsRequestTopic{TopicID: old.TopicID}).ErrorCode, kerr.UnknownTopicID)
	deleted := w.deleteTopic(kmsg.DeleteTopicsRequestTopic{TopicID: current.TopicID})
	expectCode(t, "the current id", deleted.ErrorCode, nil)
	equal(t, "the name of the deleted topic", deleted.Topic, new("t"))
	expectCode(t, "producing", w.produce("t", 0, batchOf(unnumbered, "x")).ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestConfigsSurviveNativeUpdatesAndACrash(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t, server.Config{})
	w := dial(t, b)
	expectCode(t, "creating", w.createTopics(topicToCreate("t", 1, 1, "retention.ms=3600000", "segment.ms=5000"))[0].ErrorCode, nil)
	equal(t, "the age", nativeTopic(t, b, "t").GetConfig().GetRetention().GetAge().AsDuration(), time.Hour)
	expectCode(t, "setting", w.editConfigs(editRequest("t", kmsg.IncrementalAlterConfigOpSet, "flush.ms=1", "preallocate=true")), nil)
	expectCode(t, "deleting", w.editConfigs(editRequest("t", kmsg.IncrementalAlterConfigOpDelete, "preallocate")), nil)
	for want, req := range map[*kerr.Error]*kmsg.IncrementalAlterConfigsRequest{
		kerr.InvalidConfig:           editRequest("t", kmsg.IncrementalAlterConfigOpSet, "flush.ms=2", "unknown=1"),
		kerr.InvalidRequest:          editRequest("t", kmsg.IncrementalAlterConfigOpSet, "flush.ms=2", "flush.ms=3"),
		kerr.UnknownTopicOrPartition: editRequest("u", kmsg.IncrementalAlterConfigOpSet, "flush.ms=2"),
	} {
		expectCode(t, "a bad edit", w.editConfigs(req), want)
	}
	equal(t, "the overrides", w.topicOverrides("t"), "flush.ms=1,retention.ms=3600000,segment.ms=5000")

	untilAcked := &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}}}
	must(nativeClient(t, b).Admin().UpdateTopic(patient(t), "t", untilAcked))(t)
	b.Crash()
	b.Start()
	w = dial(t, b)
	equal(t, "what is stored", nativeTopic(t, b, "t").GetKafkaConfigs(), map[string]string{"flush.ms": "1", "segment.ms": "5000"})
	retention := w.describeConfigs(kmsg.ConfigResourceTypeTopic, "t", "retention.ms").Configs
	equal(t, "retention.ms", fmt.Sprint(len(retention), *retention[0].Value, retention[0].ReadOnly), "1-1true")
	equal(t, "its default", *retention[0].ConfigSynonyms[1].Value, "604800000")

	expectCode(t, "writing back", w.replaceConfigs("t", "retention.ms=-1", "flush.ms=7"), nil)
	equal(t, "the overrides", w.topicOverrides("t"), "flush.ms=7,retention.ms=-1")
	expectCode(t, "giving it an age", w.replaceConfigs("t", "retention.ms=1000"), kerr.InvalidConfig)
	expectCode(t, "replacing with nothing", w.replaceConfigs("t"), nil)
	equal(t, "until-acked", nativeTopic(t, b, "t").GetConfig().GetRetention().GetUntilAcked(), true)
}

func TestOnlyTopicsGroupsAndBrokersHaveConfigs(t *testing.T) {
	t.Parallel()
	w := dial(t, testbroker.Start(t, server.Config{AutoCreateTopics: true}))
	forAll := w.describeConfigs(kmsg.ConfigResourceTypeBroker, "")
	expectCode(t, "the configs of all brokers", forAll.ErrorCode, nil)
	equal(t, "their number", len(forAll.Configs), 0)
	autoCreate := w.describeConfigs(kmsg.ConfigResourceTypeBroker, "1", "auto.create.topics.enable").Configs[0]
	equal(t, "a flag", []any{*autoCreate.Value, autoCreate.ReadOnly, autoCreate.Source}, []any{"true", true, kmsg.ConfigSourceStaticBrokerConfig})
	expectCode(t, "a broker's name", w.describeConfigs(kmsg.ConfigResourceTypeBroker, "one").ErrorCode, kerr.InvalidRequest)
	expectCode(t, "a bad topic name", w.describeConfigs(kmsg.ConfigResourceTypeTopic, "").ErrorCode, kerr.InvalidTopicException)

	others := []kmsg.ConfigResourceType{kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics, -1}
	for _, kind := range others {
		expectCode(t, "describing a "+kind.String(), w.describeConfigs(kind, "1").ErrorCode, kerr.InvalidRequest)
	}
	for _, kind := range append(others, kmsg.ConfigResourceTypeBroker) {
		req := editRequest("1", kmsg.IncrementalAlterConfigOpSet, "log.retention.ms=1")
		req.Resources[0].ResourceType = kind
		expectCode(t, "changing a "+kind.String(), w.editConfigs(req), kerr.InvalidRequest)
	}
}

func TestTheLowerLimitOnARecordApplies(t *testing.T) {
	t.Parallel()
	w := dial(t, testbroker.Start(t, server.Config{}))
	for _, config := range []string{"max.message.bytes", "max.decompressed.message.bytes"} {
		w.createTopics(topicToCreate(config, 1, 1, config+"=2000"))
		expectCode(t, "a small record", w.produce(config, 0, batchOf(unnumbered, strings.Repeat("x", 2000))).ErrorCode, nil)
		expectCode(t, "a large record", w.produce(config, 0, batchOf(unnumbered, strings.Repeat("x", 2001))).ErrorCode, kerr.MessageTooLarge)
	}
}

func TestTimestampConfigsApplyToProducers(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t, server.Config{})
	w := dial(t, b)
	limits := []string{"message.timestamp.before.max.ms=3600000", fmt.Sprint("message.timestamp.after.max.ms=", int64(math.MaxInt64-1))}
	w.createTopics(topicToCreate("limited", 1, 1, limits...), topicToCreate("stamped", 1, 1, limits[0], "message.timestamp.type=LogAppendTime"))
	began := time.Now().Truncate(time.Millisecond)

	// These batches have a timestamp in 1970.
	expectCode(t, "an old timestamp", w.produce("limited", 0, batchOf(unnumbered, "x")).ErrorCode, kerr.InvalidTimestamp)
	stamped := w.produce("stamped", 0, batchOf(unnumbered, "x"))
	client := kafkaClient(t, b, kgo.ConsumeTopics("stamped"))
	got := poll(t, client, 1)[0]
	if got.Attrs.TimestampType() != 1 || got.Timestamp.Before(began) || got.Timestamp.UnixMilli() != stamped.LogAppendTime {
		t.Errorf("got the timestamp %v of type %d, and the producer was told %d", got.Timestamp, got.Attrs.TimestampType(), stamped.LogAppendTime)
	}

	tomorrow := func() *kgo.Record { return &kgo.Record{Topic: "limited", Timestamp: began.Add(24 * time.Hour)} }
	must(client.ProduceSync(patient(t), tomorrow()).First())(t)
	expectCode(t, "limiting", w.editConfigs(editRequest("limited", kmsg.IncrementalAlterConfigOpSet, "message.timestamp.after.max.ms=3600000")), nil)
	equal(t, "a late timestamp", client.ProduceSync(patient(t), tomorrow()).FirstErr(), error(kerr.InvalidTimestamp))
}

func TestDeleteRecordsTrimsEachPartitionSeparately(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 4))
	for partition := range int32(4) {
		w.produce("t", partition, batchOf(unnumbered, "a", "b", "c"))
	}
	results := w.deleteRecords("t", 2, -1, 4, -2, 0)
	for i, want := range []*kerr.Error{nil, nil, kerr.OffsetOutOfRange, kerr.OffsetOutOfRange, kerr.UnknownTopicOrPartition} {
		expectCode(t, fmt.Sprint("partition ", i), results[i].ErrorCode, want)
		equal(t, "the low watermark", results[i].LowWatermark, []int64{2, 3, -1, -1, -1}[i])
	}
	equal(t, "an earlier offset", w.deleteRecords("t", 1)[0].LowWatermark, int64(2))
	expectCode(t, "a group's own topic", w.deleteRecords("_dlq.g", 0)[0].ErrorCode, kerr.InvalidTopicException)

	fetched := call[*kmsg.FetchResponse](w, fetchRequest("t", 2, 2, 0)).Topics[0].Partitions
	equal(t, "the start", fetched[0].LogStartOffset, int64(2))
	expectCode(t, "reading a deleted record", fetched[1].ErrorCode, kerr.OffsetOutOfRange)
	equal(t, "the partition that was refused", valuesIn(t, fetched[2]), []string{"a", "b", "c"})
}

// logSizes returns the replicas that a broker lists, and whether each has more than size bytes.
func (w *wire) logSizes(size int64, topics []kmsg.DescribeLogDirsRequestTopic) (listed []string) {
	w.t.Helper()
	for _, topic := range call[*kmsg.DescribeLogDirsResponse](w, &kmsg.DescribeLogDirsRequest{Version: 4, Topics: topics}).Dirs[0].Topics {
		for _, p := range topic.Partitions {
			listed = append(listed, fmt.Sprint(topic.Topic, "-", p.Partition, " ", p.Size > size))
		}
	}
	return listed
}

func TestEveryBrokerServesAdminRequests(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	for i, b := range brokers {
		w, next, name := dial(t, b), dial(t, brokers[(i+1)%3]), fmt.Sprint("t", i)
		created := w.createTopics(
			topicToCreate(name, 1, -1, "min.insync.replicas=2"), topicToCreate("all", 1, -1, "min.insync.replicas=3"),
			topicToCreate("\xff", 1, 1), topicToCreate("bytes", 1, 1, "\xff=\xff"))
		for i, want := range []*kerr.Error{nil, kerr.InvalidConfig, kerr.InvalidTopicException, kerr.InvalidConfig} {
			expectCode(t, created[i].Topic, created[i].ErrorCode, want)
		}
		equal(t, "the replicas", created[0].ReplicationFactor, int16(3))
		expectCode(t, "growing", w.growTopic(name, 2, false), nil)
		expectCode(t, "editing", w.editConfigs(editRequest(name, kmsg.IncrementalAlterConfigOpSet, "flush.ms=1")), nil)
		equal(t, "the overrides at another broker", next.topicOverrides(name), "flush.ms=1,min.insync.replicas=2")

		w.produce(name, 0, batchOf(unnumbered, strings.Repeat("x", 9000), "y"))
		eventually(t, "the replica has the records", func() bool {
			return fmt.Sprint(w.logSizes(9000, nil)) == fmt.Sprintf("[%s-0 true %[1]s-1 false]", name)
		})
		equal(t, "one replica", w.logSizes(9000, []kmsg.DescribeLogDirsRequestTopic{{Topic: name, Partitions: []int32{1, 7}}}), []string{name + "-1 false"})
		equal(t, "the low watermark", w.deleteRecords(name, 1)[0].LowWatermark, int64(1))
		expectCode(t, "a name that is not text", w.deleteRecords("\xff", 1)[0].ErrorCode, kerr.UnknownTopicOrPartition)

		configs := w.describeConfigs(kmsg.ConfigResourceTypeBroker, "2", "default.replication.factor", "node.id").Configs
		equal(t, "the configs of broker 2", []string{*configs[0].Value, *configs[1].Value}, []string{"3", "2"})
		expectCode(t, "an unknown broker", w.describeConfigs(kmsg.ConfigResourceTypeBroker, "4").ErrorCode, kerr.InvalidRequest)
		expectCode(t, "deleting", w.deleteTopic(kmsg.DeleteTopicsRequestTopic{TopicID: created[0].TopicID}).ErrorCode, nil)
	}

	// With no controller nothing is changed, so the client may send the whole request again.
	brokers[1].Stop()
	brokers[2].Stop()
	w := dial(t, brokers[0])
	req := &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{topicToCreate("late", 1, 1)}}
	expectCode(t, "with no majority", call[*kmsg.CreateTopicsResponse](w, req).Topics[0].ErrorCode, kerr.NotController)
}

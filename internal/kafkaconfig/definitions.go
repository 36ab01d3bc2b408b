package kafkaconfig

import (
	"math"
	"slices"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/topicconfig"
)

const (
	retentionMs        = "retention.ms"
	retentionBytes     = "retention.bytes"
	maxDecompressed    = "max.decompressed.message.bytes"
	timestampType      = "message.timestamp.type"
	timestampBeforeMax = "message.timestamp.before.max.ms"
	timestampAfterMax  = "message.timestamp.after.max.ms"

	unlimited = math.MaxInt64
	// largestArray is the most bytes that Kafka can decompress a record to.
	largestArray = math.MaxInt32 - 8

	noEffect      = "It is stored and reported, and has no effect on Arus."
	untilAckedDoc = "The topic is until-acked. It keeps records until its groups have settled them, and refuses new ones at its size limit. " +
		"Use `arus topic update` to change that."
)

var errUntilAcked = invalid("the topic keeps records until they are acked, which Kafka's configs cannot express; use `arus topic update`")

// A definition is one of Kafka's topic configs.
type definition struct {
	name string
	format
	fallback string // the default; for min.insync.replicas it depends on the topic
	doc      string
	// get and set convert to and from the topic's settings. They are nil for a config that is only stored.
	get func(*arusv1.TopicConfig) string
	set func(c *arusv1.TopicConfig, value string) error
}

// definitions has the topic configs of Kafka 4, in the order of their names.
var definitions = slices.SortedFunc(slices.Values(slices.Concat(withMeaning, ofCompaction, onlyStored)), func(a, b definition) int {
	return strings.Compare(a.name, b.name)
})

var withMeaning = []definition{
	{
		name: retentionMs, format: long(-1), fallback: text(topicconfig.DefaultAge.Milliseconds()), get: getAge, set: setAge,
		doc: "How long records are kept, by the broker's time; -1 is for ever. Records that a queue group has yet to settle are kept longer.",
	},
	{
		name: retentionBytes, format: long(math.MinInt64), fallback: "-1", get: getSizeLimit, set: setSizeLimit,
		doc: "The size above which a partition deletes its oldest segments; -1 is no limit.",
	},
	{
		name: "segment.bytes", format: integer(topicconfig.MinSegmentBytes, math.MaxInt32), fallback: text[int64](topicconfig.MaxSegmentBytes),
		get: func(c *arusv1.TopicConfig) string { return text(c.GetSegmentBytes()) },
		set: func(c *arusv1.TopicConfig, value string) error {
			c.SegmentBytes = new(min(number(value), topicconfig.MaxSegmentBytes))
			return nil
		},
		doc: "The size at which a segment is sealed. A value above 1 GiB acts as 1 GiB.",
	},
	{
		name: "max.message.bytes", format: integer(topicconfig.MinRecordBytes, batch.MaxRecordBytes), fallback: text[int64](batch.DefaultMaxRecordBytes),
		get: func(c *arusv1.TopicConfig) string { return text(c.GetMaxRecordBytes()) },
		set: func(c *arusv1.TopicConfig, value string) error {
			c.MaxRecordBytes = new(int32(number(value)))
			return nil
		},
		doc: "The size of the largest record, before compression.",
	},
	{
		name: maxDecompressed, format: integer(1, largestArray), fallback: text[int64](largestArray),
		doc: "A further limit on the records of Kafka's producers, if it is below max.message.bytes.",
	},
	{
		name: "min.insync.replicas", format: integer(1, math.MaxInt32), get: getMajority, set: checkMajority,
		doc: "Every write waits for a majority of the replicas, whatever this value and the producer's acks.",
	},
	{
		name: timestampType, format: oneOf("CreateTime", "LogAppendTime"), fallback: "CreateTime",
		doc: "Whether the records of Kafka's producers keep their own timestamps, or get the time of their append.",
	},
	{
		name: timestampBeforeMax, format: long(0), fallback: text[int64](unlimited),
		doc: "How far before the broker's time the timestamp of a Kafka producer's record may be.",
	},
	{
		name: timestampAfterMax, format: long(0), fallback: text[int64](unlimited),
		doc: "How far after the broker's time the timestamp of a Kafka producer's record may be.",
	},
	{
		name: "unclean.leader.election.enable", fallback: "false",
		format: boolean.only("false", "a replica that lacks acknowledged records is never elected; see `arus cluster recover`"),
		doc:    "A partition that has lost most of its replicas stays offline until they return or the cluster is recovered.",
	},
	{
		name: "remote.storage.enable", format: boolean.only("false", "this broker has no tiered storage"), fallback: "false",
		doc: "All records are on the brokers' disks.",
	},
}

// onlyStored are the configs that tune Kafka's files and replication, or features that cannot be turned on here.
var onlyStored = []definition{
	stored("compression.type", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), "producer"),
	stored("compression.gzip.level", integer(-1, 9), "-1"),
	stored("compression.lz4.level", integer(1, 17), "9"),
	stored("compression.zstd.level", integer(-131072, 22), "3"),

	stored("file.delete.delay.ms", long(0), "60000"),
	stored("flush.messages", long(1), text[int64](unlimited)),
	stored("flush.ms", long(0), text[int64](unlimited)),
	stored("index.interval.bytes", integer(0, math.MaxInt32), "4096"),
	stored("preallocate", boolean, "false"),
	stored("segment.index.bytes", integer(4, math.MaxInt32), "10485760"),
	stored("segment.jitter.ms", long(0), "0"),

	stored("follower.replication.throttled.replicas", list(throttledReplica), ""),
	stored("leader.replication.throttled.replicas", list(throttledReplica), ""),

	stored("errors.deadletterqueue.group.enable", boolean, "false"),

	stored("local.retention.bytes", long(-2), "-2"),
	stored("local.retention.ms", long(-2), "-2"),
	stored("remote.copy.lag.bytes", long(-1), "-1"),
	stored("remote.copy.lag.ms", long(-1), "0"),
	stored("remote.log.copy.disable", boolean, "false"),
	stored("remote.log.delete.on.disable", boolean, "false"),
}

func stored(name string, f format, fallback string) definition {
	return definition{name: name, format: f, fallback: fallback, doc: noEffect}
}

func find(name string) (definition, bool) {
	i, found := slices.BinarySearchFunc(definitions, name, func(d definition, name string) int { return strings.Compare(d.name, name) })
	if !found {
		return definition{}, false
	}
	return definitions[i], true
}

func (d definition) valueIn(topic *arusv1.Topic) string {
	if value, stored := topic.GetKafkaConfigs()[d.name]; stored {
		return value
	}
	if d.get != nil {
		return d.get(topic.GetConfig())
	}
	return d.fallback
}

func (d definition) defaultIn(c *arusv1.TopicConfig) string {
	if d.fallback == "" && d.get != nil {
		return d.get(c)
	}
	return d.fallback
}

// lockedIn reports whether the config is part of an until-acked topic's retention. Kafka has no such retention, so its
// tools cannot know what changing it would delete.
func (d definition) lockedIn(c *arusv1.TopicConfig) bool {
	return c.GetRetention().GetUntilAcked() && isRetention(d.name)
}

// enforce changes the setting that a config stands for. The value that the setting is reported as changes nothing, so
// writing back what was read is always safe.
func (d definition) enforce(topic *arusv1.Topic, value string) error {
	switch c := topic.GetConfig(); {
	case d.set == nil || value == d.valueIn(topic) || value == d.get(c):
		return nil
	case d.lockedIn(c):
		return errUntilAcked
	default:
		return d.set(c, value)
	}
}

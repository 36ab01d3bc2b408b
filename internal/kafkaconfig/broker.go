package kafkaconfig

import (
	"slices"
	"strconv"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// brokerNames has, for some topic configs, the broker config that gives the default.
var brokerNames = map[string]string{
	"cleanup.policy":                 "log.cleanup.policy",
	"compression.type":               "compression.type",
	"max.message.bytes":              "message.max.bytes",
	"min.insync.replicas":            "min.insync.replicas",
	"segment.bytes":                  "log.segment.bytes",
	"unclean.leader.election.enable": "unclean.leader.election.enable",
	retentionBytes:                   "log.retention.bytes",
	retentionMs:                      "log.retention.ms",
	timestampAfterMax:                "log.message.timestamp.after.max.ms",
	timestampBeforeMax:               "log.message.timestamp.before.max.ms",
	timestampType:                    "log.message.timestamp.type",
}

// A Broker has the settings of a broker that Kafka has configs for.
type Broker struct {
	NodeID        uint64
	TopicDefaults *arusv1.TopicConfig
	// AutoCreateTopics is nil if it is unknown.
	AutoCreateTopics *bool
}

// Describe returns the broker's configs, in the order of their names. All are read-only.
func (b Broker) Describe() []Entry {
	var entries []Entry
	add := func(name string, kind Type, value, fallback, doc string) {
		entries = append(entries, Entry{Name: name, Type: kind, Value: value, Default: fallback, Set: value != fallback, ReadOnly: true, Doc: doc})
	}
	for _, e := range Describe(&arusv1.Topic{Config: b.TopicDefaults}) {
		if name := brokerNames[e.Name]; name != "" {
			add(name, e.Type, e.Value, e.Value, "The default of "+e.Name+".")
		}
	}
	partitions, replicas := text(b.TopicDefaults.GetPartitions()), text(b.TopicDefaults.GetReplicas())
	add("num.partitions", Int, partitions, partitions, "The partitions of a topic that does not ask for a number.")
	add("default.replication.factor", Int, replicas, replicas, "It is 3 or the number of brokers, whichever is smaller.")
	add("delete.topic.enable", Boolean, "true", "true", "Topics can be deleted.")
	for _, name := range []string{"broker.id", "node.id"} {
		add(name, Int, strconv.FormatUint(b.NodeID, 10), "-1", "The flag --node-id.")
	}
	if b.AutoCreateTopics != nil {
		add("auto.create.topics.enable", Boolean, strconv.FormatBool(*b.AutoCreateTopics), "false", "The flag --auto-create-topics.")
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}

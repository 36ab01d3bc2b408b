package differential

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// newTopic takes configs as names and values by turns.
func newTopic(name string, partitions int32, replicas int16, configs ...string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for pair := range slices.Chunk(configs, 2) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: pair[0], Value: &pair[1]})
	}
	return topic
}

func createRequest(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: 10_000}
}

func createTopics(s *session) {
	// create compares only the configs that the request sets. The script for configs compares the defaults.
	create := func(step string, req *kmsg.CreateTopicsRequest) {
		res := prepare[*kmsg.CreateTopicsResponse](s, req)
		for i := range res.Topics {
			res.Topics[i].Configs = slices.DeleteFunc(res.Topics[i].Configs, func(c kmsg.CreateTopicsResponseTopicConfig) bool {
				return kmsg.ConfigSource(c.Source) != kmsg.ConfigSourceDynamicTopicConfig
			})
		}
		s.record(step, res, true)
	}
	// validate creates nothing, so that a topic that only one broker takes changes no later answer.
	validate := func(step string, topics ...kmsg.CreateTopicsRequestTopic) {
		req := createRequest(topics...)
		req.ValidateOnly = true
		create(step, req)
	}
	name, other := s.name("a.b"), s.name("other")
	create("a topic", createRequest(newTopic(name, 2, 1, "retention.ms", "3600000", "min.insync.replicas", "1")))
	create("a topic that exists", createRequest(newTopic(name, 2, 1)))
	create("the broker's defaults", createRequest(newTopic(s.name("defaults"), -1, -1)))
	create("one good and one bad", createRequest(newTopic(s.name("good"), 1, 1), newTopic(other, 0, 1)))
	validate("only validating", newTopic(other, 1, 1))
	validate("validating a topic that exists", newTopic(name, 1, 1))
	validate("no topics")
	validate("a topic twice", newTopic(other, 1, 1), newTopic(other, 1, 1))
	validate("an illegal name", newTopic(s.name("a b"), 1, 1))
	validate("an empty name", newTopic("", 1, 1))
	validate("the name ..", newTopic("..", 1, 1))
	validate("too long a name", newTopic(s.name(strings.Repeat("x", 250-len(s.prefix))), 1, 1))
	validate("a name that differs in . and _", newTopic(s.name("a_b"), 1, 1))
	validate("a name that differs in case", newTopic(s.name("A.B"), 1, 1))
	validate("a name under _dlq.", newTopic("_dlq."+other, 1, 1))
	validate("negative partitions", newTopic(other, -2, 1))
	validate("no replicas", newTopic(other, 1, 0))
	validate("more replicas than brokers", newTopic(other, 1, 2))
	for _, config := range [][]string{
		{"no.such.config", "1"}, {"retention.ms", "soon"}, {"retention.ms", "-1"}, {"retention.ms", "-2"}, {"retention.ms", "0"},
		{"retention.bytes", "1000000"}, {"segment.bytes", "10"}, {"segment.ms", "60000"}, {"max.message.bytes", "100000000"},
		{"cleanup.policy", "delete"}, {"cleanup.policy", "compact"}, {"cleanup.policy", "shred"}, {"compression.type", "producer"},
		{"compression.type", "zstd"}, {"message.timestamp.type", "Never"}, {"min.insync.replicas", "0"}, {"unclean.leader.election.enable", "true"},
	} {
		validate(strings.Join(config, "="), newTopic(other, 1, 1, config...))
	}
	topic := newTopic(other, 1, 1)
	topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms"}}
	validate("a null config", topic)
	topic = newTopic(other, -1, -1)
	topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{nodeID}}}
	validate("assigned replicas", topic)
	topic.NumPartitions = 1
	validate("assigned replicas and a count", topic)

	s.settle()
	s.ask("the topics created", metadataRequest(name, s.name("defaults"), s.name("good"), other))
}

func changeTopics(s *session) {
	topic, missing := s.topic("t", 2), s.name("missing")
	s.store(topic, 0, batchOf("a"))
	grow := func(step string, validateOnly bool, topics ...kmsg.CreatePartitionsRequestTopic) {
		s.ask(step, &kmsg.CreatePartitionsRequest{Topics: topics, TimeoutMillis: 10_000, ValidateOnly: validateOnly})
	}
	type to = kmsg.CreatePartitionsRequestTopic
	grow("more", false, to{Topic: topic, Count: 3})
	grow("as many", false, to{Topic: topic, Count: 3})
	grow("fewer", false, to{Topic: topic, Count: 1})
	grow("only validating", true, to{Topic: topic, Count: 5})
	grow("a missing topic", false, to{Topic: missing, Count: 5})
	grow("a topic twice", false, to{Topic: topic, Count: 4}, to{Topic: topic, Count: 4})
	grow("a compacted topic", true, to{Topic: s.topic("compacted", 1, "cleanup.policy", "compact"), Count: 2})
	grow("assigned replicas", true, to{Topic: topic, Count: 4, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{nodeID}}}})
	s.settle()
	s.ask("a topic that has grown", metadataRequest(topic))

	s.ask("some partitions", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: []int32{0, 1, 9}}}})
	s.ask("a missing topic", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: missing, Partitions: []int32{0}}}})
	s.ask("no topics", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}})

	remove := func(step string, names ...string) {
		req := &kmsg.DeleteTopicsRequest{TopicNames: names, TimeoutMillis: 10_000}
		for _, name := range names {
			req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
		}
		s.ask(step, req)
	}
	remove("a missing topic", missing)
	remove("an illegal name", s.name("a b"))
	remove("a topic twice", topic, topic)
	remove("a topic", topic)
	if s.version(kmsg.DeleteTopics) >= 6 {
		removeByID := func(step string, topic kmsg.DeleteTopicsRequestTopic) {
			s.ask(step, &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{topic}, TimeoutMillis: 10_000})
		}
		name := s.topic("u", 1)
		id := s.describe(name).TopicID
		removeByID("both a name and an id", kmsg.DeleteTopicsRequestTopic{Topic: &name, TopicID: id})
		removeByID("neither a name nor an id", kmsg.DeleteTopicsRequestTopic{})
		removeByID("an unknown id", kmsg.DeleteTopicsRequestTopic{TopicID: unknownID})
		removeByID("an id", kmsg.DeleteTopicsRequestTopic{TopicID: id})
	}
	s.settle()
	s.ask("a deleted topic", metadataRequest(topic))
	s.ask("a deleted topic", fetchRequest(topic, 0, 0))
	s.ask("a topic created again", listOffsetsRequest(s.topic("t", 1), 0, latest))
}

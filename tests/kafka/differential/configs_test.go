package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	ofTopic  = kmsg.ConfigResourceTypeTopic
	ofBroker = kmsg.ConfigResourceTypeBroker
)

func describeRequest(kind kmsg.ConfigResourceType, name string, configs ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: configs}}}
}

func describeConfigs(s *session) {
	topic := s.topic("t", 1, "retention.ms", "3600000")
	s.ask("all of a topic's", describeRequest(ofTopic, topic))
	s.ask("some of a topic's", describeRequest(ofTopic, topic, "retention.ms", "cleanup.policy", "no.such.config"))
	req := describeRequest(ofTopic, topic, "retention.ms", "cleanup.policy")
	req.IncludeSynonyms = true
	s.ask("synonyms", req)
	s.ask("a missing topic", describeRequest(ofTopic, s.name("missing")))
	s.ask("an illegal name", describeRequest(ofTopic, s.name("a b")))
	s.ask("some of a broker's", describeRequest(ofBroker, fmt.Sprint(nodeID), "auto.create.topics.enable", "num.partitions", "default.replication.factor"))
	s.ask("the brokers' defaults", describeRequest(ofBroker, "", "num.partitions"))
	s.ask("a missing broker", describeRequest(ofBroker, "99", "num.partitions"))
	s.ask("a broker's id that is no number", describeRequest(ofBroker, "one"))
	s.ask("a group's", describeRequest(kmsg.ConfigResourceTypeGroupConfig, s.name("g"), "consumer.session.timeout.ms"))
	s.ask("an unknown type", describeRequest(99, topic))
}

func alterConfigs(s *session) {
	topic, missing := s.topic("t", 1, "retention.ms", "3600000"), s.name("missing")
	show := func(step string) {
		s.settle()
		s.ask(step, describeRequest(ofTopic, topic, "retention.ms", "retention.bytes", "segment.ms", "cleanup.policy"))
	}

	type change = kmsg.IncrementalAlterConfigsRequestResourceConfig
	set := func(name, value string) change { return change{Name: name, Value: &value} }
	alter := func(step string, validateOnly bool, kind kmsg.ConfigResourceType, name string, changes ...change) {
		s.ask(step, &kmsg.IncrementalAlterConfigsRequest{
			ValidateOnly: validateOnly,
			Resources:    []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kind, ResourceName: name, Configs: changes}},
		})
	}
	alter("setting", false, ofTopic, topic, set("retention.bytes", "5000000"), set("segment.ms", "60000"))
	alter("only validating", true, ofTopic, topic, set("retention.ms", "7200000"))
	alter("one good and one bad", false, ofTopic, topic, set("retention.ms", "7200000"), set("segment.ms", "soon"))
	show("after setting")
	alter("deleting", false, ofTopic, topic, change{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete})
	show("after deleting")
	alter("no changes", true, ofTopic, topic)
	alter("an unknown config", true, ofTopic, topic, set("no.such.config", "1"))
	alter("deleting an unknown config", false, ofTopic, topic, change{Name: "no.such.config", Op: kmsg.IncrementalAlterConfigOpDelete})
	alter("a config twice", true, ofTopic, topic, set("retention.ms", "1000"), set("retention.ms", "2000"))
	alter("a null value", true, ofTopic, topic, change{Name: "retention.ms"})
	alter("appending to a list", true, ofTopic, topic, change{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("delete")})
	alter("subtracting from a list", true, ofTopic, topic, change{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpSubtract, Value: new("compact")})
	alter("appending to a number", true, ofTopic, topic, change{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("1")})
	alter("an unknown operation", true, ofTopic, topic, change{Name: "retention.ms", Op: 9, Value: new("1")})
	alter("a missing topic", false, ofTopic, missing, set("retention.ms", "1000"))
	alter("a broker's", true, ofBroker, "", set("log.retention.ms", "3600000"))
	alter("an unknown type", true, 99, topic, set("retention.ms", "1000"))

	// replace takes names and values by turns.
	replace := func(step string, validateOnly bool, name string, configs ...string) {
		resource := kmsg.AlterConfigsRequestResource{ResourceType: ofTopic, ResourceName: name}
		for pair := range slices.Chunk(configs, 2) {
			resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: pair[0], Value: &pair[1]})
		}
		s.ask(step, &kmsg.AlterConfigsRequest{ValidateOnly: validateOnly, Resources: []kmsg.AlterConfigsRequestResource{resource}})
	}
	replace("replacing", false, topic, "retention.ms", "60000")
	replace("only validating", true, topic, "retention.ms", "120000")
	replace("an unknown config", false, topic, "no.such.config", "1")
	replace("a bad value", false, topic, "retention.ms", "soon")
	replace("a config twice", true, topic, "retention.ms", "1000", "retention.ms", "2000")
	replace("a missing topic", false, missing, "retention.ms", "1000")
	show("after replacing")
}

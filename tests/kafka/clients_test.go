package kafka

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// codecs are in the order of their numbers in a batch's attributes.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// A client is a program that uses one of Kafka's libraries. Its records are lines of key=value.
type client struct {
	name   string
	target string // of the Makefile, which installs it
	codecs []string
	// produce sends its input, and consume prints and commits a group's next count records.
	produce func(server, topic, codec string) *exec.Cmd
	consume func(server, topic, group, count string) *exec.Cmd
}

// driver returns a client whose program is in the folder clients.
func driver(name, target string, codecs []string, words ...string) client {
	command := func(args ...string) *exec.Cmd { return exec.Command(words[0], slices.Concat(words[1:], args)...) }
	return client{
		name: name, target: target, codecs: codecs,
		produce: func(server, topic, codec string) *exec.Cmd { return command("produce", server, topic, codec) },
		consume: func(server, topic, group, count string) *exec.Cmd {
			return command("consume", server, topic, group, count)
		},
	}
}

func librdkafka(protocol string) client {
	path := "PYTHONPATH=" + inRepository("bin/kafka/python")
	return driver("librdkafka-"+protocol, "bin/kafka/python", codecs, "env", path, "python3", "clients/python/client.py", protocol)
}

var clients = []client{
	librdkafka("classic"),
	librdkafka("consumer"),
	driver("sarama", "bin/kafka/go-clients", codecs, inRepository("bin/kafka/go-clients"), "sarama"),
	driver("kafka-go", "bin/kafka/go-clients", codecs, inRepository("bin/kafka/go-clients"), "kafka-go"),
	driver("kafkajs", "tests/kafka/clients/node/node_modules/.installed", []string{"none", "gzip"}, "node", "clients/node/client.mjs"),
	{
		name: "kcat", target: "kcat", codecs: codecs,
		produce: func(server, topic, codec string) *exec.Cmd {
			return exec.Command("kcat", "-b", server, "-P", "-t", topic, "-K=", "-z", codec)
		},
		consume: func(server, topic, group, count string) *exec.Cmd {
			return exec.Command("kcat", "-b", server, "-G", group, "-X", "auto.offset.reset=earliest", "-c", count, "-K=", topic)
		},
	},
}

func TestClientsProduceAndConsumeInAGroup(t *testing.T) {
	for _, cl := range clients {
		testtool.Make(t, cl.target, "tests/kafka/clients/go")
	}
	onOneBrokerAndThree(t, func(t *testing.T, c cluster) {
		for _, cl := range clients {
			for _, codec := range cl.codecs {
				t.Run(cl.name+"/"+codec, func(t *testing.T) {
					t.Parallel()
					produceAndConsume(t, c, cl, codec)
				})
			}
		}
	})
}

// produceAndConsume has two rounds, so that the second consumer must go on from the commits of the first.
func produceAndConsume(t *testing.T, c cluster, cl client, codec string) {
	const rounds, count = 2, 300
	name := cl.name + "-" + codec // of the topic and the group
	c.createTopic(t, name, 3)
	for round := range rounds {
		sent := keyedLines(round*count, count)
		start(t, cl.produce(c.addr(), name, codec), sent).Succeeds()
		read := start(t, cl.consume(c.addr(), name, name, fmt.Sprint(count)), "").Succeeds()
		equal(t, "the records read", valuesByKey(read), valuesByKey(sent))
		equal(t, "committed", c.committed(t, name), (round+1)*count)
	}
	// A client that doubts the broker's versions turns compression off, and says nothing.
	equal(t, "the codecs of the topic's batches", codecsIn(t, c, name, rounds*count), []string{codec})
	equal(t, "the records that Arus's own client reads", strings.Count(c.arus(t, "", "consume", name), "\n"), rounds*count)
}

// codecsIn returns the codecs that a topic's first count records are fetched in.
func codecsIn(t *testing.T, c cluster, topic string, count int) (found []string) {
	for _, r := range poll(t, kafkaClient(t, c.addr(), kgo.ConsumeTopics(topic)), count) {
		found = append(found, codecs[r.Attrs.CompressionType()])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestKcatListsBrokersAndTopics(t *testing.T) {
	testtool.Make(t, "kcat")
	onOneBrokerAndThree(t, func(t *testing.T, c cluster) {
		c.createTopic(t, "orders", 2)
		listing := start(t, exec.Command("kcat", "-b", c.addr(), "-L"), "").Succeeds()
		contains(t, listing, fmt.Sprintf(" %d brokers:", len(c)), "(controller)", `topic "orders" with 2 partitions:`, "partition 1, leader ")
		for i, broker := range c {
			contains(t, listing, fmt.Sprintf("broker %d at %s", i+1, broker.Addr))
		}
	})
}

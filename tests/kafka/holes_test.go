package kafka

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// A layout is the batches of a partition. Each letter is a record's key.
//
// The key x is overwritten and then deleted, and its tombstone is dropped. The key e is erased. The others' records stay.
// The key L has a value that is larger than a client asks for in one fetch.
type layout struct {
	name    string
	batches []string
}

var layouts = []layout{
	{"tombstone-last", []string{"xx", "x", "xaxbx", "x", "e", "xx", "c", "dx", "x"}},
	{"erased-last", []string{"ea", "b", "cee"}},
	{"before-a-large-record", []string{"ax", "xx", "L", "x"}},
	{"no-record-left", []string{"xx", "e"}},
}

// javaConsumer is kafka-clients, in Kafka's console consumer.
func javaConsumer(protocol string) client {
	return client{name: "java-" + protocol, target: kafkaJars, consume: func(server, topic, group, count string) *exec.Cmd {
		return java(inRepository(kafkaJars+"/*"), consoleConsumer, "--bootstrap-server", server, "--topic", topic, "--group", group,
			"--from-beginning", "--max-messages", count, "--command-property", "group.protocol="+protocol,
			"--formatter-property", "print.key=true", "--formatter-property", "key.separator==")
	}}
}

// stopAtTheLastRecord names the clients that cannot pass offsets with no record. They wait after the last record instead.
var stopAtTheLastRecord = []string{"kafka-go", "kafkajs"}

func TestClientsReadPastHoles(t *testing.T) {
	readers := append(slices.Clone(clients), javaConsumer("classic"), javaConsumer("consumer"))
	for _, cl := range readers {
		testtool.Make(t, cl.target, "tests/kafka/clients/go")
	}
	tapAddr := testport.Reserve(t)
	c := startCluster(t, 1, "--kafka-advertise", tapAddr)
	tap := startFetchTap(t, tapAddr, c.addr())
	for _, cl := range readers {
		for _, l := range layouts {
			for name, codec := range map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "gzip": kgo.GzipCompression()} {
				t.Run(cl.name+"/"+l.name+"/"+name, func(t *testing.T) {
					t.Parallel()
					readPastHoles(t, c, tap, cl, makeHoles(t, c, cl.name+"-"+l.name+"-"+name, l, codec))
				})
			}
		}
	}
}

// readPastHoles has a client read a topic, wait at its end, and get the record that comes next.
func readPastHoles(t *testing.T, c cluster, tap *fetchTap, cl client, topic holedTopic) {
	consumer := start(t, cl.consume(c.addr(), topic.name, topic.name, fmt.Sprint(len(topic.lines)+1)), "")
	end := topic.end
	if slices.Contains(stopAtTheLastRecord, cl.name) {
		end = topic.afterLastRecord
	}
	// The second fetch shows what the client made of the answer to the first.
	eventually(t, "the client has fetched twice at the end", func() bool {
		return tap.fetchesFrom(topic.name, end) >= 2 || !consumer.Running()
	})
	c.arus(t, "next", "produce", topic.name, "--key", "n")
	equal(t, "the records read", strings.Fields(consumer.Succeeds()), append(topic.lines, "n=next"))
	equal(t, "committed", int64(c.committed(t, topic.name)), topic.end+1)
}

// A holedTopic has one partition with a layout.
type holedTopic struct {
	name                 string
	lines                []string // the records that are left, as key=value
	afterLastRecord, end int64
}

func makeHoles(t *testing.T, c cluster, name string, l layout, codec kgo.CompressionCodec) holedTopic {
	topic := holedTopic{name: name}
	c.arus(t, "", "topic", "create", name, "--compact", "--tombstone-retention", "1ms", "--max-record-bytes", "2MiB")
	producer := kafkaClient(t, c.addr(), kgo.DefaultProduceTopic(name), kgo.ManualFlushing(), kgo.ProducerBatchCompression(codec),
		kgo.ProducerBatchMaxBytes(4<<20))
	tombstone := int64(strings.LastIndex(strings.Join(l.batches, ""), "x"))
	for _, keys := range l.batches {
		for key := range strings.SplitSeq(keys, "") {
			record := &kgo.Record{Key: []byte(key), Value: valueFor(key)}
			if topic.end == tombstone {
				record.Value = nil
			}
			topic.end++
			if key != "x" && key != "e" {
				topic.lines, topic.afterLastRecord = append(topic.lines, key+"="+string(record.Value)), topic.end
			}
			producer.Produce(patient(t), record, func(_ *kgo.Record, err error) {
				if err != nil {
					t.Error(err)
				}
			})
		}
		check(t, producer.Flush(patient(t)))
	}
	c.arus(t, "", "topic", "erase", name, "--key", "e", "--yes")
	eventually(t, "the tombstone is dropped", func() bool {
		c.arus(t, "", "topic", "compact", name)
		return strings.Count(c.arus(t, "", "consume", name, "--output", "json"), "\n") == len(topic.lines)
	})
	return topic
}

// valueFor returns a value that compresses, or for the key L one that is over 1 MiB even when compressed.
func valueFor(key string) []byte {
	if key != "L" {
		return []byte(strings.Repeat(key, 200))
	}
	value := make([]byte, 1500<<10)
	for i := range value {
		value[i] = byte('!' + rand.IntN('~'-'!'))
	}
	return value
}

package main

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/bench/broker"
	"github.com/arusmq/arus/cmd/arus/load"
)

const kib = 1024

var (
	arus1, arus3   = new(broker.Arus(1)), new(broker.Arus(3))
	arusAsKafka    = new(broker.AsKafka(broker.Arus(1)))
	kafka1, kafka3 = new(broker.Kafka(1)), new(broker.Kafka(3))
	nats           = new(broker.NATS("2m"))
	natsAlways     = new(broker.NATS("always"))
	rabbit         = new(broker.Start(broker.RabbitMQ))

	usual   = broker.Topic{Partitions: 16}
	flushed = broker.Topic{Partitions: 16, Flush: true}
	lz4     = broker.Topic{Partitions: 16, Codec: kgo.Lz4Compression()}
	zstd    = broker.Topic{Partitions: 16, Codec: kgo.ZstdCompression()}
	queue   = broker.Topic{Partitions: 1, Queue: true}
	merged  = broker.Topic{Partitions: 1, Queue: true, MergeAcks: true}
	keyed   = broker.Topic{Partitions: 1, Table: true}
)

var compactors = []entry{
	{"arus", arus1, keyed, compaction(alone)},
	{"kafka", kafka1, keyed, compaction(alone)},
	{"arus-busy", arus1, keyed, compaction(besideProducer)},
	{"arus-in", arus1, usual, inOnly},
	{"kafka-busy", kafka1, keyed, compaction(besideProducer)},
	{"kafka-in", kafka1, usual, inOnly},
}

func transactors(producers int) []entry {
	return []entry{
		{"arus", arus1, usual, inTransactions(producers)},
		{"arus-as-kafka", arusAsKafka, usual, inTransactions(producers)},
		{"kafka", kafka1, usual, inTransactions(producers)},
	}
}

func requesters(callers int) []entry {
	return []entry{
		{"arus", arus1, queue, requestAndReply(callers)},
		{"rabbitmq", rabbit, queue, requestAndReply(callers)},
	}
}

var contests = []contest{
	{"small", load.Plan{Size: 100}, []entry{
		{"arus", arus1, usual, inAndOut(1)},
		{"kafka", kafka1, usual, inAndOut(1)},
		{"nats", nats, usual, inAndOut(1)},
		{"arus-as-kafka", arusAsKafka, usual, inAndOut(1)},
	}},
	{"large", load.Plan{Size: kib}, []entry{
		{"arus", arus1, usual, inAndOut(1)},
		{"kafka", kafka1, usual, inAndOut(1)},
		{"disk", nil, usual, bareDisk},
		{"arus-as-kafka", arusAsKafka, usual, inAndOut(1)},
	}},
	{"lz4", load.Plan{Size: kib, Compressible: true}, []entry{
		{"arus-as-kafka", arusAsKafka, lz4, inAndOut(1)},
		{"kafka", kafka1, lz4, inAndOut(1)},
	}},
	{"zstd", load.Plan{Size: kib, Compressible: true}, []entry{
		{"arus-as-kafka", arusAsKafka, zstd, inAndOut(1)},
		{"kafka", kafka1, zstd, inAndOut(1)},
	}},
	{"wide", load.Plan{Size: kib, Keys: 100_000}, []entry{
		{"arus", arus1, broker.Topic{Partitions: 1000}, inAndOut(1)},
		{"kafka-flush", kafka1, broker.Topic{Partitions: 1000, Flush: true}, inAndOut(1)},
		{"arus-16", arus1, usual, inAndOut(1)},
	}},
	{"waiting", load.Plan{Size: kib, Wait: true}, []entry{
		{"arus", arus1, usual, inAndOut(64)},
		{"kafka-flush", kafka1, flushed, inAndOut(64)},
		{"nats-always", natsAlways, usual, inAndOut(64)},
	}},
	{"latency", load.Plan{Size: kib, Rate: 20_000}, []entry{
		{"arus", arus1, usual, endToEnd},
		{"kafka", kafka1, usual, endToEnd},
		{"kafka-flush", kafka1, flushed, endToEnd},
	}},
	{"replicated", load.Plan{Size: kib}, []entry{
		{"arus", arus3, usual, inAndOut(1)},
		{"kafka", kafka3, usual, inAndOut(1)},
		{"kafka-flush", kafka3, flushed, inAndOut(1)},
	}},
	{"java-small", load.Plan{Size: 100}, []entry{
		{"arus", arus1, usual, fromJava("arus")},
		{"kafka", kafka1, usual, fromJava("kafka")},
	}},
	{"java-large", load.Plan{Size: kib}, []entry{
		{"arus", arus1, usual, fromJava("arus")},
		{"kafka", kafka1, usual, fromJava("kafka")},
	}},
	{"queue", load.Plan{Size: kib}, []entry{
		{"arus", arus1, queue, inAndOut(1)},
		{"rabbitmq", rabbit, queue, inAndOut(1)},
		{"rabbitmq-merged", rabbit, merged, inAndOut(1)},
		{"kafka-share", kafka1, queue, inAndOut(1)},
		{"arus-as-kafka", arusAsKafka, queue, inAndOut(1)},
	}},
	{"request", load.Plan{Size: kib}, requesters(1)},
	{"request-64", load.Plan{Size: kib}, requesters(64)},
	{"transactions", load.Plan{Size: kib, Keys: 100_000}, transactors(1)},
	{"transactions-16", load.Plan{Size: kib, Keys: 100_000}, transactors(16)},
	{"worker", load.Plan{Size: kib}, []entry{
		{"arus", arus1, usual, worker(broker.ExactlyOnce)},
		{"arus-waiting", arus1, usual, worker(broker.AtLeastOnce)},
		{"arus-unwaiting", arus1, usual, worker(broker.AtMostOnce)},
	}},
	{"compact-small", load.Plan{Size: 100}, compactors},
	{"compact-large", load.Plan{Size: kib}, compactors},
	{"start", load.Plan{}, []entry{
		{"arus", nil, broker.Topic{Partitions: 1}, firstAck(*arus1)},
		{"kafka", nil, broker.Topic{Partitions: 1}, firstAck(*kafka1)},
	}},
}

// targets are the ratios that Arus aims for. Each compares a measure of one of Arus's entries with that of a rival entry
// in the same contest.
var targets = []target{
	{"Produce, 100 B", "small", produced, "arus", "kafka", 1.5},
	{"Produce, 100 B", "small", produced, "arus", "nats", 10},
	{"Produce, 1 KiB", "large", produced, "arus", "kafka", 1},
	{"Produce, 1 KiB", "large", produced, "arus", "disk", 0.8},
	{"Produce, 1,000 partitions", "wide", produced, "arus", "kafka-flush", 5},
	{"Produce, 1,000 partitions", "wide", produced, "arus", "arus-16", 0.5},
	{"Consume, 100 B", "small", consumed, "arus", "kafka", 1.2},
	{"Consume, 1 KiB", "large", consumed, "arus", "kafka", 1.2},
	{"64 producers that wait", "waiting", produced, "arus", "kafka-flush", 3},
	{"64 producers that wait", "waiting", produced, "arus", "nats-always", 3},
	{"End-to-end p99", "latency", p99, "arus", "kafka-flush", 1},
	{"End-to-end p99", "latency", p99, "arus", "kafka", 0.5},
	{"Produce, three replicas", "replicated", produced, "arus", "kafka", 0.8},
	{"Produce, three replicas", "replicated", produced, "arus", "kafka-flush", 1.5},
	{"Java in, 100 B", "java-small", produced, "arus", "kafka", 1},
	{"Java out, 100 B", "java-small", consumed, "arus", "kafka", 1},
	{"Java in, 1 KiB", "java-large", produced, "arus", "kafka", 1},
	{"Java out, 1 KiB", "java-large", consumed, "arus", "kafka", 1},
	{"Kafka's client in, 100 B", "small", produced, "arus-as-kafka", "kafka", 1},
	{"Kafka's client out, 100 B", "small", consumed, "arus-as-kafka", "kafka", 1},
	{"Kafka's client in, 1 KiB", "large", produced, "arus-as-kafka", "kafka", 0.7},
	{"Kafka's client out, 1 KiB", "large", consumed, "arus-as-kafka", "kafka", 0.7},
	{"Kafka's client in, lz4", "lz4", produced, "arus-as-kafka", "kafka", 0.7},
	{"Kafka's client out, lz4", "lz4", consumed, "arus-as-kafka", "kafka", 0.7},
	{"Kafka's client in, zstd", "zstd", produced, "arus-as-kafka", "kafka", 0.7},
	{"Kafka's client out, zstd", "zstd", consumed, "arus-as-kafka", "kafka", 0.7},
	{"Queue, Arus merging acks", "queue", consumed, "arus", "rabbitmq", 5},
	{"Queue", "queue", consumed, "arus", "rabbitmq-merged", 3},
	{"Queue", "queue", consumed, "arus", "kafka-share", 3},
	{"Kafka's client, share group", "queue", consumed, "arus-as-kafka", "kafka-share", 1},
	{"Request p50, 1 caller", "request", p50, "arus", "rabbitmq", 1},
	{"Requests, 64 callers", "request-64", replied, "arus", "rabbitmq", 1},
	{"Transactions, 1 producer", "transactions", committed, "arus", "kafka", 1},
	{"Transactions, 16 producers", "transactions-16", committed, "arus", "kafka", 1},
	{"Commit p50, 1 producer", "transactions", p50, "arus", "kafka", 1},
	{"Commit p99, 16 producers", "transactions-16", p99, "arus", "kafka", 1},
	{"Kafka's client, 1 transactional", "transactions", committed, "arus-as-kafka", "kafka", 1},
	{"Kafka's client, 16 transactional", "transactions-16", committed, "arus-as-kafka", "kafka", 1},
	{"Exactly-once worker", "worker", consumed, "arus", "arus-waiting", 0.7},
	{"Exactly-once worker", "worker", consumed, "arus", "arus-unwaiting", 0.7},
	{"Compact, 100 B", "compact-small", compacted, "arus", "kafka", 1},
	{"Compact, 1 KiB", "compact-large", compacted, "arus", "kafka", 1},
	{"Compact under load, 100 B", "compact-small", compacted, "arus-busy", "kafka-busy", 1},
	{"Compact under load, 1 KiB", "compact-large", compacted, "arus-busy", "kafka-busy", 1},
	{"Produce meanwhile, 100 B", "compact-small", produced, "arus-busy", "arus-in", 0.8},
	{"Produce meanwhile, 1 KiB", "compact-large", produced, "arus-busy", "arus-in", 0.8},
	{"Peak resident memory", "large", memory, "arus", "kafka", 5},
	{"Start to first ack", "start", startUp, "arus", "kafka", 20},
}

// yardsticks are ratios between two of a rival's entries, which the page gives for scale.
var yardsticks = []target{
	{work: "Kafka's produce meanwhile, 100 B", contest: "compact-small", measure: produced, entry: "kafka-busy", rival: "kafka-in"},
	{work: "Kafka's produce meanwhile, 1 KiB", contest: "compact-large", measure: produced, entry: "kafka-busy", rival: "kafka-in"},
}

var rivals = map[string]string{
	"kafka":           "Kafka",
	"kafka-flush":     "Kafka with fsync",
	"nats":            "NATS",
	"nats-always":     "NATS with fsync",
	"rabbitmq":        "RabbitMQ",
	"rabbitmq-merged": "RabbitMQ, acks merged",
	"kafka-share":     "Kafka's share group",
	"disk":            "The bare disk",
	"arus-16":         "Arus, 16 partitions",
	"arus-waiting":    "Arus, at least once",
	"arus-unwaiting":  "Arus, at most once",
	"arus-in":         "Arus, not compacting",
	"kafka-busy":      "Kafka under load",
	"kafka-in":        "Kafka, not compacting",
}

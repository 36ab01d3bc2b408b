package main

import (
	"github.com/arusmq/arus/bench/broker"
	"github.com/arusmq/arus/cmd/arus/load"
)

const kib = 1024

var (
	arus1, arus3   = new(broker.Arus(1)), new(broker.Arus(3))
	kafka1, kafka3 = new(broker.Kafka(1)), new(broker.Kafka(3))
	nats           = new(broker.NATS("2m"))
	natsAlways     = new(broker.NATS("always"))
	rabbit         = new(broker.Start(broker.RabbitMQ))

	usual   = broker.Topic{Partitions: 16}
	flushed = broker.Topic{Partitions: 16, Flush: true}
	queue   = broker.Topic{Partitions: 1, Queue: true}
)

var contests = []contest{
	{"small", load.Plan{Size: 100}, []entry{
		{"arus", arus1, usual, inAndOut(1)},
		{"kafka", kafka1, usual, inAndOut(1)},
		{"nats", nats, usual, inAndOut(1)},
	}},
	{"large", load.Plan{Size: kib}, []entry{
		{"arus", arus1, usual, inAndOut(1)},
		{"kafka", kafka1, usual, inAndOut(1)},
		{"disk", nil, usual, bareDisk},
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
	}},
	{"start", load.Plan{}, []entry{
		{"arus", nil, broker.Topic{Partitions: 1}, firstAck(*arus1)},
		{"kafka", nil, broker.Topic{Partitions: 1}, firstAck(*kafka1)},
	}},
}

// targets are the ratios that Arus aims for. Each compares a measure of the entry "arus" with that of a rival entry in
// the same contest.
var targets = []target{
	{"Produce, 100 B", "small", produced, "kafka", 1.5},
	{"Produce, 100 B", "small", produced, "nats", 10},
	{"Produce, 1 KiB", "large", produced, "kafka", 1},
	{"Produce, 1 KiB", "large", produced, "disk", 0.8},
	{"Produce, 1,000 partitions", "wide", produced, "kafka-flush", 5},
	{"Produce, 1,000 partitions", "wide", produced, "arus-16", 0.5},
	{"Consume, 100 B", "small", consumed, "kafka", 1.2},
	{"Consume, 1 KiB", "large", consumed, "kafka", 1.2},
	{"64 producers that wait", "waiting", produced, "kafka-flush", 3},
	{"64 producers that wait", "waiting", produced, "nats-always", 3},
	{"End-to-end p99", "latency", p99, "kafka-flush", 1},
	{"End-to-end p99", "latency", p99, "kafka", 0.5},
	{"Produce, three replicas", "replicated", produced, "kafka", 0.8},
	{"Produce, three replicas", "replicated", produced, "kafka-flush", 1.5},
	{"Java in, 100 B", "java-small", produced, "kafka", 1},
	{"Java out, 100 B", "java-small", consumed, "kafka", 1},
	{"Java in, 1 KiB", "java-large", produced, "kafka", 1},
	{"Java out, 1 KiB", "java-large", consumed, "kafka", 1},
	{"Queue, Arus merging acks", "queue", consumed, "rabbitmq", 5},
	{"Peak resident memory", "large", memory, "kafka", 5},
	{"Start to first ack", "start", startUp, "kafka", 20},
}

var rivals = map[string]string{
	"kafka":       "Kafka",
	"kafka-flush": "Kafka with fsync",
	"nats":        "NATS",
	"nats-always": "NATS with fsync",
	"rabbitmq":    "RabbitMQ",
	"disk":        "The bare disk",
	"arus-16":     "Arus, 16 partitions",
}

"""Produces or consumes with confluent-kafka, which is librdkafka. tests/kafka/README.md has the arguments."""

import sys

from confluent_kafka import Consumer, KafkaException, Producer


def produce(server, topic, codec):
    failures = []

    def note(error, _record):
        if error:
            failures.append(error)

    producer = Producer({"bootstrap.servers": server, "compression.type": codec, "enable.idempotence": True})
    for line in sys.stdin:
        key, value = line.rstrip("\n").split("=", 1)
        producer.produce(topic, key=key, value=value, on_delivery=note)
    producer.flush()
    if failures:
        raise KafkaException(failures[0])


def consume(protocol, server, topic, group, count):
    consumer = Consumer({
        "bootstrap.servers": server,
        "group.id": group,
        "group.protocol": protocol,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "check.crcs": True,
    })
    consumer.subscribe([topic])
    for _ in range(int(count)):
        record = consumer.poll()
        if record.error():
            raise KafkaException(record.error())
        print(f"{record.key().decode()}={record.value().decode()}")
    consumer.commit(asynchronous=False)
    consumer.close()


def main(protocol, action, *arguments):
    if action == "produce":
        produce(*arguments)
    else:
        consume(protocol, *arguments)


main(*sys.argv[1:])

"""Produces or consumes with confluent-kafka, which is librdkafka. tests/kafka/README.md has the arguments."""

import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition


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


def transact(server, topic, source):
    producer = Producer({"bootstrap.servers": server, "transactional.id": topic})
    group = Consumer({"bootstrap.servers": server, "group.id": source}).consumer_group_metadata()
    producer.init_transactions()
    producer.begin_transaction()
    ended = 0
    for line in sys.stdin.read().splitlines():
        if "=" in line:
            key, value = line.split("=", 1)
            producer.produce(topic, key=key, value=value)
            continue
        ended += 1
        producer.flush()  # An abort would drop the records that are not yet sent.
        producer.send_offsets_to_transaction([TopicPartition(source, 0, ended)], group)
        {"commit": producer.commit_transaction, "abort": producer.abort_transaction}[line]()
        producer.begin_transaction()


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
    elif action == "transact":
        transact(*arguments)
    else:
        consume(protocol, *arguments)


main(*sys.argv[1:])

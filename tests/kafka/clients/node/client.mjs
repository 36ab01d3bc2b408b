// Produces or consumes with kafkajs. tests/kafka/README.md has the arguments.
import { text } from "node:stream/consumers";
import kafkajs from "kafkajs";

const { CompressionTypes, Kafka, Partitioners, logLevel } = kafkajs;
const [action, server, topic, ...rest] = process.argv.slice(2);

// The default logger writes to stdout, which is for the records.
const logCreator = () => (entry) => console.error(JSON.stringify(entry.log));
const kafka = new Kafka({ brokers: [server], logLevel: logLevel.WARN, logCreator });

async function produce(codec) {
  const lines = (await text(process.stdin)).trimEnd().split("\n");
  const messages = lines.map((line) => line.split("=")).map(([key, value]) => ({ key, value }));
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages, compression });
  await producer.disconnect();
}

async function transact(source) {
  const producer = kafka.producer({ transactionalId: topic, createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  let messages = [];
  let ended = 0;
  for (const line of (await text(process.stdin)).trimEnd().split("\n")) {
    const [key, value] = line.split("=");
    if (value !== undefined) {
      messages.push({ key, value });
      continue;
    }
    ended += 1;
    const transaction = await producer.transaction();
    await transaction.send({ topic, messages });
    const partitions = [{ partition: 0, offset: String(ended) }];
    await transaction.sendOffsets({ consumerGroupId: source, topics: [{ topic: source, partitions }] });
    await (line === "commit" ? transaction.commit() : transaction.abort());
    messages = [];
  }
  await producer.disconnect();
}

async function consume(groupId, count) {
  // Disconnecting waits for the fetch that is under way, which takes 5 s by default.
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 500 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let left = Number(count);
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
    const eachMessage = async ({ message }) => {
      console.log(`${message.key}=${message.value}`);
      left -= 1;
      if (left === 0) resolve();
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
}

await { produce, transact, consume }[action](...rest);

import { type Admin, adminOf, deleteProducer } from "./admin.js";
import { type AtomicPublish, publishAtomically } from "./atomic.js";
import { Connection } from "./connection.js";
import { Consumer, type ConsumerOptions } from "./consumer.js";
import { Credentials, exposesTokens, type Token } from "./credentials.js";
import { invalid } from "./errors.js";
import type { Handler } from "./handler.js";
import type { Abortable } from "./options.js";
import { Producer, type ProducerOptions, type Receipt } from "./producer.js";
import { Reader, type ReaderOptions } from "./reader.js";
import { type ReplyHandler, replying } from "./reply.js";
import { type Reply, request, type RequestOptions, requireReplies } from "./request.js";

export interface ClientOptions {
  /** The broker's URL, such as "http://127.0.0.1:7450". */
  url: string | URL;
  /** A bearer token, or a function that gives one. That is called for every call and stream, so it should cache. */
  token?: Token;
  /** Allows sending the token to an http: URL that is not on loopback. Otherwise the constructor throws for such a URL. */
  allowPlaintextTokens?: boolean;
}

/** The entry point to a broker. It holds no connection itself, so it needs no closing. A page needs only one. */
export class Client {
  /** Manages topics, groups, dead letters, transactions and brokers. */
  readonly admin: Admin;
  readonly #connection: Connection;

  constructor(options: ClientOptions) {
    this.#connection = new Connection(options.url, new Credentials(options.token));
    if (options.token && options.allowPlaintextTokens !== true && exposesTokens(options.url)) {
      const { host } = new URL(options.url);
      throw invalid(`the token would travel in the clear to ${host}, which is not a loopback address; use an https: URL, or set allowPlaintextTokens`);
    }
    this.admin = adminOf(this.#connection);
  }

  /** Opens a producer, once the broker has confirmed its topic. */
  producer(options: ProducerOptions): Promise<Producer> {
    return Producer.open(this.#connection, options);
  }

  /** Stores records in one topic, so that readers get all of them or none. It resolves with a receipt for each, in order. */
  publishAtomically(options: AtomicPublish): Promise<Receipt[]> {
    return publishAtomically(this.#connection, options);
  }

  /** Forgets a transactional producer's name and its checkpoint, and aborts its open transaction. It resolves with whether the name was known. */
  deleteProducer({ name, signal }: { name: string } & Abortable): Promise<boolean> {
    return deleteProducer(this.#connection, name, signal);
  }

  /** Opens a reader, which has no group and commits nothing. */
  reader(options: ReaderOptions): Promise<Reader> {
    return Reader.open(this.#connection, options);
  }

  /** Joins a group, and calls the handler for each record that this member gets. */
  consumer(options: ConsumerOptions, handler: Handler): Promise<Consumer> {
    return Consumer.open(this.#connection, options, handler);
  }

  /**
   * Stores a record, and resolves with the reply that a handler gives to it. It rejects at once with UNROUTABLE if no group is bound to
   * the record, with REQUEST_FAILED if a group dead-letters it, or with REQUEST_TIMED_OUT. With outcomeUnknown, a handler may have run.
   */
  request(options: RequestOptions): Promise<Reply> {
    return request(this.#connection, options);
  }

  /** Joins a group, and sends what the handler returns for each request to its caller. */
  async replyingConsumer(options: ConsumerOptions, handler: ReplyHandler): Promise<Consumer> {
    if (typeof handler !== "function") throw invalid("a consumer needs a handler as its second argument");
    await requireReplies(this.#connection, options.signal);
    return Consumer.open(this.#connection, options, replying(this.#connection, handler));
  }
}

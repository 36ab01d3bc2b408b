import { fromBinary, type MessageInitShape } from "@bufbuild/protobuf";
import { configureTextEncoding, getTextEncoding } from "@bufbuild/protobuf/wire";
import { BytesValueSchema } from "@bufbuild/protobuf/wkt";
import { type Client as RpcClient, ConnectError, createClient, type Transport } from "@connectrpc/connect";
import { createAsyncIterable } from "@connectrpc/connect/protocol";
import { createConnectTransport, createGrpcWebTransport } from "@connectrpc/connect-web";
import { Backoff, Slots, within } from "./async.js";
import { checkBatches } from "./batch.js";
import type { Credentials } from "./credentials.js";
import { abortError, ArusError, asArusError, fromWire, isTransient, unavailable, withOutcome } from "./errors.js";
import { BrokerService } from "./gen/arus/v1/broker_pb.js";
import { type Event, EventSchema, type OpenSchema } from "./gen/arus/v1/consume_pb.js";
import { ErrorSchema } from "./gen/arus/v1/error_pb.js";
import { OutcomeSchema } from "./gen/arus/v1/produce_pb.js";
import { toText } from "./record.js";

export type OpenInit = MessageInitShape<typeof OpenSchema>;

type Rpc = RpcClient<typeof BrokerService>;
type Invoke<T> = (rpc: Rpc, options: { signal: AbortSignal; headers: Record<string, string> }) => Promise<T>;

/** How long a call with a small request may take. */
export const CALL_TIMEOUT_MS = 15_000;
/** How long opening waits for a broker that has answered before, and so is probably restarting. */
const OPEN_WAIT_MS = 10_000;
/** Limits concurrent Publish calls. A browser has only six HTTP/1.1 connections to a host, and streams and commands need some. */
const MAX_PUBLISHES = 2;

/** The access to one broker that a client's producers, readers and consumers share. It throws nothing but ArusError. */
export class Connection {
  readonly url: string;
  readonly publishes = new Slots(MAX_PUBLISHES);
  /** For use inside {@link call}, which adds the token and explains failures. */
  readonly transport: Transport;
  readonly #rpc: Rpc;
  readonly #grpcWeb: Rpc;
  readonly #credentials: Credentials;
  #answered = false;

  constructor(url: string | URL, credentials: Credentials) {
    this.url = String(url);
    if (!/^https?:\/\//i.test(this.url) || !URL.canParse(this.url)) {
      throw new ArusError("INVALID_REQUEST", `url is ${JSON.stringify(this.url)}; use one such as "http://127.0.0.1:7450"`);
    }
    this.transport = createConnectTransport({ baseUrl: this.url, useBinaryFormat: true });
    this.#rpc = createClient(BrokerService, this.transport);
    this.#grpcWeb = createClient(BrokerService, createGrpcWebTransport({ baseUrl: this.url }));
    this.#credentials = credentials;
  }

  /** Makes one attempt at a unary call. Attempts that fail only because the token has expired are repeated. */
  call<T>(parent: AbortSignal | undefined, invoke: Invoke<T>, timeoutMs = CALL_TIMEOUT_MS): Promise<T> {
    const late = () => withOutcome(unavailable(`the broker at ${this.url} did not answer in ${timeoutMs} ms`), true);
    return within(timeoutMs, late, parent, (signal) =>
      this.#credentials.use(signal, async (headers) => {
        try {
          const response = await invoke(this.#rpc, { signal, headers });
          this.#answered = true;
          return response;
        } catch (error) {
          throw this.#explain(error, signal);
        }
      }),
    );
  }

  /**
   * Is {@link call} for a Request, which the browser itself must not repeat. A browser does that if a connection breaks before the
   * response's headers have come. Over gRPC-Web, the broker sends them before it stores the request.
   */
  callOnlyOnce<T>(parent: AbortSignal, invoke: Invoke<T>, timeoutMs: number): Promise<T> {
    return this.call(parent, (_, options) => invoke(this.#grpcWeb, options), timeoutMs);
  }

  /** Streams a session's events. onBytes is called for every chunk, so that a large event on a slow link is not taken for silence. */
  async *subscribe(open: OpenInit, signal: AbortSignal, onBytes: () => void): AsyncGenerator<Event, void> {
    // Only a refusal before the first event means that the token is bad. If it expires later, the stream breaks and
    // reconnects as usual.
    const { events, first } = await this.#credentials.use(signal, async (headers) => {
      const events = this.#stream(open, headers, signal, onBytes);
      return { events, first: await events.next() };
    });
    if (first.done) return;
    yield checked(first.value);
    for await (const event of events) yield checked(event);
  }

  async *#stream(open: OpenInit, headers: HeadersInit, signal: AbortSignal, onBytes: () => void): AsyncGenerator<Event, void> {
    const transport = createConnectTransport({ baseUrl: this.url, useBinaryFormat: true, fetch: watchedFetch(onBytes) });
    // A SubscribeResponse has its event in field 1. Decoding it as a BytesValue leaves the event as bytes, for decodeEvent.
    const method = { ...BrokerService.method.subscribe, output: BytesValueSchema };
    try {
      const response = await transport.stream(method, signal, undefined, headers, createAsyncIterable([{ open }]));
      for await (const { value } of response.message) {
        this.#answered = true;
        yield decodeEvent(value);
      }
    } catch (error) {
      throw this.#explain(error, signal);
    }
  }

  /** Makes the first call of a producer, reader or consumer, which is harmless to repeat. */
  async open<T>(signal: AbortSignal | undefined, attempt: () => Promise<T>): Promise<T> {
    const deadline = performance.now() + OPEN_WAIT_MS;
    for (const pause = new Backoff(); ; await pause.wait(signal)) {
      try {
        return await attempt();
      } catch (thrown) {
        const error = asArusError(thrown);
        if (!this.#answered && error.reason === "UNAVAILABLE") throw this.#neverAnswered(error);
        if (signal?.aborted || !isTransient(error) || performance.now() > deadline) throw withOutcome(error, false);
      }
    }
  }

  /** The error for a broker that has never answered. A page cannot tell whether it is down, refuses the page's origin or fails at TLS. */
  #neverAnswered(cause: ArusError): ArusError {
    const origin = typeof location === "undefined" ? "ORIGIN" : location.origin;
    const tls = /^https:/i.test(this.url) ? "with a certificate that the browser trusts" : "with no TLS";
    const message = `no broker has answered at ${this.url}; check that one runs there ${tls}, and was started with --cors-origin ${origin}`;
    return new ArusError("UNAVAILABLE", message, { retryable: true, cause });
  }

  #explain(cause: unknown, signal: AbortSignal): ArusError {
    if (signal.aborted) return abortError(signal);
    const error = ConnectError.from(cause);
    const [detail] = error.findDetails(ErrorSchema);
    if (detail) {
      this.#answered = true;
      return fromWire(detail, error);
    }
    const message = `no answer from the broker at ${this.url}: ${error.rawMessage}`;
    return new ArusError("UNAVAILABLE", message, { retryable: true, outcomeUnknown: true, cause });
  }
}

/** The indexes in its batch of the records that made a Publish fail as UNROUTABLE. */
export function unroutableIn({ cause }: ArusError): Set<number> {
  return new Set(ConnectError.from(cause).findDetails(OutcomeSchema)[0]?.unroutable);
}

function checked(event: Event): Event {
  if (event.kind.case === "delivery") {
    const { topic, partition, batches } = event.kind.value;
    checkBatches(topic, partition, batches);
  }
  return event;
}

function watchedFetch(onBytes: () => void): typeof fetch {
  return async (input, init) => {
    const response = await fetch(input, init);
    const watcher = new TransformStream<Uint8Array, Uint8Array>({
      transform(chunk, stream) {
        onBytes();
        stream.enqueue(chunk);
      },
    });
    return new Response(response.body?.pipeThrough(watcher), response);
  };
}

/**
 * Decodes an event, and keeps a string's leading U+FEFF, which Protobuf-ES drops. Its text decoder is global to the
 * page, so it is replaced only during this call.
 */
function decodeEvent(bytes: Uint8Array): Event {
  const usual = getTextEncoding();
  configureTextEncoding({ ...usual, decodeUtf8: toText });
  try {
    return fromBinary(EventSchema, bytes);
  } finally {
    configureTextEncoding(usual);
  }
}

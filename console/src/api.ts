// The console's only imports from the web client, and so its only access to the broker.
import { equals, toBinary } from "@bufbuild/protobuf";
import { checkBatches } from "../../clients/web/src/batch.js";
import { Connection } from "../../clients/web/src/connection.js";
import { Credentials, exposesTokens } from "../../clients/web/src/credentials.js";
import type { FetchResponse, Grant, MetadataResponse } from "../../clients/web/src/gen/arus/v1/broker_pb.js";
import { type Record, RecordSchema } from "../../clients/web/src/gen/arus/v1/record_pb.js";
import { toFilters } from "../../clients/web/src/filter.js";
import { ArusError, Client, type Filter, type Position, type Reason } from "../../clients/web/src/index.js";
import { toPosition } from "../../clients/web/src/options.js";
import { BrokerClock } from "./clock.js";

export { Slots } from "../../clients/web/src/async.js";
export { type Filter, type OutgoingRecord, type Position, type Reply, wire } from "../../clients/web/src/index.js";
export { ArusError, type Grant, type MetadataResponse, toPosition };

/** Whether a token would reach the broker unencrypted, over a network. */
export const PLAINTEXT = exposesTokens(location.href);

export interface FetchOptions {
  topic: string;
  /** If it is not empty, a topic that was deleted and made again is refused. */
  topicId: string;
  partition: number;
  from: Position;
  maxBytes: number;
  filters?: Filter[];
}

/** The web client, with the calls of BrokerService that it does not offer. */
export class Api extends Client {
  /** Each call of {@link metadata} sets it. */
  readonly clock = new BrokerClock();
  readonly #connection: Connection;

  constructor(token?: string, allowPlaintextTokens = false) {
    // The page's own folder, so that a proxy may serve the broker under a prefix.
    const url = new URL(".", location.href);
    super({ url, token, allowPlaintextTokens });
    this.#connection = new Connection(url, new Credentials(token));
  }

  metadata(signal?: AbortSignal): Promise<MetadataResponse> {
    const sentAt = Date.now();
    const onHeader = (headers: Headers) => this.clock.observe(headers.get("Date"), sentAt);
    return this.#connection.call(signal, (rpc, call) => rpc.metadata({ withGrants: true }, { ...call, onHeader }));
  }

  /** Reads a partition with no group and no stream. The broker does not count it as traffic. */
  async fetch({ from, filters, ...rest }: FetchOptions, signal: AbortSignal): Promise<FetchResponse> {
    const request = { ...rest, start: toPosition(from), filters: toFilters(filters), inspect: true };
    const response = await this.#connection.call(signal, (rpc, call) => rpc.fetch(request, call));
    checkBatches(rest.topic, rest.partition, response.batches);
    return response;
  }
}

export const sameRecord = (a: Record, b: Record): boolean => equals(RecordSchema, a, b);

export const encodedSize = (record: Record): number => toBinary(RecordSchema, record).length;

export function hasReason(error: unknown, ...reasons: Reason[]): boolean {
  return error instanceof ArusError && reasons.includes(error.reason);
}

/** Whether a call failed with no word from the broker. */
export function isUnanswered(error: unknown): boolean {
  return error instanceof ArusError && error.reason === "UNAVAILABLE" && error.outcomeUnknown;
}

export function needsSignIn(error: unknown): boolean {
  return hasReason(error, "UNAUTHENTICATED", "TOKEN_EXPIRED");
}

/** Gathers every page of a list. */
export async function allPages<Page extends { nextPageToken: string }>(get: (pageToken: string) => Promise<Page>): Promise<Page[]> {
  const pages: Page[] = [];
  let token = "";
  do {
    const page = await get(token);
    pages.push(page);
    token = page.nextPageToken;
  } while (token);
  return pages;
}

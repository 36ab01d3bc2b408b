export { Client, type ClientOptions } from "./client.js";
export type { Consumer, ConsumerOptions, Mode } from "./consumer.js";
export { ArusError, type Reason } from "./errors.js";
export type { Filter, HeaderMatch } from "./filter.js";
export { type Handler, type HandlerContext, Reject, RetryAfter } from "./handler.js";
export type { Abortable, Gap, Position, StreamOptions } from "./options.js";
export type { Producer, ProducerOptions, Receipt } from "./producer.js";
export type { Reader, ReaderOptions } from "./reader.js";
export type { Data, Header, OutgoingRecord, ReceivedRecord } from "./record.js";

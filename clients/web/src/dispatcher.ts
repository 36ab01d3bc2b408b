import type { MessageInitShape } from "@bufbuild/protobuf";
import type { ArusError } from "./errors.js";
import type { Event, Gap, JoinSchema } from "./gen/arus/v1/consume_pb.js";
import type { Handler } from "./handler.js";
import type { Session } from "./session.js";

/** What a member tells the broker that it still holds, when it joins again. */
export type RejoinState = Pick<Exclude<MessageInitShape<typeof JoinSchema>, { $typeName: string }>, "resume" | "holding" | "commitsEach">;

/**
 * The part of a consumer that depends on its group's mode. It holds a stream group's partitions or a queue's records,
 * runs the handlers and reports their results. Its consumer gives it one stream after another.
 */
export interface Dispatcher {
  /** Whether no handler runs, and the broker has confirmed everything. */
  readonly finished: boolean;
  rejoinState(): RejoinState;
  /** Starts to use a new stream. Work that the broker has let it keep goes on, and what is unconfirmed is sent again. */
  attach(session: Session): void;
  /** Until the next stream, no handler begins, since the work may be moving to another member. */
  detach(): void;
  apply(event: Event["kind"]): void;
  /** No handler begins ever again. */
  close(): void;
  /** Aborts the handlers' signals, and forgets all unconfirmed results. */
  loseAll(why: ArusError): void;
}

/** What a dispatcher needs from its consumer. */
export interface Member {
  readonly handler: Handler;
  readonly concurrency: number | undefined;
  readonly onGap: (gap: Gap) => void;
  /** Called whenever the dispatcher may have become finished. */
  readonly onProgress: () => void;
}

/** Whether a refusal means that the work is no longer this member's, so that there is nothing more to send. */
export function lostOwnership({ reason }: ArusError): boolean {
  return reason === "STALE_EPOCH" || reason === "NOT_ASSIGNED";
}

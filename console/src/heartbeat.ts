import { type Api, isUnanswered, type MetadataResponse } from "./api.js";
import { REFRESH_MS, sleepUntilVisible, STALE_AFTER_MS } from "./page.js";

export interface HeartbeatListener {
  /** The broker has said who the user is, and which other brokers there are. */
  answered(metadata: MetadataResponse): void;
  /** The broker has answered with an error. */
  refused(error: unknown): void;
  /** The broker cannot be reached, or is slow to answer. */
  silent(): void;
}

/** Asks the broker that serves the page for its metadata every two seconds, until the signal aborts. */
export async function heartbeat(api: Api, signal: AbortSignal, listener: HeartbeatListener): Promise<void> {
  while (!signal.aborted) {
    // A slow call is not cancelled, so that the page recovers as soon as the broker does.
    const late = setTimeout(() => signal.aborted || listener.silent(), STALE_AFTER_MS);
    try {
      listener.answered(await api.metadata(signal));
    } catch (error) {
      if (signal.aborted) return;
      if (isUnanswered(error)) listener.silent();
      else listener.refused(error);
    } finally {
      clearTimeout(late);
    }
    await sleepUntilVisible(REFRESH_MS);
  }
}

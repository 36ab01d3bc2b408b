import { abortError, type ArusError } from "./errors.js";

/** Calls the listener when the signal aborts, or now if it has. Returns a function that cancels that. */
export function onAbort(signal: AbortSignal | undefined, listener: (error: ArusError) => void): () => void {
  if (!signal) return () => undefined;
  const notify = () => listener(abortError(signal));
  if (signal.aborted) notify();
  else signal.addEventListener("abort", notify, { once: true });
  return () => signal.removeEventListener("abort", notify);
}

/** A controller that aborts when its parent does. It stops listening to the parent once it has aborted. */
export function childOf(parent: AbortSignal | undefined): AbortController {
  const child = new AbortController();
  const unlink = onAbort(parent, (error) => child.abort(error));
  onAbort(child.signal, unlink);
  return child;
}

/** Runs a task whose signal aborts with its parent, or after ms with the error that late returns. */
export async function within<T>(
  ms: number,
  late: () => ArusError,
  parent: AbortSignal | undefined,
  task: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const scope = new AbortController();
  const unlink = onAbort(parent, (error) => scope.abort(error));
  const timer = setTimeout(() => scope.abort(late()), ms);
  try {
    return await task(scope.signal);
  } finally {
    clearTimeout(timer);
    unlink();
  }
}

/** A condition variable: it wakes the callers that wait for a change of state, and they check the state themselves. */
export class Waiters {
  readonly #waiting = new Set<() => void>();

  async until(holds: () => boolean, signal: AbortSignal | undefined): Promise<void> {
    while (!holds()) {
      let wake!: () => void;
      const woken = new Promise<void>((resolve) => (wake = resolve));
      const unlink = onAbort(signal, wake);
      this.#waiting.add(wake);
      await woken;
      this.#waiting.delete(wake);
      unlink();
      if (signal?.aborted) throw abortError(signal);
    }
  }

  wake(): void {
    for (const wake of this.#waiting) wake();
  }
}

/** Lets a few tasks run at a time, in the order that they came. */
export class Slots {
  #free: number;
  readonly #waiting = new Set<() => void>();

  constructor(count: number) {
    this.#free = count;
  }

  async run<T>(signal: AbortSignal, task: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await this.#turn(signal);
    try {
      return await task();
    } finally {
      const [next] = this.#waiting;
      if (next) next();
      else this.#free++;
    }
  }

  #turn(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const grant = () => {
        this.#waiting.delete(grant);
        unlink();
        resolve();
      };
      this.#waiting.add(grant);
      const unlink = onAbort(signal, (error) => {
        this.#waiting.delete(grant);
        reject(error);
      });
    });
  }
}

const MIN_BACKOFF_MS = 25;
const FAST_BACKOFF_MS = 200;
const MAX_BACKOFF_MS = 2000;

/**
 * Spaces out retries. Its waits double up to 200 ms and then grow slowly, so each is short compared with the outage
 * so far. They are jittered, so that pages that failed together do not retry together.
 */
export class Backoff {
  #ceiling = 0;

  wait(signal: AbortSignal | undefined): Promise<void> {
    const step = this.#ceiling < FAST_BACKOFF_MS ? Math.max(this.#ceiling, MIN_BACKOFF_MS) : this.#ceiling / 16;
    this.#ceiling = Math.min(this.#ceiling + step, MAX_BACKOFF_MS);
    const ms = (this.#ceiling * (1 + Math.random())) / 2;
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        unlink();
        resolve();
      }, ms);
      const unlink = onAbort(signal, (error) => {
        clearTimeout(timer);
        reject(error);
      });
    });
  }

  /**
   * Resets the backoff if the stream that opened at that time lasted a while. One that keeps failing at once is
   * retried more and more slowly.
   */
  resetAfter(openedAt: number): void {
    if (performance.now() - openedAt > Math.max(this.#ceiling, FAST_BACKOFF_MS)) this.#ceiling = 0;
  }
}

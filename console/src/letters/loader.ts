/** After a load, a change causes no other for this many times as long as it took, so that a page does not keep the broker busy. */
const REST_FACTOR = 4;
/** A load may also have been slow because of an outage. */
const MAX_REST_MS = 15_000;

/** Loads something that may be costly, and loads it again only when what it is made from has changed. */
export class Loader {
  /** The revision that the last successful load began at. */
  #loaded?: string;
  #latest?: string;
  #running?: AbortController;
  #restUntil = 0;

  /** `load` returns whether it succeeded. Its signal aborts when a later load replaces it. */
  constructor(
    private readonly signal: AbortSignal,
    private readonly load: (signal: AbortSignal) => Promise<boolean>,
  ) {}

  /** Takes the latest revision of the data, which is any text that changes when the data does. */
  follow(revision: string): void {
    this.#latest = revision;
    if (revision !== this.#loaded && !this.#running && performance.now() >= this.#restUntil) void this.reload();
  }

  /** Loads now, in place of any load that is under way. */
  async reload(): Promise<void> {
    this.#running?.abort();
    const running = new AbortController();
    this.#running = running;
    const revision = this.#latest;
    const began = performance.now();
    const succeeded = await this.load(AbortSignal.any([this.signal, running.signal]));
    if (running.signal.aborted) return;
    this.#running = undefined;
    this.#loaded = succeeded ? revision : undefined;
    const ended = performance.now();
    this.#restUntil = succeeded ? ended + Math.min(REST_FACTOR * (ended - began), MAX_REST_MS) : 0;
  }
}

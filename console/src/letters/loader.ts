/** After a load, the next one waits this many times as long as it took, so that a page does not keep the broker busy. */
const COOLDOWN_FACTOR = 4;
/** Caps that wait, since a load may have been slow only because of an outage. */
const MAX_COOLDOWN_MS = 15_000;

/** Loads something that may be costly, and loads it again only when what it is made from has changed. */
export class Loader {
  /** The revision that the last successful load began at. */
  #loaded?: string;
  #latest?: string;
  #running?: AbortController;
  #cooldownUntil = 0;

  /** `load` returns whether it succeeded. Its signal aborts when a later load replaces it. */
  constructor(
    private readonly signal: AbortSignal,
    private readonly load: (signal: AbortSignal) => Promise<boolean>,
  ) {}

  /** Takes the latest revision of the data, which is any text that changes when the data does. */
  follow(revision: string): void {
    this.#latest = revision;
    if (revision !== this.#loaded && !this.#running && performance.now() >= this.#cooldownUntil) void this.reload();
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
    this.#cooldownUntil = succeeded ? ended + Math.min(COOLDOWN_FACTOR * (ended - began), MAX_COOLDOWN_MS) : 0;
  }
}

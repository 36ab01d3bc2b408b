import type { Access } from "./access.js";
import { type Api, hasReason, needsSignIn } from "./api.js";
import { type Child, h, patch } from "./ui/dom.js";
import { failure } from "./ui/errors.js";

export const REFRESH_MS = 2000;
/** How long a refresh may take before the data on the screen is marked as out of date. */
export const STALE_AFTER_MS = 3000;
/** How long a refresh may take before it is given up and tried again. */
const REFRESH_TIMEOUT_MS = 20_000;

export interface CallOptions {
  signal: AbortSignal;
  timeoutMs?: number;
}

/** One visit to a page. Its signal aborts when the user leaves or their grants change, which ends all that the page began. */
export class Visit {
  /** The error regions of the polls whose last refresh has failed or is late. */
  readonly #behind = new Set<Element>();
  readonly #errorRegions: HTMLElement[] = [];
  /** Counts the changes that the user has made, so that a poll can tell whether its last refresh came before one. */
  #changes = 0;
  readonly #sleepingPolls = new Set<() => void>();

  constructor(
    readonly api: Api,
    readonly access: Access,
    readonly signal: AbortSignal,
    readonly query: URLSearchParams,
    private readonly askForToken: (why: unknown) => void,
  ) {}

  get admin(): Api["admin"] {
    return this.api.admin;
  }

  /** The options that tie a call to this visit. */
  get call(): { signal: AbortSignal } {
    return { signal: this.signal };
  }

  /**
   * Shows an error in a region and scrolls to it, unless it is one that ends the visit. The data regions
   * are emptied if the error means that what they show is gone, or may no longer be seen.
   */
  report(region: Element, error: unknown, ...data: Element[]): void {
    const before = region.textContent;
    this.#show(region, error, data);
    if (region.textContent !== before) region.scrollIntoView({ block: "nearest" });
  }

  #show(region: Element, error: unknown, data: Element[]): void {
    if (this.signal.aborted) return;
    if (needsSignIn(error)) return this.askForToken(error);
    patch(region, failure(error));
    if (hasReason(error, "FORBIDDEN", "TOPIC_NOT_FOUND", "GROUP_NOT_FOUND")) for (const element of data) element.replaceChildren();
  }

  /**
   * Runs a task now, and repeats it while the tab is visible. Returns the region that shows its errors, which stays in view as the page
   * scrolls. Polling continues after an error, since a topic may be created or a broker may return. The data regions are as in {@link
   * report}.
   */
  poll(task: (call: CallOptions) => Promise<void>, ...data: Element[]): HTMLElement {
    const errors = h("div", { class: "pinned" });
    this.#errorRegions.push(errors);
    const run = async () => {
      // The second run comes early, because a rate needs two samples.
      for (let pause = REFRESH_MS / 4, loaded = false; !this.signal.aborted; pause = REFRESH_MS) {
        const changesBefore = this.#changes;
        const markStale = () => this.#markBehind(errors, loaded);
        const late = setTimeout(markStale, STALE_AFTER_MS);
        try {
          await task({ signal: this.signal, timeoutMs: REFRESH_TIMEOUT_MS });
          loaded = true;
          patch(errors);
          this.#markBehind(errors, false);
        } catch (error) {
          this.#show(errors, error, data);
          if (data.length > 0 && data.every((element) => !element.hasChildNodes())) loaded = false;
          markStale();
        }
        clearTimeout(late);
        this.#hideRepeatedErrors();
        if (changesBefore === this.#changes) await this.#sleep(pause);
      }
    };
    void run();
    return errors;
  }

  /** Has every poll run again at once, to show a change that the user has just made. */
  refreshNow(): void {
    this.#changes++;
    for (const wake of this.#sleepingPolls) wake();
  }

  #sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = () => {
        this.#sleepingPolls.delete(wake);
        resolve();
      };
      this.#sleepingPolls.add(wake);
      void sleepUntilVisible(ms).then(wake);
    });
  }

  /** Two polls of a page often fail for the same reason, which is then shown once. */
  #hideRepeatedErrors(): void {
    const texts = this.#errorRegions.map((region) => region.textContent);
    this.#errorRegions.forEach((region, i) => (region.hidden = texts.indexOf(region.textContent) < i && region.hasChildNodes()));
  }

  #markBehind(poll: Element, behind: boolean): void {
    if (behind) this.#behind.add(poll);
    else this.#behind.delete(poll);
    poll.closest(".page")?.classList.toggle("stale", this.#behind.size > 0);
  }
}

export type Page = (visit: Visit, ...names: string[]) => Child;

/** Waits for a time, and then until the tab is visible. */
export async function sleepUntilVisible(ms: number): Promise<void> {
  await new Promise((resolve) => setTimeout(resolve, ms));
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/** The address of a page. */
export function href(...path: (string | number | bigint)[]): string {
  return `#/${path.map((part) => encodeURIComponent(String(part))).join("/")}`;
}

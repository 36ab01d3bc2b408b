import { type Api, isPassing, needsSignIn } from "./api.js";
import { type Child, h, patch } from "./ui/dom.js";
import { failure } from "./ui/parts.js";

export const REFRESH_MS = 2000;

/** One visit to a page. Its signal aborts when the user leaves, which ends all that the page began. */
export class Visit {
  constructor(
    readonly api: Api,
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

  /** Shows an error in a region, unless it is one that ends the visit. */
  report(region: Element, error: unknown): void {
    if (this.signal.aborted) return;
    if (needsSignIn(error)) this.askForToken(error);
    else patch(region, failure(error));
  }

  /**
   * Runs a task now, and again and again while the tab is visible. Returns the region that shows its failure.
   * It goes on after one, since a topic may be created or a grant given.
   */
  poll(task: () => Promise<void>): HTMLElement {
    const errors = h("div");
    const run = async () => {
      // The second turn comes early, because a rate needs two.
      for (let pause = REFRESH_MS / 4; !this.signal.aborted; pause = REFRESH_MS) {
        try {
          await task();
          patch(errors);
        } catch (error) {
          this.report(errors, error);
          if (!isPassing(error)) pause = 5 * REFRESH_MS;
        }
        await rest(pause);
      }
    };
    void run();
    return errors;
  }
}

export type Page = (visit: Visit, ...names: string[]) => Child;

/** Waits for a time, and then until the tab is visible. */
export async function rest(ms: number): Promise<void> {
  await new Promise((resolve) => setTimeout(resolve, ms));
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/** The address of a page. */
export function href(...path: (string | number | bigint)[]): string {
  return `#/${path.map((part) => encodeURIComponent(String(part))).join("/")}`;
}

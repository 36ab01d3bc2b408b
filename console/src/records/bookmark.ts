// What a list keeps in the browser's history, so that Back and Reload show the same rows. It keeps offsets, and no record.
import type { Origins } from "./scan.js";

export interface Bookmark {
  topicId: string;
  origins: Origins;
  rows: number;
  /** Whether rows were taken off the top of the list to make room. */
  cut: boolean;
  /** The link by which the user left the list, and how far the page was scrolled then. */
  left?: { href: string; scrollY: number };
}

/** The parameter that a paused tail has in its address. */
export const PAUSED = ["live", "off"] as const;

function address(): { path: string; params: URLSearchParams } {
  const [path = "", ...query] = location.hash.split("?");
  return { path, params: new URLSearchParams(query.join("?")) };
}

export function isPaused(): boolean {
  return address().params.get(PAUSED[0]) === PAUSED[1];
}

/** Puts the tail's state in the address, and forgets the bookmark. */
export function savePaused(paused: boolean): void {
  const { path, params } = address();
  if (paused) params.set(...PAUSED);
  else params.delete(PAUSED[0]);
  history.replaceState(null, "", params.size > 0 ? `${path}?${params.toString()}` : path);
}

export function loadBookmark(): Bookmark | undefined {
  return (history.state as { records?: Bookmark } | null)?.records;
}

export function saveBookmark(records: Bookmark): void {
  history.replaceState({ records }, "");
}

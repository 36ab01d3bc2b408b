// Searches of a group's dead letters. The broker bounds each call, so these go on until they have their answer.
import type { wire } from "../api.js";
import type { Visit } from "../page.js";
import { type LetterFilter, toWire } from "./filter.js";

const PAGE_ROWS = 50;

/** The dead letters that a page is about. The signal aborts when the filter is replaced or the page is left. */
export interface Scope {
  visit: Visit;
  group: string;
  filter: LetterFilter;
  signal: AbortSignal;
}

/** Consecutive dead letters that match, oldest first. Their records have only keys. */
export interface LetterPage {
  letters: wire.DeadLetter[];
  /** The dead-letter topic that their offsets belong to. */
  topicId: string;
  /** The offset that the page was read from, which is 0 for the first page. */
  start: bigint;
  /** Where the next page starts, if there is one. */
  next?: bigint;
}

/** Finds one more than a page of dead letters, or all that there are in that direction. */
async function find({ visit, group, filter }: Scope, from: { startOffset?: bigint; newestFirst?: boolean }, signal: AbortSignal) {
  const request = { group, filter: toWire(filter), keysOnly: true, ...from };
  const letters: wire.DeadLetter[] = [];
  let topicId: string | undefined;
  let pageToken = "";
  do {
    const page = await visit.admin.listDeadLetters({ ...request, pageSize: PAGE_ROWS + 1 - letters.length, pageToken }, { signal });
    letters.push(...page.deadLetters);
    topicId ??= page.topicId; // If the group is made again meanwhile, the old id makes the broker refuse any action.
    pageToken = page.nextPageToken;
  } while (pageToken && letters.length <= PAGE_ROWS);
  return { letters, topicId };
}

/** Reads the page that starts at an offset. If nothing is left from there on, it reads the last page. */
export async function pageFrom(scope: Scope, start: bigint, signal: AbortSignal): Promise<LetterPage> {
  const { letters, topicId } = await find(scope, { startOffset: start }, signal);
  if (letters.length === 0 && start > 0n) return pageBefore(scope, undefined, signal);
  return { letters: letters.slice(0, PAGE_ROWS), topicId, start, next: letters[PAGE_ROWS]?.offset };
}

/** Reads the page that ends before an offset, or the last page. */
export async function pageBefore(scope: Scope, end: bigint | undefined, signal: AbortSignal): Promise<LetterPage> {
  const { letters, topicId } = await find(scope, { startOffset: end === undefined ? undefined : end - 1n, newestFirst: true }, signal);
  const oldest = letters[PAGE_ROWS - 1];
  if (letters.length <= PAGE_ROWS || !oldest) return pageFrom(scope, 0n, signal);
  return { letters: letters.slice(0, PAGE_ROWS).reverse(), topicId, start: oldest.offset, next: end };
}

/** Counts the dead letters that match. `onProgress` hears how many are left to search, if one call is not enough. */
export async function countLetters(
  { visit, group, filter }: Scope,
  byError: boolean,
  signal: AbortSignal,
  onProgress: (remaining: bigint) => void,
): Promise<wire.CountDeadLettersResponse> {
  const request = { group, filter: toWire(filter), byError };
  let counted = await visit.admin.countDeadLetters(request, { signal });
  while (counted.nextPageToken) {
    onProgress(counted.remaining);
    counted = await visit.admin.countDeadLetters({ ...request, pageToken: counted.nextPageToken }, { signal });
  }
  return counted;
}

/** Reads one dead letter with all of its record. */
export async function fetchLetter({ visit, group }: Scope, topicId: string, offset: bigint): Promise<wire.DeadLetter> {
  const page = await visit.admin.listDeadLetters({ group, startOffset: offset, pageSize: 1 }, visit.call);
  const [letter] = page.deadLetters;
  if (letter?.offset !== offset || page.topicId !== topicId) throw new Error("this dead letter has been redriven or discarded");
  return letter;
}

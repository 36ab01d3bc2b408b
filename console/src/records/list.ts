// Keeps a list of records up to date: searching, paging, following the topic, and pausing.
import { hasReason, isUnanswered, type wire } from "../api.js";
import { REFRESH_MS, sleepUntilVisible, type Visit } from "../page.js";
import { patch } from "../ui/dom.js";
import { MAX_ROWS } from "../ui/table.js";
import { type Bookmark, isPaused, loadBookmark, saveBookmark, savePaused } from "./bookmark.js";
import type { Query, Row } from "./cursor.js";
import { type Activity, type Listing, ListView } from "./list-view.js";
import { openDrawer } from "./open-record.js";
import { isPage, type Origins, originsAfter, Scan } from "./scan.js";
import { endsAccess, stableOffset } from "./stored.js";

const TAIL_MS = 500;
/** How often a search draws its progress. */
const PROGRESS_MS = 200;

interface Shown extends Listing {
  origins: Origins;
  /** For each partition, the offset after the newest record that the list takes in. */
  ends: Map<number, bigint>;
}

/** Says when a list has enough rows. */
type Goal = (rows: Row[]) => boolean;

const atLeast = (count: number): Goal => (rows) => rows.length >= count && isPage(rows);
const pageAfter = (count: number): Goal => (rows) => isPage(rows.slice(count));

/**
 * From the latest record it lists newest first, and follows the topic while it is live. From anywhere else it lists oldest first.
 * All reading is done by one loop, in turns. What the user does only changes the state and interrupts the turn.
 */
export class RecordList {
  readonly #view: ListView;
  readonly #newestFirst: boolean;
  #live: boolean;
  #address = location.hash;
  #closed = false;
  #turn = new AbortController();
  #drawer?: HTMLDialogElement;

  /** Where a new scan begins. */
  #origins: Origins = new Map();
  #cut = false;
  #scan?: Scan;
  /** The rows that the scan has given. */
  #rows: Row[] = [];
  /** What the user asked for and does not have yet. Its rows are drawn as they are found. */
  #goal?: Goal = isPage;
  #stopped = false;
  /** What is on the screen. */
  #shown?: Shown;
  /** The scan has gone on from what is on the screen. */
  #ahead = false;
  #partitions: wire.PartitionStatus[] = [];
  #mayHaveHoles = false;
  #filledAt = 0;
  #returnTo?: Bookmark["left"];

  constructor(
    private readonly visit: Visit,
    private readonly query: Query,
    private topicId?: string,
  ) {
    this.#newestFirst = query.from === "latest";
    this.#live = this.#newestFirst && !isPaused();
    this.#view = new ListView(query, {
      setLive: (live) => this.#setLive(live),
      stop: () => this.#stop(),
      resume: () => this.#request(this.#goal ?? atLeast(this.#shownCount)),
      more: () => this.#more(),
      open: (row) => (this.#drawer = openDrawer(visit, row)),
      leave: (href) => this.#save({ href, scrollY }),
    });
    const bookmark = this.#live ? undefined : loadBookmark();
    if (bookmark) this.#restore(bookmark);
    visit.signal.addEventListener("abort", this.close);
    this.#drawStatus();
    void this.#run();
  }

  get element(): HTMLElement {
    return this.#view.element;
  }

  readonly close = (): void => {
    this.#closed = true;
    this.#turn.abort();
    this.visit.signal.removeEventListener("abort", this.close);
  };

  #restore({ topicId, origins, rows, cut, left }: Bookmark): void {
    this.topicId = topicId;
    this.#origins = origins;
    this.#cut = cut;
    this.#returnTo = left;
    this.#goal = atLeast(rows);
  }

  get #shownCount(): number {
    return this.#shown?.rows.length ?? 0;
  }

  /** Whether the user is pointing at, selecting or viewing a row. The rows must not move then. */
  get #held(): boolean {
    return this.#shownCount > 0 && (this.#view.inUse || Boolean(this.#drawer?.open));
  }

  async #run(): Promise<void> {
    while (!this.#closed) {
      this.#turn = new AbortController();
      const { signal } = this.#turn;
      const interrupted = new Promise((resolve) => signal.addEventListener("abort", resolve));
      let pause = this.#live ? TAIL_MS : REFRESH_MS;
      try {
        await this.#takeTurn(signal);
        patch(this.#view.errors);
      } catch (error) {
        if (!signal.aborted) this.#fail(error);
        pause = REFRESH_MS;
      }
      this.#drawStatus();
      await Promise.race([sleepUntilVisible(pause), interrupted]);
    }
  }

  async #takeTurn(signal: AbortSignal): Promise<void> {
    const topicId = await this.#describe(signal);
    const scan = (this.#scan ??= new Scan(this.visit.api, this.query, topicId, this.#origins));
    if (this.#goal && !this.#stopped) {
      await this.#fill(scan, this.#goal, signal);
      this.#goal = undefined;
      this.#makeRoom();
      this.#show(scan);
      this.#view.returnTo(this.#returnTo);
      this.#returnTo = undefined;
    } else if (this.#refreshes && !this.#held) {
      this.#ahead = true;
      await this.#fill(scan, this.#live ? isPage : atLeast(this.#shownCount), signal);
      if (!this.#held) this.#show(scan);
    }
  }

  /** Whether the list is to be read again without being asked: for new records, or for a partition that it lacks. */
  get #refreshes(): boolean {
    if (this.#stopped) return false;
    const lacks = Boolean(this.#shown?.unreadable.length);
    const retryIsDue = performance.now() - this.#filledAt >= REFRESH_MS;
    if (this.#live) return this.#ahead || this.#newer > 0n || (retryIsDue && (lacks || this.#mayBeOutdated));
    const mayMove = !this.#newestFirst || this.#shownCount === 0;
    return mayMove && (this.#ahead || lacks);
  }

  /** Whether a partition has gone offline, or has lost records that are shown. */
  get #mayBeOutdated(): boolean {
    const byNumber = new Map(this.#partitions.map((status) => [status.partition, status]));
    const isGone = ({ partition, offset }: Row) => {
      const status = byNumber.get(partition);
      return !status || offset < status.startOffset || offset >= status.endOffset;
    };
    return this.#partitions.some(({ error }) => error) || this.#rows.some(isGone);
  }

  /** How many readable offsets come after those that the list was made from. */
  get #newer(): bigint {
    let total = 0n;
    for (const status of this.#partitions) {
      const seen = this.#shown?.ends.get(status.partition) ?? 0n;
      const end = stableOffset(status);
      if (this.#shown && !status.error && end > seen) total += end - seen;
    }
    return total;
  }

  /** Learns the state of the query's partitions, and returns the topic's id. */
  async #describe(signal: AbortSignal): Promise<string> {
    const { topic: name, partition } = this.query;
    const { topic, partitions } = await this.visit.admin.describeTopic({ name }, { signal });
    signal.throwIfAborted();
    const id = topic?.id ?? "";
    if (this.topicId && this.topicId !== id) {
      this.#forget();
      this.#view.sayTopicIsNew();
    }
    this.topicId = id;
    this.#mayHaveHoles = topic?.mayHaveHoles ?? false;
    this.#partitions = partitions.filter((status) => partition === undefined || status.partition === partition);
    if (this.#partitions.length === 0) throw new Error(`Topic ${name} has no partition ${partition}. Choose one from 0 to ${partitions.length - 1}.`);
    return id;
  }

  /** Makes the list again from its top. The scan reads only what it has not read before. */
  async #fill(scan: Scan, goal: Goal, signal: AbortSignal): Promise<void> {
    scan.putBack(this.#rows);
    this.#rows = [];
    scan.update(this.#partitions, this.#live);
    const total = scan.unread;
    const progress = setInterval(() => {
      if (goal === this.#goal && this.#rows.length >= this.#shownCount) this.#show(scan);
      this.#view.drawStatus({ kind: "searching", done: total - scan.unread, total }, this.#live);
    }, PROGRESS_MS);
    try {
      await scan.fill(this.#rows, goal, signal);
    } finally {
      clearInterval(progress);
      this.#filledAt = performance.now();
      if (this.#stopped && scan === this.#scan && this.#rows.length >= this.#shownCount) this.#show(scan);
    }
  }

  /** Paging on past the most rows that a table may have takes rows off its top. */
  #makeRoom(): void {
    const taken = this.#rows.splice(0, this.#rows.length - MAX_ROWS);
    this.#origins = originsAfter(this.#origins, taken, this.#newestFirst);
    this.#cut ||= taken.length > 0;
  }

  #show(scan: Scan): void {
    if (this.#closed) return;
    const ends = new Map(this.#partitions.map((status) => [status.partition, stableOffset(status)]));
    const origins = new Map([...scan.origins, ...this.#origins]);
    const { unreadable, hasMore } = scan;
    this.#shown = { rows: [...this.#rows], unreadable, hasMore, cut: this.#cut, origins, ends: this.#newestFirst ? origins : ends };
    this.#ahead = false;
    this.#view.drawRows(this.#shown, this.#live);
    this.#save();
  }

  #save(left?: Bookmark["left"]): void {
    // The address changes just before the page does, so check it to avoid saving into the next page's history entry.
    if (this.#live || !this.#shown || !this.topicId || location.hash !== this.#address) return;
    saveBookmark({ topicId: this.topicId, origins: this.#shown.origins, rows: this.#shownCount, cut: this.#cut, left });
  }

  #drawStatus(): void {
    this.#view.drawStatus(this.#activity(), this.#live);
  }

  #activity(): Activity {
    if (this.#stopped) return { kind: "stopped", unread: this.#scan?.unread ?? 0n };
    if (this.#goal) return { kind: "waiting" };
    const atMost = this.#mayHaveHoles;
    if (this.#live) return this.#held ? { kind: "held", newer: { records: this.#newer, atMost } } : { kind: "live" };
    const lacking = new Set(this.#shown?.unreadable.map(({ partition }) => partition));
    const canRetry = this.#newestFirst && this.#partitions.some(({ partition, error }) => !error && lacking.has(partition));
    if (canRetry) return { kind: "lacking" };
    // Oldest first, new records are worth a mention only once the list has reached the end.
    const records = this.#newestFirst || !this.#shown?.hasMore ? this.#newer : 0n;
    return { kind: "still", newer: { records, atMost } };
  }

  #fail(error: unknown): void {
    if (endsAccess(error)) this.#forget();
    // The page shows these errors above the list, so the list does not repeat them.
    if (hasReason(error, "TOPIC_NOT_FOUND") || isUnanswered(error)) patch(this.#view.errors);
    else this.visit.report(this.#view.errors, error);
  }

  /** Takes the rows off the screen, and starts over. An open record checks its own access, so it is left alone. */
  #forget(): void {
    this.#startOver();
    this.#shown = undefined;
    this.#view.drawRows(undefined, this.#live);
  }

  #startOver(): void {
    this.#scan = undefined;
    this.#rows = [];
    this.#origins = new Map();
    this.#cut = this.#stopped = this.#ahead = false;
    this.#goal = isPage;
  }

  #request(goal: Goal): void {
    this.#goal = goal;
    this.#stopped = false;
    this.#drawStatus();
    this.#turn.abort();
  }

  #more(): void {
    if (this.#live) this.#setLive(false);
    this.#request(this.#goal ?? pageAfter(this.#shownCount));
  }

  #stop(): void {
    // Live is turned off, because it would resume the search.
    if (this.#live) this.#setLive(false);
    this.#stopped = this.#goal !== undefined || this.#ahead;
    this.#turn.abort();
  }

  #setLive(live: boolean): void {
    this.#live = live;
    savePaused(!live);
    this.#address = location.hash;
    if (live) {
      if (this.#cut) this.#startOver();
      this.#origins = new Map();
      this.#request(isPage);
    } else if (this.#ahead) {
      // The list stays as it is shown, so what was read beyond that is dropped.
      this.#turn.abort();
      this.#scan = undefined;
      this.#rows = [];
      this.#origins = this.#shown?.origins ?? this.#origins;
      this.#ahead = false;
    }
    this.#save();
    this.#view.drawRows(this.#shown, live);
    this.#drawStatus();
  }
}

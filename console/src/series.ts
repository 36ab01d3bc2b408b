export interface Point {
  time: number;
  value: number;
}

/** How far back a chart goes. */
const KEPT_MS = 5 * 60_000;
/** Samples further apart than this have a gap between them, caused by a hidden tab, another page or an outage. */
export const ABSENCE_MS = 6000;

/** The recent values of one measure, oldest first. The broker keeps no history, so it begins with the page. */
export class Series {
  points: Point[] = [];

  /** The present value, if it is known. */
  get last(): number | undefined {
    const point = this.points.at(-1);
    return point && Date.now() - point.time <= ABSENCE_MS ? point.value : undefined;
  }

  add(value: number): void {
    const time = Date.now();
    this.points = [...this.points.filter((point) => point.time > time - KEPT_MS), { time, value }];
  }
}

/** The growth per second of a sum of running totals. */
export class Rate extends Series {
  #totals = new Map<unknown, bigint>();
  #time = 0;

  /**
   * Takes the latest totals, by source. A source that is new, or has restarted from zero, adds nothing to this sample. No rate is recorded
   * across a gap, because it would be an average and would look like the current rate.
   */
  observe(totals: Map<unknown, bigint>): void {
    const time = Date.now(); // Unlike performance.now, it goes on while the computer sleeps.
    let growth = 0n;
    for (const [source, total] of totals) {
      const before = this.#totals.get(source) ?? total;
      if (total > before) growth += total - before;
    }
    const elapsed = time - this.#time;
    const comparable = [...totals.keys()].some((source) => this.#totals.has(source));
    if (comparable && elapsed > 0 && elapsed <= ABSENCE_MS) this.add((Number(growth) * 1000) / elapsed);
    this.#totals = totals;
    this.#time = time;
  }
}

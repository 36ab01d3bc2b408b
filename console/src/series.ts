export interface Point {
  time: number;
  value: number;
}

/** How far back a chart goes. */
const KEPT_MS = 5 * 60_000;

/** The recent values of one measure, oldest first. The broker keeps no history, so it begins with the page. */
export class Series {
  points: Point[] = [];

  get last(): number | undefined {
    return this.points.at(-1)?.value;
  }

  add(value: number): void {
    const time = Date.now();
    this.points = [...this.points.filter((point) => point.time > time - KEPT_MS), { time, value }];
  }
}

/** The growth per second of a sum of running totals. */
export class Rate extends Series {
  #totals = new Map<unknown, bigint>();
  #time?: number;

  /** Takes the totals by their source. One that is new, or has started again from zero, adds nothing this time. */
  observe(totals: Map<unknown, bigint>): void {
    const time = performance.now();
    let growth = 0n;
    for (const [source, total] of totals) {
      const before = this.#totals.get(source) ?? total;
      if (total > before) growth += total - before;
    }
    if (this.#time !== undefined) this.add((Number(growth) * 1000) / (time - this.#time));
    this.#totals = totals;
    this.#time = time;
  }
}

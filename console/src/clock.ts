/** The broker's time. An age must be measured by it, because the browser's clock may be minutes off. */
export class BrokerClock {
  /** How far the broker's clock is ahead of the browser's, in milliseconds. */
  #ahead = 0;

  now(): number {
    return Date.now() + this.#ahead;
  }

  /**
   * Takes in the Date header of the response to a call that was sent at the browser's time `sentAt`. The header has only whole
   * seconds, so it gives a range, and the clock is changed only as much as it takes to be within that range.
   */
  observe(date: string | null, sentAt: number): void {
    const second = Date.parse(date ?? "");
    if (Number.isNaN(second)) return;
    const least = second - Date.now();
    const most = second + 1000 - sentAt;
    this.#ahead = Math.min(most, Math.max(least, this.#ahead));
  }
}

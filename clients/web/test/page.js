// The globals of the page that client.test.js drives.
import * as arus from "@arusmq/client";

Object.assign(globalThis, {
  arus,
  client: new arus.Client({ url: new URLSearchParams(location.search).get("broker") }),

  /** How a promise ended, as text. */
  fate: (promise) =>
    promise.then(
      () => "ok",
      (error) => (error instanceof arus.ArusError ? error.reason + (error.outcomeUnknown ? "?" : "") : String(error)),
    ),

  /** The next n records of a reader, which stays open. */
  async take(reader, n) {
    const [records, iterator] = [[], reader[Symbol.asyncIterator]()];
    while (records.length < n) records.push((await iterator.next()).value);
    return records;
  },

  async until(holds) {
    while (!holds()) await new Promise((resolve) => setTimeout(resolve, 5));
  },
});

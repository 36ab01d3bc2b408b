import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { bundle } from "../../clients/web/test/browser.js";

const source = await bundle(join(import.meta.dirname, "../src/format.ts"));
const { age, duration, exactBytes, parseBytes, parseDuration, percent } = await import(`data:text/javascript,${encodeURIComponent(source)}`);

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;

test("a duration is shown exactly, and reads back the same", () => {
  const shown = [[0, "0 s"], [0.25, "0.25 ms"], [1500, "1 s 500 ms"], [90 * MINUTE, "1 h 30 min"], [25 * HOUR, "1 d 1 h"], [168 * HOUR + 1, "7 d 1 ms"]];
  for (const [ms, text] of shown) {
    assert.equal(duration(ms), text);
    assert.equal(parseDuration(text), ms);
  }
});

test("a share is 0% or 100% only if it is exactly that", () => {
  assert.deepEqual([0n, 1n, 335n, 999n, 1000n].map((part) => percent(part, 1000n)), ["0%", "1%", "34%", "99%", "100%"]);
  assert.equal(percent(0n, 0n), "0%");
});

test("an age is never rounded up", () => {
  assert.deepEqual([999.9, 1999, MINUTE - 1, HOUR - 1, 24 * HOUR + MINUTE].map(age), ["999 ms", "1 s", "59 s", "59 min 59 s", "1 d"]);
});

test("durations are read as people type them, or refused", () => {
  assert.deepEqual(["90s", " 2 Hours ", "1d12h", "1.5h", "2w"].map(parseDuration), [90_000, 2 * HOUR, 36 * HOUR, 90 * MINUTE, 336 * HOUR]);
  for (const text of ["", "5", "1M", "1 month", "-1s", "1,5h", "1h and more"]) assert.throws(() => parseDuration(text), /is not a duration/, text);
});

test("a size is shown exactly, and read as on the command line", () => {
  assert.deepEqual([0, 1536, 1 << 20, (1 << 30) + 1].map(exactBytes), ["0 B", "1536 B", "1 MiB", "1073741825 B"]);
  assert.deepEqual(["4096", "1536 B", "64KiB", "1.5 GB", "10m"].map(parseBytes), [4096n, 1536n, 65_536n, 1_500_000_000n, 10_000_000n]);
  for (const text of ["", "1,5GiB", "64.000", "-1", "lots", "9000000 PiB"]) assert.throws(() => parseBytes(text), /is not a size/, text);
});

// The conformance driver of the browser client. ../README.md describes what it does.
// This half only carries lines between its stdio and page.mjs, which runs in Chromium.
import { join } from "node:path";
import { createInterface } from "node:readline";
import { bundle, launch, serve } from "../../../clients/web/test/browser.js";

const site = await serve({
  "/": '<!doctype html><script type="module" src="page.js"></script>',
  "/page.js": await bundle(join(import.meta.dirname, "page.mjs")),
});
const browser = await launch();
try {
  const page = await browser.newPage();
  const fail = (error) => {
    console.error(error);
    process.exit(1); // Playwright ends the browser.
  };
  page.on("pageerror", fail).on("crash", () => fail("the page crashed"));
  await page.exposeFunction("write", (lines) => void process.stdout.write(lines));
  await page.goto(site.origin);
  console.log(JSON.stringify({ event: "ready", origin: site.origin }));
  for await (const line of createInterface({ input: process.stdin })) {
    await page.evaluate((command) => globalThis.obey(command), line);
  }
  await page.evaluate(() => globalThis.flush());
} finally {
  await browser.close();
  site.close();
}

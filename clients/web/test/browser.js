// Headless Chromium on a page of its own origin, for these tests and for the conformance driver.
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";
import { build } from "esbuild";
import { chromium } from "playwright-core";

function findChromium() {
  if (process.env.CHROMIUM) return process.env.CHROMIUM;
  const folders = (process.env.PATH ?? "").split(delimiter);
  const paths = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) => folders.map((folder) => join(folder, name)));
  const path = paths.find(existsSync);
  if (!path) throw new Error("chromium is not on PATH: install it, or set CHROMIUM to its path");
  return path;
}

/** A name that looks to a page like another machine's, but that this browser takes to loopback. */
export const REMOTE_NAME = "arus.test";

export function launch() {
  return chromium.launch({
    executablePath: findChromium(),
    args: [
      ...["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
      ...["--no-proxy-server", `--host-resolver-rules=MAP ${REMOTE_NAME} 127.0.0.1`],
    ],
  });
}

/** Returns a script with its imports, where @arusmq/client is this package as built. */
export async function bundle(entry) {
  const alias = { "@arusmq/client": join(import.meta.dirname, "../dist/index.js") };
  const { outputFiles } = await build({ entryPoints: [entry], bundle: true, format: "esm", write: false, alias });
  return outputFiles[0].text;
}

const contentTypes = { "": "text/html", ".css": "text/css", ".js": "text/javascript" };

/** Serves texts, by path, on a free port. */
export async function serve(files) {
  const server = createServer((request, response) => {
    const [path] = request.url.split("?");
    if (!Object.hasOwn(files, path)) return response.writeHead(404).end();
    response.writeHead(200, { "content-type": `${contentTypes[extname(path)]}; charset=utf-8` }).end(files[path]);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { origin: `http://127.0.0.1:${server.address().port}`, close: () => server.close() };
}

// Chromium, and a server on loopback that gives it the repository's files.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { chromium } from "playwright-core";
import { ROOT, scratch } from "./support.mjs";

const TYPES = { ".html": "text/html", ".json": "application/json", ".css": "text/css" };

export class Browser {
  /** Its files are served under `/bundles/`. */
  bundles = scratch();
  #server = createServer((request, response) => this.#serve(request, response));
  #chromium;

  async start() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    const options = { executablePath: process.env.CHROMIUM, args: ["--disable-quic"] };
    this.#chromium = await chromium.launch(options);
  }

  async stop() {
    await this.#chromium?.close();
    this.#server.close();
  }

  newContext() {
    return this.#chromium.newContext();
  }

  url(path) {
    return `http://127.0.0.1:${this.#server.address().port}${path}`;
  }

  async #serve(request, response) {
    const { pathname, searchParams: query } = new URL(request.url, "http://127.0.0.1");
    if (query.has("csp")) response.setHeader("content-security-policy", query.get("csp"));
    response.setHeader("content-type", TYPES[extname(pathname) || ".html"] ?? "text/javascript");
    const script = query.has("src")
      ? `<script type="module" src="${query.get("src")}"></script>`
      : "";
    if (!extname(pathname)) return response.end(`<!doctype html>${script}`);
    const file = pathname.startsWith("/bundles/")
      ? join(this.bundles, pathname.slice(9))
      : join(ROOT, pathname);
    response.end(await readFile(file).catch(() => ""));
  }
}

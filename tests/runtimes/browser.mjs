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

  /**
   * Tabs of one origin, with `open()` for one more. Each has the exports of `fixtures/tabs.mjs` and a
   * table `locks` as globals. `tab.call(name, ...args)` calls one of those functions.
   */
  async openTabs(count, path = "/") {
    const context = await this.newContext();
    const open = async () => {
      const tab = await context.newPage();
      await tab.goto(this.url(path));
      await tab.evaluate(async (url) => {
        Object.assign(globalThis, await import(url));
        // Made on first use, so that a test can make the page's very first request.
        Object.defineProperty(globalThis, "locks", { get: () => acrossTabs("test") });
      }, "/tests/runtimes/fixtures/tabs.mjs");
      const callThere = ([name, args]) => globalThis[name](...args);
      tab.call = (name, ...args) => tab.evaluate(callThere, [name, args]);
      return tab;
    };
    const tabs = [];
    while (tabs.length < count) tabs.push(await open());
    return Object.assign(tabs, { open });
  }

  async closeTabs() {
    for (const context of this.#chromium.contexts()) await context.close();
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

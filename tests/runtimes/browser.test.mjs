import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { promisify } from "node:util";
import { build } from "vite";
import webpack from "webpack";
import { Browser } from "./browser.mjs";
import { fixture, passed, ROOT } from "./support.mjs";

const FIXTURES = "/tests/runtimes/fixtures";
const browser = new Browser();
const { bundles } = browser;
before(() => browser.start());
after(() => browser.stop());

/** Opens a page. `printed` is its first log line, or its first uncaught error. */
async function open(path, query = {}) {
  const page = await (await browser.newContext()).newPage();
  const printed = new Promise((resolve) => {
    page.on("console", (message) => message.type() === "log" && resolve(message.text()));
    page.on("pageerror", resolve);
  });
  await page.goto(browser.url(`${path}?${new URLSearchParams(query)}`));
  return { page, printed };
}

const printedBy = async (src, query) => (await open("/", { src, ...query })).printed;

test("a plain module script, under a strict Content-Security-Policy", async () => {
  const src = `${FIXTURES}/unbundled.mjs`;
  const csp = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'";
  assert.equal(await printedBy(src, { csp }), passed("wasm"));
  assert.match(
    await printedBy(src, { csp: "default-src 'self'" }),
    /must allow 'wasm-unsafe-eval'/,
  );
});

test("a Web Worker", async () => {
  const { page, printed } = await open("/");
  await page.evaluate(
    (url) => void new Worker(url, { type: "module" }),
    `${FIXTURES}/unbundled.mjs`,
  );
  assert.equal(await printed, passed("wasm"));
});

test("Vite, with no plug-in", async () => {
  const rollupOptions = { input: fixture("print.mjs"), output: { entryFileNames: "vite.js" } };
  const options = { outDir: bundles, emptyOutDir: false, rollupOptions };
  await build({ configFile: false, logLevel: "warn", build: options });
  assert.equal(await printedBy("/bundles/vite.js"), passed("wasm", "wasm"));
});

test("webpack, with no plug-in", async () => {
  const output = { path: bundles, filename: "webpack.js" };
  const stats = await promisify(webpack)({
    mode: "production",
    entry: fixture("print.mjs"),
    output,
  });
  assert.deepEqual([...stats.compilation.errors, ...stats.compilation.warnings], []);
  assert.equal(await printedBy("/bundles/webpack.js"), passed("wasm", "wasm"));
});

test("Chromium's own Web Locks pass our reading of the specification", async () => {
  const { page } = await open("/");
  const check = async (url) =>
    (await import(url)).checkWebLocks(navigator.locks).then(() => "passed");
  assert.equal(await page.evaluate(check, `${FIXTURES}/web-locks-spec.mjs`), "passed");
});

test("random Web Locks programs see the same events as on Chromium's own", async () => {
  const { page } = await open("/");
  async function both([fixtures, seed]) {
    const { observe } = await import(`${fixtures}/web-locks-random.mjs`);
    const ours = await import(
      "/tests/node_modules/keylatch/lib/esm/bindings-wasm/js/browser/web-locks.js"
    );
    return [await observe(ours.locks, seed), await observe(navigator.locks, seed)];
  }
  // When a waiting writer aborts, the specification lets in the readers behind it. Chromium does
  // not, so a program is compared only up to that point.
  const strandsReader = ({ names }) =>
    names.some(([, held, pending]) => held[0] === "shared" && pending[0] === "shared");
  let steps = 0;
  let seen = "";
  for (let seed = 1; seed <= 200; seed++) {
    const [ours, theirs] = await page.evaluate(both, [FIXTURES, seed]);
    assert.equal(ours.findIndex(strandsReader), -1);
    const stranded = theirs.findIndex(strandsReader);
    if (stranded >= 0) {
      assert.match(theirs[stranded].settled.join(), /aborted/);
      ours.length = theirs.length = stranded;
    }
    assert.deepEqual(ours, theirs, `seed ${seed}`);
    steps += ours.length;
    seen += JSON.stringify(ours);
  }
  assert.ok(steps > 4500, `only ${steps} of 5000 steps were compared`);
  for (const outcome of ["AbortError", "aborted", "null", "ended"])
    assert.ok(seen.includes(outcome));
});

test("the page of the browser guide hands over to the second tab", async () => {
  const guide = readFileSync(`${ROOT}/docs/guides/browser.md`, "utf8");
  const [, html] = /```html\n(.*?)```/s.exec(guide);
  writeFileSync(`${bundles}/guide.html`, html.replace("/node_modules/", "/tests/node_modules/"));
  const tabs = await browser.openTabs(1, "/bundles/guide.html");
  await tabs[0].getByText("this tab syncs").waitFor();
  const second = await tabs.open();
  await second.call("untilQuiet");
  assert.equal(await second.locator("p").textContent(), "waiting");
  await tabs[0].close();
  await second.getByText("this tab syncs").waitFor();
});

test("the timeline example loses rules only with no lock", async () => {
  const { page } = await open("/examples/timeline/index.html");
  for (const [way, kept] of [
    ["No lock", 4],
    ["One lock", 16],
    ["A lock per key", 16],
  ]) {
    await page.getByLabel(way).check();
    assert.match(await page.getByText("rules kept").textContent(), new RegExp(`, ${kept} of 16`));
    assert.equal(await page.locator("main .racing").count(), kept === 16 ? 0 : 16);
  }
});

// A table across tabs, in Chromium.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { Browser } from "./browser.mjs";
import { ROOT } from "./support.mjs";

const HELPERS = "/tests/runtimes/fixtures/tabs.mjs";
const browser = new Browser();
before(() => browser.start());
after(() => browser.stop());

/** Tabs of one origin. `tab.call(name, ...args)` calls a function of the fixture there. */
async function openTabs(count, path = "/") {
  const context = await browser.newContext();
  const open = async () => {
    const page = await context.newPage();
    await page.goto(browser.url(path));
    const callThere = async ([url, name, args]) => (await import(url))[name](...args);
    page.call = (name, ...args) => page.evaluate(callThere, [HELPERS, name, args]);
    return page;
  };
  const tabs = [];
  while (tabs.length < count) tabs.push(await open());
  return Object.assign(tabs, { open });
}

test("the shared scenarios, with each request in a table of its own", async () => {
  const [tab] = await openTabs(1);
  const scenarios = JSON.parse(readFileSync(`${ROOT}/tests/scenarios/scenarios.json`));
  for (const scenario of scenarios.filter((each) => !("maxWaiters" in each))) {
    await tab.call("playAcross", JSON.stringify(scenario));
  }
});

test("tabs take turns, and a tab that closes frees its keys", async () => {
  const [first, second] = await openTabs(2);
  await first.call("hold", ["a", "b"], { label: "first" });
  assert.equal(await second.call("failureOf", "b", { timeoutMs: 0 }), "LockTimeoutError");
  assert.equal(await second.call("failureOf", "c", {}), null);
  const waiting = second.call("hold", "a", { label: "second" });
  assert.deepEqual(await first.call("onceWaitedFor", "a"), ["first", "second"]);
  await first.close();
  await waiting;
});

test("re-entry, map, stream, and the calls that cannot wait", async () => {
  const [tab] = await openTabs(1);
  assert.equal(await tab.call("checkTheRest"), "passed");
});

test("without navigator.locks it throws", async () => {
  const [tab] = await openTabs(1);
  await tab.evaluate(() => Object.defineProperty(navigator, "locks", { value: undefined }));
  await assert.rejects(tab.call("hold", "k", {}), /needs navigator.locks/);
});

for (const isLocked of [true, false]) {
  test(`a counter in IndexedDB is ${isLocked ? "exact with" : "wrong without"} the lock`, async () => {
    const tabs = await openTabs(4);
    const observer = tabs.pop();
    await observer.call("countInWorker", isLocked);
    for (const tab of tabs) await tab.call("startCounting", isLocked);
    let random = 7;
    for (let round = 1; round <= 6; round++) {
      await observer.call("untilWrites", 20 * round);
      random = (random * 31 + 11) % 101;
      await tabs[random % 3].close();
      tabs[random % 3] = await tabs.open();
      await tabs[random % 3].call("startCounting", isLocked);
    }
    const { counter, writes } = await observer.call("untilWrites", 150);
    await observer.context().close();
    assert.equal(counter === writes, isLocked, `${counter} after ${writes} writes`);
  });
}

test("the timeline example takes turns with a second tab", async () => {
  const tabs = await openTabs(2, "/examples/timeline/index.html");
  await tabs[0].getByLabel("One lock").check();
  const seconds = [];
  for (const tab of tabs) {
    await tab.bringToFront();
    await tab.getByLabel("One lock").and(tab.locator(":checked")).waitFor();
    seconds.push(Number.parseFloat(await tab.getByText("16 of 16").textContent()));
  }
  // Each tab has 3.48 s of work, so this can be reached only in turns.
  assert.ok(Math.max(...seconds) > 6.5, `${seconds}`);
});

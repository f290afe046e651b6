// A table across tabs, in Chromium.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, afterEach, before, test } from "node:test";
import { Browser } from "./browser.mjs";
import { ROOT } from "./support.mjs";

const SCENARIOS = JSON.parse(readFileSync(`${ROOT}/tests/scenarios/scenarios.json`));
const browser = new Browser();
before(() => browser.start());
afterEach(() => browser.closeTabs());
after(() => browser.stop());

/** Chromium's own queue keeps those readers waiting until the holders have left. */
const NOT_IN_CHROMIUM = ["a writer's timeout lets the readers behind it in"];
/** Other tabs see several keys taken one after another, and do not count readers against a limit. */
const ONLY_IN_ONE_TAB = [
  "several keys are granted together",
  "a grant on one key lets readers in on another",
  "the smallest limit among the holders counts",
];

for (const [where, play, weaker] of [
  ["in one table", "playInOneTable", NOT_IN_CHROMIUM],
  ["each request in its own table", "playInManyTables", [...NOT_IN_CHROMIUM, ...ONLY_IN_ONE_TAB]],
]) {
  test(`the shared scenarios, ${where}`, async () => {
    const [tab] = await browser.openTabs(1);
    for (const scenario of SCENARIOS) {
      if ("maxWaiters" in scenario || weaker.includes(scenario.name)) continue;
      await assert.doesNotReject(tab.call(play, JSON.stringify(scenario)), scenario.name);
    }
  });
}

test("tabs are served in the order of their calls, and a tab that closes frees its keys", async () => {
  const [first, second, third] = await browser.openTabs(3);
  const ask = (tab, label) =>
    tab.evaluate(async (label) => {
      globalThis[label] = locks.acquire("k", { label });
      await untilQuiet();
    }, label);
  await ask(first, "a");
  await ask(first, "b");
  await ask(second, "c");
  await ask(third, "d");
  await ask(second, "e");
  const report = await second.evaluate(async () => String(await locks.snapshotAsync()));
  assert.deepEqual(report.replace(/\(\w{8}\)|[\d.]+ s/g, "…").split("\n  "), [
    '"k"',
    "held by a request on another tab …",
    "awaited by a request on another tab …",
    'awaited by "c" on this tab for …',
    "awaited by a request on another tab …",
    'awaited by "e" on this tab for …',
  ]);
  await first.evaluate(async () => (await a).release());
  await first.evaluate(() => b.then(() => {}));
  await first.close();
  await second.evaluate(async () => (await c).release());
  await third.evaluate(() => d.then(() => {}));
});

test("the names of the Web Locks are pinned", async () => {
  const [tab] = await browser.openTabs(1);
  const held = await tab.evaluate(async () => {
    await locks.acquire("one");
    await locks.acquire("\ud800", { shared: true });
    await locks.acquire("two", { limit: 2 });
    await locks.acquire("two", { limit: 2 });
    void (await copyOf("test", 1)).acquire("two", { limit: 3 });
    await untilQuiet();
    return (await navigator.locks.query()).held.map(({ mode, name }) => `${mode} ${name}`);
  });
  assert.deepEqual(held.map((line) => line.replace(/[-\w]{36}/, "NONCE")).sort(), [
    'exclusive keylatch/2 ["test","one"]',
    'exclusive keylatch/2 ["test","two","line"]',
    'exclusive keylatch/2 ["test","two","seat",2,"NONCE"]',
    'exclusive keylatch/2 ["test","two","seat",2,"NONCE"]',
    'exclusive keylatch/2 ["test","two","seat",3,"NONCE"]',
    'shared keylatch/2 ["test","\\ud800"]',
    'shared keylatch/2 ["test","two"]',
    'shared keylatch/2 ["test","two"]',
    'shared keylatch/2 ["test","two"]',
  ]);
});

test("a plain or a shared hold asks the browser once", async () => {
  const [tab] = await browser.openTabs(1);
  const calls = await tab.evaluate(async () => {
    await locks.run("first", () => {});
    const calls = [];
    for (const method of ["request", "query"]) {
      const original = navigator.locks[method].bind(navigator.locks);
      navigator.locks[method] = (...args) => calls.push(method) && original(...args);
    }
    const options = [{}, { shared: true }, { label: "timed", timeoutMs: 1e6 }];
    await Promise.all(options.map((each) => locks.run("k", () => {}, each)));
    return calls;
  });
  assert.deepEqual(calls, ["request", "request", "request"]);
});

test("a tab that shows a dialog holds up only the keys that it asked for", async () => {
  const [editor, other] = await browser.openTabs(2);
  const opened = editor.waitForEvent("dialog");
  await editor.evaluate(async () => {
    await locks.run("settings", () => {});
    setTimeout(() => {
      for (const options of [{}, { limit: 2 }]) void locks.run(["draft", "log"], () => {}, options);
      void locks.run("title", () => {});
      confirm("Leave?");
    });
  });
  const dialog = await opened;
  const outcomes = await other.evaluate(async () => [
    await locks.run("token", () => "ran"),
    await locks.run(["a", "b"], () => "ran", { limit: 2 }),
    await locks.run("title", () => "ran", { timeoutMs: 1 }).catch((error) => error.name),
  ]);
  assert.deepEqual(outcomes, ["ran", "ran", "LockTimeoutError"]);
  await dialog.accept();
});

test("a free key never times out, however slow the browser is", async () => {
  const [tab] = await browser.openTabs(1);
  await tab.evaluate(async () => {
    // As the page's first requests, with timers that go off all along the way.
    const first = (_, n) => locks.run(`first${n}`, () => {}, { timeoutMs: 1 + (n % 300) });
    await Promise.all(Array.from({ length: 700 }, first));
    for (const options of [{ timeoutMs: 0 }, { timeoutMs: 1 }, { timeoutMs: 1, limit: 2 }]) {
      const keys = (n) => (n % 2 ? `k${n}` : [`a${n}`, `b${n}`]);
      const save = (_, n) => locks.run(keys(n), () => {}, options);
      await Promise.all(Array.from({ length: 200 }, save));
    }
    for (let turn = 0; turn < 50; turn++) (await locks.tryAcquireAsync("k")).release();
  });
});

test("a page's first requests are not passed by later ones", async () => {
  const [tab] = await browser.openTabs(1);
  const order = await tab.evaluate(async () => {
    // Chromium holds back each request that is made before its first answer, for a check of its own.
    // This stretches that: all but the first of them come late.
    const request = navigator.locks.request.bind(navigator.locks);
    let first;
    let hasAnswered = false;
    navigator.locks.request = (...args) => {
      if (hasAnswered) return request(...args);
      if (first) return first.then(untilQuiet).then(() => request(...args));
      first = request(...args).finally(() => {
        hasAnswered = true;
      });
      return first;
    };
    const order = [];
    const note = (name, options) => locks.run(name[0], () => order.push(name), options);
    const opener = locks.run("opener", () => {});
    const early = [note("k1"), note("free", { timeoutMs: 1 })];
    await opener;
    await Promise.all([...early, note("k2")]);
    return order.filter((name) => name !== "free");
  });
  assert.deepEqual(order, ["k1", "k2"]);
});

test("a timeout names the true holder, and gives only an age that it knows", async () => {
  const [holder, waiter] = await browser.openTabs(2);
  await waiter.clock.install();
  await holder.evaluate(() => locks.acquire("theirs", { label: "sync" }).then(() => {}));
  await waiter.evaluate(async () => {
    await locks.acquire("ours", { label: "save" });
    // It is first in this tab, but holds nothing.
    void locks.acquire("theirs", { label: "earlier" });
  });
  await waiter.clock.fastForward(50_000);
  const failure = (key) =>
    waiter.evaluate(async (key) => {
      const error = await locks.acquire(key, { timeoutMs: 20 }).catch((error) => error);
      return { message: error.message, holders: error.holders };
    }, key);

  const theirs = await failure("theirs");
  const [{ owner }] = theirs.holders;
  assert.match(owner, /^another tab \(\w{8}\)$/);
  assert.deepEqual(theirs, {
    message: `timed out after 0.020 s waiting for "theirs": "theirs", held by a request on ${owner}`,
    holders: [{ label: null, limit: 1, owner, pid: null, ageMs: null }],
  });
  const [ours] = (await failure("ours")).holders;
  assert.deepEqual([ours.label, ours.owner, ours.ageMs >= 50_000], ["save", "this tab", true]);
});

test("a long wait warns once, and a listener hears each step", async () => {
  const [holder, waiter] = await browser.openTabs(2);
  await waiter.clock.install();
  await holder.evaluate(async () => {
    globalThis.guard = await acrossTabs("heard").acquire("busy");
  });
  await waiter.evaluate(async () => {
    globalThis.heard = [];
    const onEvent = ({ type, label }) => heard.push(`${label} ${type}`);
    const table = acrossTabs("heard", { onEvent, warnAfterMs: 1e6 });
    await Promise.all(["first", "second"].map((label) => table.run("free", () => {}, { label })));
    await table.tryAcquireAsync("busy", { label: "try" });
    globalThis.done = table.run("busy", () => {}, { label: "long" });
    await untilQuiet();
  });
  const warning = waiter.waitForEvent("console");
  await waiter.clock.fastForward(1e6);
  assert.match(
    (await warning).text(),
    /^keylatch: still waiting for "busy" as "long" after 1\d{3}\.\d+ s: "busy", held by a request on another tab/,
  );
  await waiter.clock.fastForward(3e6);
  await holder.evaluate(() => guard.release());
  assert.deepEqual(await waiter.evaluate(() => done.then(() => heard)), [
    ...["second waiting", "first acquired", "first released"],
    ...["second acquired", "second released", "try gaveUp"],
    ...["long waiting", "long slow", "long acquired", "long released"],
  ]);
});

test("a hold whose Web Lock is stolen says so", async () => {
  const [tab] = await browser.openTabs(1);
  const outcome = await tab.evaluate(() => {
    async function body({ signal }) {
      const aborted = new Promise((resolve) => signal.addEventListener("abort", resolve));
      await navigator.locks.request('keylatch/2 ["test","k"]', { steal: true }, () => aborted);
    }
    return locks.run("k", body).catch((error) => error.name);
  });
  assert.equal(outcome, "LockLostError");
});

test("bad arguments are named, and hold nothing", async () => {
  const [tab] = await browser.openTabs(1);
  const messages = await tab.evaluate(async () => {
    acrossTabs("test");
    const calls = [
      () => acrossTabs("other", { warnAfter: 1 }),
      () => acrossTabs("test", { warnAfterMs: 1 }),
      () => locks.acquire("k", { leaseMs: 1 }),
      () => locks.acquire("k", { timeoutMs: -1 }),
      () => locks.acquire("k", { within: {} }),
      () => locks.acquire("k", { signal: AbortSignal.abort(new Error("too late")) }),
      () => locks.acquire(["k", 1]),
      () => locks.map([], () => {}, { key: String, timeoutMs: "1" }),
    ];
    const failures = await Promise.allSettled(calls.map(async (call) => call()));
    return [...failures.map(({ reason }) => reason.message), String(await locks.snapshotAsync())];
  });
  assert.deepEqual(messages, [
    'unknown option "warnAfter"; use warnAfterMs, onEvent',
    'the table named "test" has other options; pass none',
    'unknown option "leaseMs"; use shared, limit, label, within, reentrant, timeoutMs, signal',
    "timeoutMs must be 0 or more milliseconds, not -1",
    "within must be a guard of a table across tabs, not object",
    "too late",
    "each key must be a string, not number",
    "timeoutMs must be a number of milliseconds, not string",
    "no key is held",
  ]);
});

test("without navigator.locks it throws", async () => {
  const [tab] = await browser.openTabs(1);
  await tab.evaluate(() => Object.defineProperty(navigator, "locks", { value: undefined }));
  await assert.rejects(tab.call("acrossTabs", "other"), /needs navigator.locks/);
});

test("random requests of every kind never overlap, and all end", async () => {
  const [tab] = await browser.openTabs(1);
  const run = async ([url, seed]) => (await import(url)).runRandomRequests(seed);
  for (let seed = 1; seed <= 4; seed++) {
    const seen = await tab.evaluate(run, ["/tests/runtimes/fixtures/tabs-random.mjs", seed]);
    assert.deepEqual(seen, ["aborted", "borrowed", "busy", "full", "timedOut"], `seed ${seed}`);
  }
});

for (const isLocked of [true, false]) {
  test(`a counter in IndexedDB is ${isLocked ? "exact with" : "wrong without"} the lock`, async () => {
    const tabs = await browser.openTabs(4);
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
    assert.equal(counter === writes, isLocked, `${counter} after ${writes} writes`);
  });
}

test("the timeline example draws two tabs in turn, on one axis", async () => {
  const tabs = await browser.openTabs(2, "/examples/timeline/index.html");
  const pictures = [];
  for (const tab of tabs) {
    await tab.bringToFront();
    await tab.locator("main .elsewhere").first().waitFor({ state: "attached" });
    await tab.getByText("16 of 16").waitFor();
    assert.equal(await tab.locator("main .holding.elsewhere").count(), 16);
    assert.equal(await tab.locator("main .holding").count(), 32);
    const widths = (bars) => bars.map((bar) => bar.style.width);
    const ticks = await tab.locator(".ticks span").allTextContents();
    pictures.push({ ticks, widths: await tab.locator(".job div").evaluateAll(widths) });
  }
  assert.deepEqual(pictures[0], pictures[1]);
  assert.equal(pictures[0].ticks[0], "0 s");
  if (process.env.SCREENSHOT) {
    await tabs[1].locator("body").screenshot({ path: process.env.SCREENSHOT });
  }
});

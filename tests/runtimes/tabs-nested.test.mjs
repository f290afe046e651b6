// Nested holds and batches across tabs, in Chromium.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";
import { Browser } from "./browser.mjs";

const browser = new Browser();
before(() => browser.start());
afterEach(() => browser.closeTabs());
after(() => browser.stop());

/** Runs `check` in a tab, where `other` meets `locks` only through the browser. */
async function inTab(check) {
  const [tab] = await browser.openTabs(1);
  await tab.evaluate(async () => {
    globalThis.other = await copyOf("test", 1);
    globalThis.isKeptOut = async (key) => {
      await untilQuiet();
      const guard = await other.tryAcquireAsync(key);
      guard?.release();
      return guard === null;
    };
  });
  return tab.evaluate(check);
}

test("a borrower keeps other tabs out of what it borrowed, and of nothing else", async () => {
  const keptOut = await inTab(async () => {
    const outer = await locks.acquire(["lent", "own"]);
    const middle = await locks.acquire("middle", { within: outer });
    const inner = await locks.acquire(["lent", "more"], { within: middle, reentrant: true });
    outer.release();
    const before = [await isKeptOut("lent"), await isKeptOut("more"), await isKeptOut("own")];
    inner.release();
    return [before, [await isKeptOut("lent"), await isKeptOut("more")]];
  });
  assert.deepEqual(keptOut, [
    [true, true, false],
    [false, false],
  ]);
});

test("borrowers take turns, and go before a waiter even after their lender has left", async () => {
  const outcome = await inTab(async () => {
    let count = 0;
    async function addOne() {
      const seen = count;
      await untilQuiet();
      count = seen + 1;
    }
    const within = await locks.acquire("k");
    const waiters = [locks, other].map((table) => table.run("k", () => count));
    const borrowers = [1, 2, 3].map(() => locks.run("k", addOne, { within, reentrant: true }));
    within.release();
    await Promise.all(borrowers);
    return Promise.all(waiters);
  });
  assert.deepEqual(outcome, [3, 3]);
});

test("a batch can borrow, and `reentrant` needs a `within`", async () => {
  const outcome = await inTab(async () => [
    await locks.run("k", (within) =>
      locks.map(["k", "k", "more"], (key) => isKeptOut(key), {
        key: String,
        within,
        reentrant: true,
      }),
    ),
    await locks.run("k", () => "ran", { reentrant: true, within: undefined }),
    await locks.run("k", () => "ran", { reentrant: true }).catch((error) => error.name),
  ]);
  assert.deepEqual(outcome, [[true, true, true], "ran", "TypeError"]);
});

test("a borrower that is given the outer guard soon warns, and says which to pass", async () => {
  const [tab] = await browser.openTabs(1);
  await tab.clock.install();
  const warning = tab.waitForEvent("console");
  await tab.evaluate(async () => {
    const options = { within: await locks.acquire("k"), reentrant: true };
    await locks.acquire("k", options);
    void locks.acquire("k", options);
  });
  await tab.clock.fastForward(3000);
  assert.match((await warning).text(), /still waiting for "k".*pass that inner guard as within$/);
});

test("a hold in a table of another name lends nothing", async () => {
  const keptOut = await inTab(async () => {
    const within = await acrossTabs("another name").acquire("k");
    return locks.run("k", () => isKeptOut("k"), { within, reentrant: true });
  });
  assert.equal(keptOut, true);
});

test("a cycle in one tab is a deadlock, and leaves nothing behind", async () => {
  const outcome = await inTab(async () => {
    const failure = (request) => request.catch((error) => error.name);
    const [a, b] = [await locks.acquire("a"), await locks.acquire("b", { shared: true })];
    const own = await failure(locks.acquire("a", { within: a }));
    const upgrade = await failure(locks.acquire("b", { within: b, reentrant: true }));
    const first = locks.run("b", () => {}, { within: a });
    const crossing = await failure(locks.acquire("a", { within: b }));
    const timed = await failure(locks.acquire("a", { within: b, timeoutMs: 1 }));
    b.release();
    await first;
    a.release();
    return [own, upgrade, crossing, timed, String(await locks.snapshotAsync())];
  });
  assert.deepEqual(outcome, [
    ...["DeadlockError", "DeadlockError", "DeadlockError", "LockTimeoutError"],
    "no key is held",
  ]);
});

test("a request for one key does not pass one that goes in steps", async () => {
  const order = await inTab(async () => {
    const order = [];
    const guard = await other.acquire("a");
    const both = locks.run(["a", "b"], () => order.push("both"));
    const one = locks.run("b", () => order.push("one"));
    await untilQuiet();
    guard.release();
    await Promise.all([both, one]);
    return order;
  });
  assert.deepEqual(order, ["both", "one"]);
});

test("the items of a map and of a stream keep other tabs out", async () => {
  const results = await inTab(async () => {
    const results = await locks.map(["a", "b", "a"], (key) => isKeptOut(key), { key: String });
    for await (const { value } of locks.stream(["a"], (key) => isKeptOut(key), { key: String })) {
      results.push(value);
    }
    return results;
  });
  assert.deepEqual(results, [true, true, true, true]);
});

test("a batch that stops gives up the items that wait for another tab", async () => {
  const outcome = await inTab(async () => {
    await other.acquire("busy");
    const [items, key, progress] = [["busy", "free"], String, []];
    const fail = (item) => Promise.reject(new Error(item));
    const onProgress = (done) => progress.push(done);
    const error = await locks.map(items, fail, { key, onProgress }).catch((error) => error);

    const stop = new AbortController();
    const options = { key, signal: stop.signal };
    const reason = await locks.map(items, () => stop.abort("stopped"), options).catch(String);

    for await (const _ of locks.stream(items, () => {}, { key })) break;
    const [{ waiters }] = await locks.snapshotAsync();
    return [error.message, error.keylatch.index, progress, reason, waiters];
  });
  assert.deepEqual(outcome, ["free", 1, [1], "stopped", []]);
});

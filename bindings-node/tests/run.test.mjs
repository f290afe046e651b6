import assert from "node:assert/strict";
import { AsyncLocalStorage, createHook } from "node:async_hooks";
import { getEventListeners } from "node:events";
import { setImmediate } from "node:timers/promises";
import { each, gate } from "./support.mjs";

each("the lock cures a lost update", async ({ locks }) => {
  async function increments(around) {
    let count = 0;
    const increment = async () => {
      const seen = count;
      await undefined;
      count = seen + 1;
    };
    await Promise.all([around(increment), around(increment)]);
    return count;
  }
  assert.equal(await increments((body) => body()), 1);
  assert.equal(await increments((body) => locks.run("count", body)), 2);
});

each(
  "a long queue of instant bodies runs in order, each in its caller's context",
  async ({ locks }) => {
    const who = new AsyncLocalStorage();
    const first = await locks.acquire("k");
    const seen = [];
    const numbers = Array.from({ length: 50_000 }, (_, number) => number);
    const runs = numbers.map((n) =>
      who.run(n, () => locks.run("k", () => seen.push(who.getStore()))),
    );
    first.release();
    await Promise.all(runs);
    who.disable();
    assert.deepEqual(seen, numbers);
  },
);

each("a wait starts no work on a libuv thread", async ({ locks }) => {
  const kinds = new Set();
  const hook = createHook({ init: (_, kind) => kinds.add(kind) }).enable();
  const runs = [locks.run("k", () => {}), locks.run("k", () => {})];
  hook.disable();
  await Promise.all(runs);
  assert.deepEqual(kinds, new Set(["PROMISE", "Timeout"]));
});

each("a body that throws, or uses the table, leaves it working", async ({ locks }) => {
  const boom = () => {
    locks.runSync("other", () => locks.snapshot());
    throw new Error("boom");
  };
  const runs = [locks.run("k", boom), locks.run("k", async () => boom()), locks.run("k", () => 3)];
  const outcomes = await Promise.allSettled(runs);
  assert.deepEqual(
    outcomes.map((o) => o.value ?? o.reason.message),
    ["boom", "boom", 3],
  );
  assert.throws(() => locks.runSync("k", boom), /boom/);
});

each("an error's stack leads to the caller, whether or not it waited", async ({ locks }) => {
  async function deploy() {
    await locks.run("k", async () => {
      await setImmediate();
      throw new Error("boom");
    });
  }
  for (const { reason } of await Promise.allSettled([deploy(), deploy()])) {
    assert.match(reason.stack, /at async deploy /);
  }
});

each("every way to ask for a key reaches the same lock", async ({ locks }) => {
  const endings = ["", "é", "€", "😀", "\ud800", "\udc00", "\ufffd", "\0"];
  const keys = [0, 22, 23, 24, 255, 256].flatMap((n) => endings.map((end) => "k".repeat(n) + end));
  const distinct = [...new Set(keys)];
  const guards = await Promise.all(distinct.map((key) => locks.acquire(key, { timeoutMs: 1 })));
  assert.deepEqual(new Set(locks.snapshot().map(({ key }) => key)), new Set(distinct));
  for (const key of distinct) {
    assert.ok(locks.locked(key));
    assert.equal(locks.tryAcquire([key]), null);
  }
  for (const guard of guards) guard.release();
});

each("one signal ends many waits with its reason, and keeps no listener", async ({ locks }) => {
  const abort = new AbortController();
  const { signal } = abort;
  await locks.run("k", async () => {
    const runs = Array.from({ length: 100 }, () => locks.run("k", assert.fail, { signal }));
    abort.abort(null);
    assert.deepEqual(locks.snapshot()[0].waiters, []);
    assert.ok((await Promise.allSettled(runs)).every(({ reason }) => reason === null));
  });
  assert.deepEqual(getEventListeners(signal, "abort"), []);
  await assert.rejects(locks.run("free", assert.fail, { signal }), (reason) => reason === null);
});

each("a timeout names the holder, and works with mocked timers", async ({ locks, context }) => {
  const guard = await locks.acquire("k", { label: "deploy\nweb" });
  context.mock.timers.enable({ apis: ["setTimeout"] });
  const waiting = locks.acquire(["k", "free"], { timeoutMs: 30_000 });
  context.mock.timers.tick(30_000);
  const error = await waiting.catch((error) => error);
  assert.match(error.message, /"k", held by "deploy\\nweb" on the main thread for \d/);
  assert.deepEqual([error.keys, error.holders[0].label], [["k", "free"], "deploy\nweb"]);
  guard.release();
});

each("a snapshot describes holders and waiters", async ({ locks }) => {
  const open = gate();
  const options = [{ shared: true, label: "read" }, { limit: 3 }, {}];
  const runs = options.map((each) => locks.run("k", () => open, each));
  assert.deepEqual(
    String(locks.snapshot())
      .replace(/ for .*/g, "")
      .split("\n"),
    [
      '"k"',
      '  held by "read" on the main thread (shared)',
      "  held by a request on the main thread (limit 3)",
      "  awaited by a request on the main thread",
    ],
  );
  const [{ ageMs, ...holder }] = locks.snapshot()[0].holders;
  assert.deepEqual(holder, { label: "read", limit: null, owner: "the main thread", pid: null });
  assert.ok(ageMs >= 0);
  open.open();
  await Promise.all(runs);
});

each("runSync refuses a body that returns a promise", ({ locks }) => {
  assert.equal(
    locks.runSync("k", () => locks.locked("k")),
    true,
  );
  assert.throws(() => locks.runSync("k", async () => assert.fail()), /promise/);
  assert.throws(() => locks.runSync("k", () => Promise.resolve()), /promise/);
});

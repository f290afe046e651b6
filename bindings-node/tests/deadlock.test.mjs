import assert from "node:assert/strict";
import { each, gate } from "./support.mjs";

const DEADLOCK = { name: "DeadlockError", code: "KEYLATCH_DEADLOCK" };

async function cross(locks, options) {
  const nest = (outer, inner, extra) =>
    locks.run(
      outer,
      async (within) => {
        await undefined;
        return locks.run(inner, () => "done", { within, ...extra });
      },
      { label: outer.toUpperCase() },
    );
  const outcomes = await Promise.allSettled([nest("a", "b", options), nest("b", "a")]);
  return outcomes.map(({ value, reason }) => value ?? reason);
}

each("a cycle names its keys and holders, and has one victim", async ({ locks }) => {
  const [first, second] = await cross(locks);
  assert.deepEqual([first, second.name, second.keys], ["done", "DeadlockError", ["a", "b"]]);
  assert.match(second.message, /"a", held by "A".*"b", held by "B"/);
});

each("a cycle with a timeout or a signal in it ends by that", async ({ locks }) => {
  const names = async (options) => (await cross(locks, options)).map((each) => each.name ?? each);
  assert.deepEqual(await names({ timeoutMs: 5 }), ["LockTimeoutError", "done"]);
  const abort = new AbortController();
  setTimeout(() => abort.abort());
  assert.deepEqual(await names({ signal: abort.signal }), ["AbortError", "done"]);
});

each("a second read behind a writer is a deadlock unless it is reentrant", async ({ locks }) => {
  const within = await locks.acquire("k", { shared: true });
  const writer = locks.run("k", () => {});
  await assert.rejects(locks.acquire("k", { shared: true, within }), DEADLOCK);
  await locks.run("k", () => {}, { shared: true, within, reentrant: true });
  await assert.rejects(locks.acquire("k", { within, reentrant: true }), DEADLOCK);
  within.release();
  await writer;
});

each("requests within one hold may wait for each other", async ({ locks }) => {
  await locks.run("a", (within) =>
    Promise.all([1, 2, 3].map(() => locks.run("b", async () => {}, { within }))),
  );
});

each("a hold further out is seen, and can be re-entered", async ({ locks }) => {
  const inner = (options) =>
    locks.run("a", (a) =>
      locks.run("b", (b) => locks.run(["a", "c"], () => 1, { within: b, ...options }), {
        within: a,
      }),
    );
  await assert.rejects(inner(), DEADLOCK);
  assert.equal(await inner({ reentrant: true }), 1);
});

each("a re-entered key stays held until its last user leaves", async ({ locks }) => {
  const within = await locks.acquire("k");
  const inner = await locks.acquire("k", { within, reentrant: true });
  within.release();
  assert.equal(locks.tryAcquire("k", { within, reentrant: true }), null);
  inner.release();
});

each("runSync cannot wait for its own thread", async ({ locks }) => {
  const open = gate();
  const held = locks.run("k", () => open);
  assert.throws(() => locks.runSync("k", assert.fail), DEADLOCK);
  assert.throws(() => locks.runSync("k", assert.fail, { timeoutMs: 5 }), {
    name: "LockTimeoutError",
  });
  open.open();
  await held;
  assert.throws(() => locks.runSync("k", () => locks.runSync("k", assert.fail)), DEADLOCK);
  assert.equal(
    locks.runSync("k", () => locks.runSync("k", () => 1, { reentrant: true })),
    1,
  );
});

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { each, gate } from "./support.mjs";

const LOST = { name: "LockLostError", code: "KEYLATCH_LOCK_LOST" };
const never = () => new Promise(() => {});

each("an expired hold is taken away whole once someone waits", async ({ locks }) => {
  let guard;
  const body = (given) => {
    guard = given;
    return never();
  };
  const start = performance.now();
  const lost = assert.rejects(locks.run(["a", "b"], body, { leaseMs: 30 }), LOST);
  const { signal } = guard;
  await locks.run("a", () => {
    assert.ok(performance.now() - start >= 30, "taken away early");
    assert.equal(signal.reason.name, "LockLostError");
    guard.release();
    assert.deepEqual([locks.locked("a"), locks.locked("b")], [true, false]);
  });
  await lost;
});

each("a lease does nothing while nobody waits", async ({ locks }) => {
  const body = async (guard) => {
    await sleep(5);
    return [locks.tryAcquire("k"), guard.signal.aborted];
  };
  assert.deepEqual(await locks.run("k", body, { leaseMs: 0 }), [null, false]);
});

each("the leases of those ahead in the queue are enforced too", async ({ locks }) => {
  const first = await locks.acquire("k");
  const stuck = [1, 2].map(() => assert.rejects(locks.run("k", never, { leaseMs: 5 }), LOST));
  const last = locks.run("k", () => "through");
  await sleep(15);
  assert.equal(locks.snapshot()[0].waiters.length, 3);
  first.release();
  assert.equal(await last, "through");
  await Promise.all(stuck);
});

each("a request that re-entered a lost hold is lost with it", async ({ locks }) => {
  const within = await locks.acquire("k", { leaseMs: 1 });
  const inner = assert.rejects(locks.run("k", never, { within, reentrant: true }), LOST);
  const open = gate();
  const unrelated = locks.run("other", () => open, { within, reentrant: true });
  await locks.run("k", () => open.open("kept"));
  await inner;
  assert.deepEqual([within.signal.aborted, await unrelated], [true, "kept"]);
});

each("a cycle through a lease is no deadlock", async ({ locks }) => {
  const within = await locks.acquire("k", { leaseMs: 1 });
  assert.equal(await locks.run("k", () => within.signal.aborted, { within }), true);
  await locks.acquire("k", { leaseMs: 0 });
  assert.equal(
    locks.runSync("k", () => "through"),
    "through",
  );
});

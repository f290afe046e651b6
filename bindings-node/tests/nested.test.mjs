import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { Locks } from "keylatch";
import { scratch } from "../../tests/runtimes/support.mjs";
import { each, gate } from "./support.mjs";

const borrowing = (within, options) => ({ within, reentrant: true, ...options });
const never = () => new Promise(() => {});

/** Starts three borrowers together, and counts how many of them overlap. */
async function mostAtOnce(locks, within, options) {
  let inside = 0;
  const body = async () => {
    inside++;
    await setImmediate();
    return inside--;
  };
  const borrowers = [1, 2, 3].map(() => locks.run("k", body, borrowing(within, options)));
  return Math.max(...(await Promise.all(borrowers)));
}

async function checkTurns(locks) {
  for (const [lender, borrowers, most] of [
    [{}, {}, 1],
    [{}, { limit: 2 }, 2],
    [{}, { shared: true }, 3],
    [{ shared: true }, { shared: true }, 3],
    // The lender has one of the two places, and an outsider may have the other.
    [{ limit: 2 }, { limit: 2 }, 1],
  ]) {
    const found = await locks.run("k", (guard) => mostAtOnce(locks, guard, borrowers), lender);
    assert.equal(found, most, JSON.stringify([lender, borrowers]));
  }
  const lendOn = (outer) => locks.run("k", (inner) => mostAtOnce(locks, inner), borrowing(outer));
  assert.equal(await locks.run("k", lendOn), 1);
}

each("borrowers of one hold take turns", ({ locks }) => checkTurns(locks));

test("borrowers of one hold take turns in a directory", () =>
  checkTurns(Locks.inDirectory(scratch())));

each("reentrant needs within, which may be undefined", async ({ locks }) => {
  const options = { reentrant: true };
  const cure = { name: "TypeError", message: /\{ within: guard, reentrant: true \}/ };
  await assert.rejects(locks.run("k", assert.fail, options), cure);
  await assert.rejects(locks.acquire("k", options), cure);
  await assert.rejects(locks.tryAcquireAsync("k", options), cure);
  assert.throws(() => locks.tryAcquire("k", options), cure);
  assert.equal(await mostAtOnce(locks, undefined), 1);
});

each("a callback that runs inside a hold does not borrow it", async ({ locks }) => {
  assert.equal(await locks.run("k", () => locks.tryAcquire("k", borrowing()), borrowing()), null);
});

each("a guard lends nothing that is further out than a released one", async ({ locks }) => {
  await locks.run("k", async (outer) => {
    const inner = await locks.run("a", (within) => locks.acquire("b", { within }), {
      within: outer,
    });
    assert.equal(locks.tryAcquire("k", borrowing(inner)), null);
    inner.release();
  });
});

each("borrowing can nest deeply", async ({ locks }) => {
  const dive = async (within, depth) => {
    await undefined;
    if (depth === 0) return "bottom";
    return locks.run("k", (guard) => dive(guard, depth - 1), borrowing(within));
  };
  assert.equal(await dive(undefined, 300), "bottom");
});

each("a batch runs inside its caller's hold", async ({ locks }) => {
  await locks.run("a", async (within) => {
    const isTaken = (item) => locks.tryAcquire(item[0], borrowing(within)) === null;
    const options = { key: (item) => item[0], within, reentrant: true };
    assert.deepEqual(await locks.map(["a1", "a2", "b1"], isTaken, options), [true, true, true]);
  });
});

each(
  "a wait for another borrower warns soon, and says what to pass",
  async ({ Locks, context }) => {
    context.mock.timers.enable({ apis: ["setTimeout"] });
    context.mock.method(process, "emitWarning", () => {});
    const warned = gate();
    const locks = new Locks({ onEvent: (event) => event.type === "slow" && warned.open(event) });
    const outer = await locks.acquire("k");
    const middle = await locks.acquire("k", borrowing(outer, { label: "middle" }));
    const waiting = locks.run("k", () => {}, borrowing(outer));
    context.mock.timers.tick(3001);
    assert.match((await warned).message, /held by "middle".*pass that inner guard as within/);
    middle.release();
    await waiting;
    outer.release();
  },
);

each("a lease takes every borrower away, even after the lender's release", async ({ locks }) => {
  for (const isReleased of [false, true]) {
    const lender = await locks.acquire("k", { leaseMs: 1 });
    const borrowers = [1, 2].map(() => locks.run(["k", "other"], never, borrowing(lender)));
    const outcomes = Promise.allSettled(borrowers);
    if (isReleased) lender.release();
    await locks.run("k", () => {}, { timeoutMs: 100_000 });
    const names = (await outcomes).map(({ reason }) => reason.name);
    assert.deepEqual(names, ["LockLostError", "LockLostError"]);
  }
});

test("borrowers hear of a loss in a store after their lender's release", async () => {
  const locks = Locks.connect(pathToFileURL(scratch()).href);
  const lender = await locks.acquire("k");
  const holding = await locks.acquire("k", borrowing(lender));
  const waiting = assert.rejects(locks.acquire("k", borrowing(lender)), { name: "LockLostError" });
  const aborted = gate();
  holding.signal.addEventListener("abort", aborted.open);
  lender.release();
  locks.close();
  await Promise.all([waiting, aborted]);
  holding.release();
});

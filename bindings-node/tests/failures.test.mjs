// What must not leave a key held, or give it two holders.

import assert from "node:assert/strict";
import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { LockDirectoryError, Locks } from "keylatch";
import { ROOT, scratch } from "../../tests/runtimes/support.mjs";
import { each, script } from "./support.mjs";

each("whatever a signal does while a wait is set up, the key ends idle", async ({ locks }) => {
  const throwing = Object.assign(new AbortController().signal, {
    addEventListener() {
      throw new Error("no listeners");
    },
  });
  for (const signal of [Object.freeze(new AbortController().signal), throwing]) {
    const guard = await locks.acquire("k");
    const waits = [
      locks.run("k", () => {}, { signal }),
      locks.map(["k"], () => {}, { key: String, signal }),
    ];
    const settled = Promise.allSettled(waits);
    guard.release();
    await settled;
    assert.deepEqual(locks.snapshot(), []);
  }
});

each("a stack overflow that the caller catches leaves the engine working", ({ Locks, locks }) => {
  const dive = (depth) => locks.runSync(`k${depth}`, () => dive(depth + 1));
  const from = (frames) => (frames === 0 ? dive(0) : from(frames - 1) + 1);
  // Each start meets the end of the stack at another point of the call.
  for (let frames = 0; frames < 12; frames++) assert.throws(() => from(frames), RangeError);
  assert.equal(
    new Locks().runSync("other", () => 7),
    7,
  );
});

each("a grant costs the same however long the queue of leases", async ({ locks, context }) => {
  let timers = 0;
  const real = setTimeout;
  context.mock.method(globalThis, "setTimeout", (...args) => ++timers && real(...args));
  const body = () => new Promise(setImmediate);
  await Promise.all(Array.from({ length: 2000 }, () => locks.run("k", body, { leaseMs: 60_000 })));
  assert(
    timers < 5 * 2000,
    `a grant must not set a timer for each waiter, and there were ${timers}`,
  );
});

test("copies of the package never give one name two holders", () => {
  const copy = scratch();
  for (const name of ["package.json", "lib"])
    cpSync(join(ROOT, name), join(copy, name), { recursive: true });
  const code = `
    const entries = (name) => [require("keylatch" + name), require(process.env.COPY + "/lib/cjs" + (name || "/index"))];
    const [first, ...others] = [...entries(""), ...entries("/wasm")];
    first.Locks.named("t").tryAcquire("k");
    console.log(...others.map(({ Locks }) => Locks.named("t").tryAcquire("k")));

    others[1].Locks.named("in wasm");
    try { first.Locks.named("in wasm") } catch (error) { console.log(error.code) }

    const [one, two] = entries("/web-locks");
    one.locks.request("k", () => two.locks.request("k", { ifAvailable: true }, console.log));`;
  assert.equal(
    script(code, { env: { COPY: copy } }).stdout,
    "null null null\nKEYLATCH_ERROR\nnull",
  );
});

test("a URL is no directory", () => {
  process.chdir(scratch());
  assert.throws(() => Locks.inDirectory("s3://bucket/locks"), LockDirectoryError);
  assert.deepEqual(readdirSync("."), []);
  process.chdir(ROOT);
});

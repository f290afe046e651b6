import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { Locks } from "keylatch";
import { locks as webLocks } from "keylatch/web-locks";
import { queued } from "./support.mjs";

const require = createRequire(import.meta.url);

/** Runs `job` on a new thread, with the table of this name. It stays until it is ended. */
function worker(name, job, data) {
  const code = `
    const { parentPort, workerData } = require("node:worker_threads");
    const locks = require(${JSON.stringify(require.resolve("keylatch"))}).Locks.named(workerData.name);
    const web = require(${JSON.stringify(require.resolve("keylatch/web-locks"))}).locks;
    parentPort.on("message", () => process.exit());
    Promise.resolve((${job})({ locks, web, data: workerData.data })).then((v) => parentPort.postMessage(v));`;
  const thread = new Worker(code, { eval: true, workerData: { name, data } });
  return Object.assign(thread, { result: once(thread, "message").then(([value]) => value) });
}

async function finish(thread) {
  const result = await thread.result;
  await thread.terminate();
  return result;
}

test("threads keep an exact count, blocking or not", async () => {
  const data = new Int32Array(new SharedArrayBuffer(8));
  async function job({ locks, data }) {
    const increment = () => {
      if (Atomics.add(data, 1, 1) !== 0) throw new Error("two holders");
      data[0]++;
      Atomics.sub(data, 1, 1);
    };
    for (let round = 0; round < 2000; round++) {
      locks.runSync("k", increment);
      await locks.run("k", increment);
    }
  }
  await Promise.all([1, 2, 3].map(() => finish(worker("count", job, data))));
  assert.equal(data[0], 12_000);
});

for (const end of ["terminate", "exit"]) {
  test(`a worker that ends by ${end} gives up its holds and waits`, async () => {
    const locks = Locks.named(end);
    const ours = await locks.acquire("ours");
    const thread = worker(end, ({ locks }) => {
      for (const key of ["theirs", "theirs", "ours", "ours"]) locks.acquire(key);
    });
    await thread.result;
    assert.equal(locks.snapshot()[1].holders[0].owner, `worker ${thread.threadId}`);
    const waiting = locks.run("theirs", () => "granted");
    if (end === "exit") thread.postMessage("exit");
    else thread.terminate();
    await once(thread, "exit");
    assert.equal(await waiting, "granted");
    ours.release();
    assert.deepEqual(locks.snapshot(), []);
  });
}

test("granting to workers as they are terminated aborts nothing and strands nothing", async () => {
  const locks = Locks.named("dying");
  const jobs = [({ locks }) => locks.acquire("k"), ({ locks }) => locks.runSync("k", () => {})];
  for (let round = 0; round < 10; round++) {
    const guard = await locks.acquire("k");
    const threads = jobs.map((job) => worker("dying", job));
    await queued(locks, 2);
    const ended = Promise.all(threads.map((thread) => thread.terminate()));
    if (round % 2) await ended;
    guard.release();
    await ended;
    assert.deepEqual(locks.snapshot(), []);
  }
});

test("runSync blocks for another thread, and sees a cycle across threads", async () => {
  const locks = Locks.named("cycle");
  const guard = await locks.acquire("a");
  const thread = worker("cycle", ({ locks }) =>
    locks.runSync("b", () => locks.runSync("a", () => 1)),
  );
  await queued(locks);
  assert.throws(() => locks.runSync("b", assert.fail), { name: "DeadlockError", keys: ["b", "a"] });
  guard.release();
  assert.equal(
    locks.runSync("b", () => 2),
    2,
  );
  assert.equal(await finish(thread), 1);
});

test("a lease is enforced on a thread that cannot run its timers", async () => {
  const locks = Locks.named("lease");
  const data = new Int32Array(new SharedArrayBuffer(4));
  const job = ({ locks, data }) =>
    locks.run("k", () => Atomics.wait(data, 0, 0), { leaseMs: 5 }).catch((error) => error.name);
  const thread = worker("lease", job, data);
  while (!locks.locked("k")) await new Promise(setImmediate);
  await locks.run("k", () => {
    Atomics.store(data, 0, 1);
    Atomics.notify(data, 0);
  });
  assert.equal(await finish(thread), "LockLostError");
});

test("a named table's queue limit is the same on every thread", async () => {
  Locks.named("limited", { maxWaiters: 0 });
  const job = ({ locks }) => locks.run("k", () => locks.acquire("k")).catch((error) => error.name);
  assert.equal(await finish(worker("limited", job)), "QueueFullError");
});

test("Web Locks span threads, with a client id each", async () => {
  const job = ({ web }) =>
    web.request("k", () => new Promise(() => {})).catch((error) => error.name);
  const thread = worker("web", job);
  while ((await webLocks.query()).held.length === 0);
  const waiting = webLocks.request("k", () => "granted");
  const { held, pending } = await webLocks.query();
  assert.notEqual(held[0].clientId, pending[0].clientId);
  await webLocks.request("k", { steal: true }, () => {});
  assert.deepEqual([await finish(thread), await waiting], ["AbortError", "granted"]);
});

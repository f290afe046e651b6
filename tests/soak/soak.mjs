// Tasks on worker threads, on one named table, in every mode, with timeouts and aborts.
//
// Usage: node soak.mjs OPERATIONS. Every entry checks the admission rule.

import assert from "node:assert/strict";
import { once } from "node:events";
import { isMainThread, parentPort, Worker } from "node:worker_threads";
import { Locks } from "keylatch";
import { seeded } from "../scenarios/random.mjs";

const [WORKERS, TASKS, KEYS] = [3, 20, 24];
const LIMITS = [1, 2, 3, Infinity];
const locks = Locks.named("soak");

async function work({ seed, count, inside }) {
  const below = seeded(seed);
  const outcomes = {};
  const aborts = [];

  // Each key has one word: a byte for the number of holders with each limit.
  function enter(keys, mode) {
    for (const key of keys) {
      const word = Atomics.add(inside, key, 1 << (8 * mode)) + (1 << (8 * mode));
      const counts = LIMITS.map((_, index) => (word >>> (8 * index)) & 255);
      const holders = counts.reduce((sum, each) => sum + each);
      assert.ok(holders <= LIMITS[counts.findIndex(Boolean)], `k${key}: ${counts}`);
    }
    return () => {
      for (const key of keys) Atomics.sub(inside, key, 1 << (8 * mode));
    };
  }

  async function borrowInTurns(key, within) {
    let borrowers = 0;
    const body = async () => {
      assert.equal(++borrowers, 1, key);
      await undefined;
      borrowers--;
    };
    await Promise.all([1, 2, 3].map(() => locks.run(key, body, { within, reentrant: true })));
  }

  async function operation(task) {
    const keys = new Set(Array.from({ length: [1, 1, 1, 2, 3][below(5)] }, () => below(KEYS)));
    const names = [...[...keys].map((key) => `k${key}`), ...(below(4) ? [] : [`new${below(1e9)}`])];
    const mode = [0, 0, 1, 2, 3, 3][below(6)];
    const options = mode === 3 ? { shared: true } : { limit: LIMITS[mode] };
    const choice = below(100);
    if (choice < 1) return locks.runSync(names, () => enter(keys, mode)(), options);
    if (choice < 8) options.timeoutMs = below(2);
    else if (choice < 20) aborts[below(TASKS)]?.abort({ name: "aborted" });
    else if (choice < 40) {
      aborts[task] = new AbortController();
      options.signal = aborts[task].signal;
    }
    const body = async (within) => {
      const leave = enter(keys, mode);
      try {
        await (below(50) ? undefined : locks.run(`k${below(KEYS)}`, () => {}, { within }));
        if (mode === 0 && below(20) === 0) await borrowInTurns(names[0], within);
      } finally {
        leave();
      }
    };
    return locks.run(names, body, options);
  }

  async function task(_, number) {
    for (let done = 0; done < count / TASKS; done++) {
      const outcome = await operation(number).then(
        () => "held",
        ({ name }) => name,
      );
      outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    }
  }
  // A cycle with a signal in it is left for that signal to end, so every signal must fire some time.
  const timer = setInterval(() => aborts[below(TASKS)]?.abort({ name: "aborted" }), 1);
  await Promise.all(Array.from({ length: TASKS }, task));
  clearInterval(timer);
  return outcomes;
}

async function phase(threads, seed, operations, inside, outcomes) {
  const results = threads.map((thread, index) => {
    thread.postMessage({ seed: seed + index, count: operations / WORKERS, inside });
    return once(thread, "message");
  });
  for (const [result] of await Promise.all(results)) {
    for (const [name, count] of Object.entries(result))
      outcomes[name] = (outcomes[name] ?? 0) + count;
  }
  return process.resourceUsage().maxRSS / 1024;
}

if (isMainThread) {
  const operations = Number(process.argv[2]);
  const inside = new Uint32Array(new SharedArrayBuffer(4 * KEYS));
  // Small heaps, so that the collector's own appetite does not hide a leak or pass for one.
  const resourceLimits = { maxYoungGenerationSizeMb: 4, maxOldGenerationSizeMb: 24 };
  const threads = Array.from(
    { length: WORKERS },
    () => new Worker(import.meta.filename, { resourceLimits }),
  );
  const outcomes = {};
  const warm = await phase(threads, 100, operations / 4, inside, outcomes);
  const peak = await phase(threads, 200, (3 * operations) / 4, inside, outcomes);
  const total = Object.values(outcomes).reduce((sum, count) => sum + count);
  console.log(
    `Node: ${total.toLocaleString("en")} operations, ${JSON.stringify(outcomes)}, peak ${warm.toFixed(1)} then ${peak.toFixed(1)} MiB`,
  );
  assert.deepEqual(Object.keys(outcomes).sort(), [
    "DeadlockError",
    "LockTimeoutError",
    "aborted",
    "held",
  ]);
  assert.deepEqual(locks.snapshot(), []);
  assert.ok(peak - warm < 30, "memory grew");
  await Promise.all(threads.map((thread) => thread.terminate()));
} else {
  parentPort.on("message", async (job) => parentPort.postMessage(await work(job)));
}

import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { seeded } from "../../tests/scenarios/random.mjs";
import { each, gate } from "./support.mjs";

const key = (item) => item[0];

each("a sorted batch keeps every key busy", async ({ locks }) => {
  const items = [..."abcd"].flatMap((group) => [1, 2, 3].map((number) => group + number));
  const [started, progress] = [[], []];
  const body = (item, index, guard) => {
    started.push(item);
    return `${index}${guard.keys}`;
  };
  const onProgress = (done, total) => progress.push(done / total);
  const results = await locks.map(new Set(items), body, { key, concurrency: 4, onProgress });
  assert.equal(started.join(), "a1,b1,c1,d1,a2,b2,c2,d2,a3,b3,c3,d3");
  assert.deepEqual(
    results,
    items.map((item, index) => index + key(item)),
  );
  assert.deepEqual(
    progress,
    items.map((_, index) => (index + 1) / 12),
  );
  assert.deepEqual(await locks.map([], assert.fail, { key }), []);
});

each("limits and order hold for random batches", async ({ locks }) => {
  for (let seed = 1; seed <= 30; seed++) {
    const below = seeded(seed);
    const [limit, concurrency] = [1 + below(3), 1 + below(6)];
    const pick = () => "abcde"[below(5)];
    const items = Array.from({ length: 80 }, () => [...new Set([pick(), pick()].slice(below(2)))]);
    const [running, started] = [new Set(), []];
    const body = async (keys, index) => {
      started.push(keys);
      assert.ok(running.add(keys).size <= concurrency);
      for (const k of keys) assert.ok([...running].filter((r) => r.includes(k)).length <= limit);
      const outsider = locks.run(pick(), async () => {});
      for (let turn = below(9); turn > 0; turn--) await undefined;
      running.delete(keys);
      return [index, outsider];
    };
    const results = await locks.map(items, body, { key: (keys) => keys, limit, concurrency });
    assert.deepEqual(results.map(key), [...items.keys()]);
    await Promise.all(results.flat());
    for (const k of "abcde") {
      const order = (list) => list.filter((keys) => keys.includes(k)).map((i) => items.indexOf(i));
      assert.deepEqual(order(started), order(items));
    }
  }
});

each("a key held outside takes no room, and is not held idle", async ({ locks }) => {
  const outside = await locks.acquire("a");
  const order = [];
  const body = async (item) => {
    order.push(item);
    outside.release();
    if (item === "b") await locks.run("a", () => {});
  };
  await locks.map(["a", "b"], body, { key, concurrency: 1 });
  assert.deepEqual(order, ["b", "a"]);
});

each("after a failure or an abort it starts nothing, and waits for the rest", async ({ locks }) => {
  for (const how of ["throw", "abort"]) {
    const [abort, open, log] = [new AbortController(), gate(), []];
    const outside = await locks.acquire("z");
    const body = async (item) => {
      if (item === "b1") await open;
      else if (how === "throw") throw how;
      else await setImmediate().then(() => abort.abort(how));
      log.push(item);
    };
    const batch = locks.map(["a1", "b1", "z1", "a2", "b2"], body, { key, signal: abort.signal });
    const ended = batch.catch((reason) => log.push(reason));
    while (locks.locked("a")) await setImmediate();
    open.open();
    await ended;
    assert.deepEqual(
      log.filter((entry) => entry !== "a1"),
      ["b1", how],
    );
    outside.release();
  }
});

each("every outcome can be collected, however many throw at once", async ({ locks }) => {
  const items = Array.from({ length: 20_000 }, (_, number) => number);
  const body = (number) => {
    if (number > 0) throw number;
  };
  const outcomes = await locks.map(items, body, { key: () => "k", settled: true });
  assert.deepEqual(outcomes[0], { status: "fulfilled", value: undefined });
  assert.deepEqual(outcomes.at(-1), { status: "rejected", reason: 19_999 });
});

each("a batch within a hold of its key is a deadlock", async ({ locks }) => {
  const batch = (within) => locks.map(["a"], assert.fail, { key, within });
  await assert.rejects(locks.run("a", batch), { name: "DeadlockError" });
});

each("bad input starts nothing", async ({ locks }) => {
  const long = (item) => (item === "a" ? item : "x".repeat(70_000));
  for (const bad of [
    { key: 1 },
    { key: (i) => i },
    { key: long },
    { limit: 0 },
    { concurrency: 1.5 },
    { lmit: 1 },
  ]) {
    const batch = locks.map(["a", 2], assert.fail, { key: String, ...bad });
    await assert.rejects(batch, new RegExp(Object.keys(bad)[0]));
  }
});

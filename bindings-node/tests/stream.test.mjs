import assert from "node:assert/strict";
import { each, gate } from "./support.mjs";

each("outcomes come as they finish, each with its item", async ({ locks }) => {
  const [slow, failure, seen] = [gate(), new Error("no"), []];
  const body = (item) => {
    if (item === "bad") return Promise.reject(failure);
    return item === "slow" ? slow : 7;
  };
  for await (const outcome of locks.stream(["slow", "bad", "good"], body, { key: String })) {
    if (seen.push(outcome) === 2) slow.open(8);
  }
  assert.deepEqual(
    [...seen.slice(0, 2).sort((a, b) => a.index - b.index), seen[2]],
    [
      { item: "bad", index: 1, status: "rejected", reason: failure },
      { item: "good", index: 2, status: "fulfilled", value: 7 },
      { item: "slow", index: 0, status: "fulfilled", value: 8 },
    ],
  );
});

each("endless input is read only a little ahead, and closed on leaving", async ({ locks }) => {
  let [read, done, isClosed] = [0, 0, false];
  function* items() {
    try {
      for (;;) yield read++;
    } finally {
      isClosed = true;
    }
  }
  for await (const _ of locks.stream(items(), () => {}, {
    key: (n) => `${n % 7}`,
    concurrency: 4,
  })) {
    assert(read - ++done < 2000);
    if (done === 20_000) break;
  }
  assert(isClosed);
});

each("neither a hot key nor slow input holds back an outcome", async ({ locks }) => {
  async function* items() {
    yield* Array(100).fill("hot");
    yield "cold";
    await gate();
  }
  const guard = await locks.acquire("hot");
  for await (const { item } of locks.stream(items(), () => {}, { key: String, concurrency: 2 })) {
    assert.equal(item, "cold");
    break;
  }
  assert.deepEqual(locks.snapshot()[0].waiters, []);
  guard.release();
});

each("each item has a timeout and a label", async ({ locks, LockTimeoutError }) => {
  const guard = await locks.acquire("busy");
  const label = (item) => locks.snapshot().find(({ key }) => key === item).holders[0].label;
  const options = { key: String, timeoutMs: 1, label: (item) => `job ${item}`, settled: true };
  const [late, free] = await locks.map(["busy", "free"], label, options);
  assert(late.reason instanceof LockTimeoutError);
  assert.equal(free.value, "job free");
  guard.release();
});

each("a failed map names the item, and rejects with the same error", async ({ locks }) => {
  const failure = new SyntaxError("no");
  const work = locks.map([1, 2], (n) => n === 2 && Promise.reject(failure), {
    key: (n) => `sg-${n}`,
  });
  assert.equal(await work.catch((error) => error), failure);
  assert.deepEqual(failure.keylatch, { index: 1, item: 2, keys: ["sg-2"] });
});

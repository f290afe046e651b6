import assert from "node:assert/strict";
import { each } from "./support.mjs";

const BAD = [
  [undefined, {}, TypeError, /key/],
  [null, {}, TypeError, /key/],
  [7, {}, TypeError, /key/],
  [Object("ab"), {}, TypeError, /key/],
  [new Uint8Array(0), {}, TypeError, /key/],
  [["a", 1], {}, TypeError, /key/],
  [new Array(1), {}, TypeError, /key/],
  ["é".repeat(32769), undefined, RangeError, /key/],
  [["a", "é".repeat(32769)], {}, RangeError, /key/],
  [new Array(4097).fill("a"), {}, RangeError, /keys/],
  ["a", { limit: 0 }, RangeError, /limit/],
  ["a", { limit: 1.5 }, RangeError, /limit/],
  ["a", { limit: Number.NaN }, RangeError, /limit/],
  ["a", { limit: "2" }, TypeError, /limit/],
  ["a", { limit: 1, shared: true }, TypeError, /shared and limit/],
  ["a", { shared: "no" }, TypeError, /shared/],
  ["a", { timeoutMs: -1 }, RangeError, /timeoutMs/],
  ["a", { timeoutMs: Number.NaN }, RangeError, /timeoutMs/],
  ["a", { leaseMs: -1 }, RangeError, /leaseMs/],
  ["a", { label: 1 }, TypeError, /label/],
  ["a", { signal: {} }, TypeError, /signal/],
  ["a", { within: {} }, TypeError, /within/],
  ["a", { timeout: 1 }, TypeError, /"timeout"/],
  ["a", 1000, TypeError, /options/],
  ["a", new AbortController().signal, TypeError, /options/],
];

each(
  "bad input is named, holds nothing, and is a rejection where a promise is due",
  async ({ locks }) => {
    for (const [keys, options, { name }, message] of BAD) {
      await assert.rejects(locks.acquire(keys, options), { name, message });
      await assert.rejects(locks.run(keys, assert.fail, options), { name, message });
      assert.throws(() => locks.runSync(keys, assert.fail, options), { name, message });
    }
    await assert.rejects(locks.run("a", "body"), /body must be a function/);
    assert.throws(() => locks.tryAcquire("a", { timeoutMs: 1 }), /"timeoutMs"/);
    assert.throws(() => locks.locked(["a"]), TypeError);
  },
);

each("bad settings are named", ({ Locks }) => {
  for (const options of [{ maxWaiters: -1 }, { warnAfterMs: "1" }, { onEvent: 1 }, { size: 1 }]) {
    assert.throws(() => new Locks(options), new RegExp(Object.keys(options)[0]));
  }
});

each("the limits themselves are allowed", async ({ locks }) => {
  const keys = Array.from({ length: 4096 }, (_, n) => `${n}`.padEnd(n === 0 ? 65536 : 500));
  await locks.run(keys, () => assert.equal(locks.snapshot().length, 4096), { limit: Infinity });
  await locks.run("x".repeat(65536), () => assert.equal(locks.snapshot()[0].key.length, 65536));
});

each("every string is its own key and comes back unchanged", ({ locks }) => {
  const keys = [
    "\ud800",
    "\ud801",
    "\udc00\ud800",
    "\ufffd",
    "😀",
    "\u07ff",
    "\u0800",
    '"\\\n',
    "",
  ];
  const guards = keys.map((key) => locks.tryAcquire(key, { label: key }));
  const seen = locks.snapshot().map(({ key, holders }) => [key, holders[0].label]);
  assert.deepEqual(
    seen,
    keys.toSorted().map((key) => [key, key]),
  );
  assert.ok(keys.every((key) => locks.tryAcquire(key) === null));
  // With no options a key takes another way into the engine, and must be the same key.
  const plain = keys.map((key) => locks.run(key, () => {}));
  assert.deepEqual(
    locks.snapshot().map(({ waiters }) => waiters.length),
    keys.map(() => 1),
  );
  for (const guard of guards) guard.release();
  return Promise.all(plain);
});

each("a request keeps the keys it was given", async ({ locks }) => {
  const keys = ["b", "a", "b"];
  const guard = await locks.acquire(keys);
  keys.length = 0;
  assert.deepEqual(guard.keys, ["b", "a"]);
  guard[Symbol.dispose]();
});

each("a name is one table", ({ Locks }) => {
  const locks = Locks.named("arguments", { maxWaiters: 3 });
  assert.ok(locks instanceof Locks);
  assert.equal(Locks.named("arguments"), locks);
  assert.equal(Locks.named("arguments", { maxWaiters: 3 }), locks);
  assert.notEqual(Locks.named("Arguments"), locks);
  assert.throws(() => Locks.named("arguments", { maxWaiters: 4 }), /other options/);
});

each("MutexKV takes turns and refuses a stray unlock", async ({ MutexKV, KeylatchError }) => {
  const kv = new MutexKV();
  await kv.lock("k");
  const order = [];
  const second = kv.lock("k").then(() => order.push("second"));
  await kv.lock("other");
  order.push("first");
  kv.unlock("k");
  await second;
  kv.unlock("k");
  assert.deepEqual(order, ["first", "second"]);
  assert.throws(() => kv.unlock("k"), { code: "KEYLATCH_NOT_LOCKED", keys: ["k"], message: /"k"/ });
  assert.throws(() => kv.unlock("k"), KeylatchError);
  await assert.rejects(kv.lock(["a"]), TypeError);
});

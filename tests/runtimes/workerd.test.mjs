import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { fixture, passed, ROOT } from "./support.mjs";
import { serve } from "./workerd.mjs";

let workerd;

before(async () => {
  workerd = await serve(fixture("worker.mjs"));
});

after(() => workerd.kill("SIGKILL"));

async function get(path, signal = AbortSignal.timeout(30_000)) {
  const response = await fetch(`http://127.0.0.1:${workerd.port}/${path}`, { signal });
  return response.ok ? response.json() : response.status;
}

async function until(key, holders, waiters) {
  for (let tries = 0; tries < 5000; tries++) {
    const { entry } = await get(`state/${key}`);
    if (entry?.holders.length === holders && entry.waiters.length === waiters) return;
  }
  assert.fail(`${key} never had ${holders} holders and ${waiters} waiters`);
}

test("the shared scenarios", async () => {
  assert.equal(await get("suite"), passed("wasm", "wasm"));
});

test("control: a promise chain is stuck once its holder has responded early", async () => {
  await get("chainedEarly/control/holder");
  await get("open/control");
  const next = get("chained/control/next", AbortSignal.timeout(1000));
  assert.notEqual(await next.catch(() => "no answer"), "next");
});

test("two requests on one key both answer", async () => {
  const first = get("run/two/first");
  await until("two", 1, 0);
  const second = get("run/two/second");
  await until("two", 1, 1);
  await get("open/two");
  assert.deepEqual([await first, await second], ["first", "second"]);
});

test("a holder and a waiter that respond early, or are hung up on, leave nothing stuck", async () => {
  await get("early/early/holder");
  await get("early/early/waiter");
  const abort = new AbortController();
  const hungUp = get("run/early/hung-up", abort.signal).catch(() => {});
  await until("early", 1, 2);
  abort.abort();
  await hungUp;
  await get("open/early");
  assert.equal(await get("run/early/last"), "last");
  const { log, entry } = await get("state/early");
  assert.deepEqual([log.slice(-4), entry], [["holder", "waiter", "hung-up", "last"], undefined]);
});

test("a lease frees the key of a request that is gone", async () => {
  await get("dead/dead");
  await get("open/dead");
  assert.equal(await get("run/dead/next"), "next");
});

test("a live holder hears in its own request that it lost the key", async () => {
  const holder = get("leased/live");
  await until("live", 1, 0);
  await get("open/live");
  assert.deepEqual([await get("run/live/next"), await holder], ["next", "LockLostError"]);
});

test("the example with a Durable Object keeps every rule", async () => {
  const settings = `
    durableObjectNamespaces = [(className = "Groups", uniqueKey = "groups")],
    durableObjectStorage = (inMemory = void),
    bindings = [(name = "GROUPS", durableObjectNamespace = "Groups")],`;
  const example = await serve(`${ROOT}/examples/durable-object/worker.mjs`, settings);
  try {
    const url = `http://127.0.0.1:${example.port}/sg-1`;
    const rules = Array.from({ length: 20 }, (_, number) => `rule-${number}`);
    await Promise.all(rules.map((rule) => fetch(`${url}/${rule}`, { method: "POST" })));
    assert.deepEqual((await (await fetch(url)).json()).sort(), rules.sort());
  } finally {
    example.kill("SIGKILL");
  }
});

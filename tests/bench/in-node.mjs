// Usage: node --expose-gc in-node.mjs native|wasm

import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import AsyncLock from "async-lock";
import { Mutex } from "async-mutex";
import { seeded } from "../scenarios/random.mjs";

const native = process.argv[2] === "native";
const entry = native ? "keylatch" : "keylatch/wasm";
const { Locks } = await import(entry);
const NODE = `Node ${process.versions.node.split(".")[0]}`;

async function row(
  workload,
  unit,
  contestants,
  targets = {},
  rounds = 15,
  what = native ? "N-API" : "WASM",
) {
  if (!workload.includes(process.env.ONLY ?? "")) return;
  const samples = {};
  const order = Object.entries(contestants);
  // The first round warms up the compiler.
  for (let round = -1; round < rounds; round++) {
    for (const [name, run] of order.reverse()) {
      if (!name.includes(process.env.WHO ?? "")) continue;
      gc();
      const sample = await run();
      if (round >= 0) samples[name] = [...(samples[name] ?? []), sample];
    }
  }
  console.log(JSON.stringify({ where: `${NODE}, ${what}`, workload, unit, samples, targets }));
}

/** Half of the keys are resource IDs of 20 characters, and half are ARNs of 70. */
function key(n) {
  const id = `sg-${(n * 0x9e3779b9).toString(16).padStart(17, "0")}`;
  // Through JSON, as from an API, so that the string is in one piece.
  return JSON.parse(`"${n % 2 ? "arn:aws:ec2:us-east-1:123456789012:security-group/" : ""}${id}"`);
}

const list = (length, make) => Array.from({ length }, (_, n) => make(n));
const thousand = list(1000, key);
const below = seeded(1);
const skewed = list(50_000, () => thousand[Math.floor(1000 ** (below(1e6) / 1e6))]);

const KINDS = {
  keylatch(locks = new Locks()) {
    return (key, body) => locks.run(key, body);
  },
  "async-lock"(lock = new AsyncLock({ maxPending: Infinity })) {
    // It reorders a list of keys in place.
    return (key, body) => lock.acquire(typeof key === "string" ? key : key.toSorted(), body);
  },
  "async-mutex"(mutexes = new Map()) {
    return (key, body) =>
      (mutexes.get(key) ?? mutexes.set(key, new Mutex()).get(key)).runExclusive(body);
  },
};

const body = async () => {};

/** Nanoseconds for each key, with the keys dealt out to tasks. */
async function time(run, keys, tasks) {
  const task = async (first) => {
    for (let n = first; n < keys.length; n += tasks) await run(keys[n], body);
  };
  const start = performance.now();
  await Promise.all(list(tasks, task));
  return (1e6 * (performance.now() - start)) / keys.length;
}

function compare(workload, keys, tasks, target, names = Object.keys(KINDS)) {
  // A program keeps its table. If none outlived a collection, V8 would compile each round afresh.
  const kept = {};
  function round(name) {
    kept[name] = KINDS[name]();
    return time(kept[name], keys, tasks);
  }
  const contestants = names.map((name) => [name, () => round(name)]);
  return row(
    workload,
    "ns",
    Object.fromEntries(contestants),
    target && { "async-lock": target, "async-mutex": target },
  );
}

/** Queues waiters on one key, cancels half in random order, and drains the rest. */
async function queue(count) {
  const locks = new Locks();
  const aborts = list(count, () => new AbortController());
  const order = list(count, (n) => [below(1e9), n]).sort(([a], [b]) => a - b);
  gc();
  const start = performance.now();
  const holder = await locks.acquire("k");
  const waits = aborts.map(({ signal }) => locks.run("k", () => {}, { signal }).catch(() => {}));
  for (const [, n] of order.slice(count / 2)) aborts[n].abort(0);
  holder.release();
  await Promise.all(waits);
  return performance.now() - start;
}

async function batch() {
  const start = performance.now();
  await new Locks().map(
    list(400, (n) => Math.floor(n / 20)),
    () => sleep(20),
    { key: String, concurrency: 20 },
  );
  return (performance.now() - start) / 400;
}

function inNewProcess(code) {
  return Number(
    execFileSync(process.execPath, ["--expose-gc", "-e", code], { cwd: import.meta.dirname }),
  );
}

const NEW_TABLE = {
  keylatch: `new (require("${entry}").Locks)()`,
  "async-lock": 'new (require("async-lock"))({ maxPending: Infinity })',
};

/** Runs `code` in a new process for each library, with the expression that makes its table. */
function inNewProcesses(code) {
  const each = ([name, table]) => [name, () => inNewProcess(code(table, name))];
  return Object.fromEntries(Object.entries(NEW_TABLE).map(each));
}

const loading = (table) =>
  `const t = performance.now(); ${table}; console.log(String(performance.now() - t))`;
const memory = (key) => (table, name) =>
  `
  const locks = ${table}, forEver = () => new Promise((end) => ends.push(end)), ends = [];
  const keys = Array.from({ length: 200000 }, (_, n) => JSON.parse('"sg-' + String(n).padStart(17, 0) + '"'));
  const used = () => (gc(), process.memoryUsage().rss);
  const before = used(), kept = keys.map((key) => locks.${name === "keylatch" ? "run" : "acquire"}(${key}, forEver));
  console.log(String((used() - before) / kept.length));`;

function creating() {
  const start = performance.now();
  list(10_000, () => new Locks());
  return 100 * (performance.now() - start);
}

const hot = list(50_000, () => thousand[0]);
const uncontended = list(100_000, (n) => thousand[n % 1000]);
await compare("uncontended, 1,000 keys", uncontended, 1, native ? 1.1 : 1.3);
await compare("one hot key, 1,000 tasks", hot, 1000, native ? 1 : 1.2);
await compare("skewed keys, 1,000 tasks", skewed, 1000, native ? 1 : 1.2);
await compare("a new key each time", list(50_000, key), 1);
const triples = list(30_000, (n) => [0, 1, 2].map((m) => thousand[(3 * n + m) % 999]));
await compare("three keys a request", triples, 1, undefined, ["keylatch", "async-lock"]);
const scaling = async () => (await queue(100_000)) / (await queue(10_000));
await row("100,000 waiters against 10,000", "times", { keylatch: scaling }, { "at most": 15 }, 3);
await row("`map` against the ideal", "times", { keylatch: batch }, { "at most": 1.25 }, 3);
await row("loading, and a first table", "ms", inNewProcesses(loading), {}, 5);
await row("creating a table", "ns", { keylatch: creating }, {}, 5);
await row("memory for a held key and its body", "bytes", inNewProcesses(memory("key")), {}, 1);
await row("memory for a waiter", "bytes", inNewProcesses(memory('"k"')), {}, 1);

const builtIn = globalThis.navigator?.locks;
if (native && builtIn) {
  const { locks } = await import("keylatch/web-locks");
  const on = (manager, keys, tasks) => {
    const run = (key, body) => manager.request(key, body);
    return () => time(run, keys, tasks);
  };
  // The second takes `navigator.locks` two seconds a round.
  for (const [workload, keys, tasks, target, rounds] of [
    ["uncontended, 1,000 keys", uncontended.slice(0, 50_000), 1, 5, 15],
    ["skewed keys, 1,000 tasks", skewed.slice(0, 10_000), 1000, 3, 3],
  ]) {
    const both = { keylatch: on(locks, keys, tasks), "navigator.locks": on(builtIn, keys, tasks) };
    await row(workload, "ns", both, { "navigator.locks": target }, rounds, "`keylatch/web-locks`");
  }
}

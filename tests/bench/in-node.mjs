// Usage: node --expose-gc in-node.mjs native|wasm

import { execFileSync } from "node:child_process";
import AsyncLock from "async-lock";

const native = process.argv[2] === "native";
const entry = native ? "keylatch" : "keylatch/wasm";
const { Locks } = await import(entry);
const [major] = process.versions.node.split(".");
const where = `Node ${major}, ${native ? "N-API" : "WASM"}`;

async function row(workload, unit, contestants, targets, onPage) {
  if (!workload.includes(process.env.ONLY ?? "")) return;
  const samples = {};
  const order = Object.entries(contestants);
  // The first round warms up the compiler.
  for (let round = -1; round < 15; round++) {
    for (const [name, run] of order.reverse()) {
      if (!name.includes(process.env.WHO ?? "")) continue;
      gc();
      const sample = await run();
      if (round >= 0) samples[name] = [...(samples[name] ?? []), sample];
    }
  }
  console.log(
    JSON.stringify({ where, workload, unit, samples, targets, on_page: onPage && major === "24" }),
  );
}

/** Half of the keys are resource IDs of 20 characters, and half are ARNs of 70. */
function key(n) {
  const id = `sg-${(n * 0x9e3779b9).toString(16).padStart(17, "0")}`;
  // Through JSON, as from an API, so that the string is in one piece.
  return JSON.parse(`"${n % 2 ? "arn:aws:ec2:us-east-1:123456789012:security-group/" : ""}${id}"`);
}

const keys = Array.from({ length: 1000 }, (_, n) => key(n));
const body = async () => {};

/** Nanoseconds for each lock and release. */
async function time(run) {
  const start = performance.now();
  for (let n = 0; n < 100_000; n++) await run(keys[n % 1000]);
  return 10 * (performance.now() - start);
}

function loading(expression) {
  const code = `const t = performance.now(); ${expression}; console.log(String(performance.now() - t))`;
  return Number(execFileSync(process.execPath, ["-e", code], { cwd: import.meta.dirname }));
}

const [locks, peer] = [new Locks(), new AsyncLock()];
const uncontended = {
  keylatch: () => time((key) => locks.run(key, body)),
  "async-lock": () => time((key) => peer.acquire(key, body)),
};
await row("uncontended `run`", "ns", uncontended, { "async-lock": native ? 0.9 : 0.8 }, true);
const loads = {
  keylatch: () => loading(`new (require("${entry}").Locks)()`),
  "async-lock": () => loading('new (require("async-lock"))()'),
};
await row(
  "loading, and a first table",
  "ms",
  loads,
  native ? { "async-lock": 1 / 2.5 } : {},
  native,
);

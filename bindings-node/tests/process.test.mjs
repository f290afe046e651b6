import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";
import * as imported from "keylatch";
import { script } from "./support.mjs";

test("import and require reach one copy", () => {
  const required = createRequire(import.meta.url)("keylatch");
  assert.deepEqual({ ...imported }, { ...required });
  assert.equal(required.Locks.named("one"), imported.Locks.named("one"));
});

test("the process exits when idle, and a wait that nobody is left to grant fails first", () => {
  const { stdout } = script(`
    const { Locks } = require("keylatch");
    for (const locks of [new Locks(), Locks.named("idle")]) {
      locks.run("a", () => {}, { timeoutMs: 1e9 });
      locks.run("a", () => console.log("ran"), { timeoutMs: 1e9 });
      locks.acquire("b");
      locks.acquire("b").catch((error) => console.log(error.name));
    }`);
  assert.equal(stdout, "ran\nran\nDeadlockError\nDeadlockError");
});

test("the process stays while another thread can grant its wait", () => {
  const { stdout } = script(`
    const { Worker } = require("node:worker_threads");
    const worker = new Worker(\`
      const guard = require("keylatch").Locks.named("stay").tryAcquire("k");
      require("node:worker_threads").parentPort.postMessage("held");
      // Long enough for the main thread to run out of work, and to check twice.
      setTimeout(() => guard.release(), 1200);\`, { eval: true });
    worker.once("message", () => {
      worker.unref();
      require("keylatch").Locks.named("stay").run("k", () => console.log("granted"));
    });`);
  assert.equal(stdout, "granted");
});

test("without the addon it falls back to WASM, and will not pretend to span threads", () => {
  const code = `
    const { Locks, engine } = require("keylatch");
    new Locks().runSync("k", () => console.log(engine));
    try { Locks.named("aws") } catch (error) { console.log(error.message) }`;
  const { stdout } = script(code, { flags: ["--no-addons"] });
  assert.match(stdout, /^wasm\n.*native addon.*addons is disabled/);
});

for (const entry of ["keylatch", "keylatch/wasm"]) {
  test(`a million keys and many tables leave nothing behind in ${entry}`, () => {
    const code = `
      const { Locks } = require("${entry}");
      const locks = new Locks();
      async function churn(from, to) {
        for (let number = from; number < to; number++) {
          const key = "sg-" + String(number).padStart(17, "0");
          await locks.run(key, () => {
            if (number % 20) return;
            new Locks().tryAcquire(key);
            const abort = new AbortController();
            const waiting = locks.acquire(key, { signal: abort.signal }).catch(() => {});
            abort.abort(0);
            return waiting;
          });
          if (number % 20000 === 0) await collect();
        }
        await collect();
        return process.memoryUsage().rss / 2 ** 20;
      }
      async function collect() {
        gc();
        await new Promise((resolve) => setTimeout(resolve));
      }
      churn(0, 300_000).then(async (warm) => {
        const growth = (await churn(300_000, 1_300_000)) - warm;
        console.log(locks.snapshot().length, growth < 10 || growth);
      });`;
    const flags = ["--expose-gc", "--max-semi-space-size=1"];
    assert.equal(script(code, { flags }).stdout, "0 true");
  });
}

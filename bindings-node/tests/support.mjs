import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import * as native from "keylatch";
import * as wasm from "keylatch/wasm";

export const ENGINES = { native, wasm };

/** A test on each engine, with a table that it must leave empty. */
export function each(name, body) {
  for (const [engine, api] of Object.entries(ENGINES)) {
    test(`${name} (${engine})`, { timeout: 120_000 }, async (context) => {
      assert.equal(api.engine, engine);
      const locks = new api.Locks();
      await body({ ...api, locks, context });
      assert.deepEqual(locks.snapshot(), []);
    });
  }
}

/** A promise with an `open` method that resolves it. */
export function gate() {
  let open;
  const promise = new Promise((resolve) => {
    open = resolve;
  });
  return Object.assign(promise, { open });
}

export async function queued(locks, count = 1) {
  while (locks.snapshot().flatMap((entry) => entry.waiters).length < count) await setImmediate();
}

/** Runs CommonJS code in a new process, which must end by itself. */
export function script(code, { flags = [], env = {} } = {}) {
  const { status, stdout, stderr } = spawnSync(process.execPath, [...flags, "-e", code], {
    cwd: import.meta.dirname,
    env: { ...process.env, ...env },
    encoding: "utf8",
    timeout: 100_000,
  });
  assert.equal(status, 0, stderr);
  return { stdout: stdout.trim(), stderr };
}

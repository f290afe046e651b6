// In bare child processes, because a test runner keeps Node alive.

import assert from "node:assert/strict";
import { test } from "node:test";
import { scratch } from "../../tests/runtimes/support.mjs";
import { script } from "./support.mjs";

const TABLES = {
  private: "new Locks()",
  wasm: 'new (require("keylatch/wasm").Locks)()',
  named: 'Locks.named("t")',
  directory: "Locks.inDirectory(process.env.FOLDER)",
  store: "Locks.connect(url.pathToFileURL(process.env.FOLDER).href)",
};

const CALLS = {
  run: 'for (const n of [1, 2]) locks.run("k", () => work(n))',
  acquire:
    'for (const n of [1, 2]) locks.acquire("k").then((guard) => work(n).then(() => guard.release()))',
  map: 'locks.map([1, 2], work, { key: () => "k" })',
  stream:
    '(async () => { for await (const _ of locks.stream([1, 2], work, { key: () => "k" })); })()',
};

for (const [kind, table] of Object.entries(TABLES)) {
  for (const [name, call] of Object.entries(CALLS)) {
    test(`queued work of ${name} runs on a ${kind} table, and the process then exits`, () => {
      const code = `
        const { Locks } = require("keylatch");
        const locks = ${table};
        const work = (n) => new Promise((end) => setTimeout(end, 5)).then(() => console.log(n + ""));
        ${call}`;
      assert.equal(script(code, { env: { FOLDER: scratch() } }).stdout, "1\n2");
    });
  }
}

// Waits that nothing is left to grant. In bare child processes, because a test runner keeps Node alive.

import assert from "node:assert/strict";
import { test } from "node:test";
import { script } from "./support.mjs";

for (const entry of ["keylatch", "keylatch/wasm"]) {
  const output = (code) =>
    script(`
      const locks = new (require("${entry}").Locks)();
      const nest = () => locks.run("k", () => locks.run("k", () => "ran"));
      const say = (work) => work.then(console.log, (error) => console.log(error.name));
      ${code}`).stdout.split("\n");

  test(`a run that awaits a run of its own key fails each time (${entry})`, () => {
    const code = "(async () => { for (const _ of [1, 2, 3]) await say(nest()); })()";
    assert.deepEqual(output(code), Array(3).fill("DeadlockError"));
  });

  test(`only the newest wait fails, and the jobs behind its caller run (${entry})`, () => {
    const code = `
      say(locks.run("k", async () => { await undefined; await locks.run("k", () => {}); }));
      for (const _ of [1, 2]) say(locks.run("k", () => "ran"));`;
    assert.deepEqual(output(code).sort(), ["DeadlockError", "ran", "ran"]);
  });

  test(`a wait with a signal ends by that, and frees those that wait for it (${entry})`, () => {
    const code = `
      locks.tryAcquire("other");
      say(locks.run("k", () => locks.acquire("other", { signal: AbortSignal.timeout(50) })));
      say(locks.run("k", () => "ran")).then(() => say(nest()));`;
    assert.deepEqual(output(code).sort(), ["DeadlockError", "TimeoutError", "ran"]);
  });
}

test("a Web Lock may wait for ever, or until its signal", () => {
  const { stdout } = script(`
    const { locks } = require("keylatch/web-locks");
    const say = (error) => console.log(error.name);
    locks.request("leader", () => new Promise(() => {}));
    locks.request("leader", { signal: AbortSignal.timeout(50) }, () => {}).catch(say);
    locks.request("leader", () => {}).catch(say);`);
  assert.equal(stdout, "TimeoutError");
});

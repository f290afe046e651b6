import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { each, gate, script } from "./support.mjs";

for (const entry of ["keylatch", "keylatch/wasm"]) {
  test(`a run that awaits a run of its own key fails, and does not exit with 0 (${entry})`, () => {
    const { stdout } = script(`
      const locks = new (require("${entry}").Locks)();
      locks.run("sg-1", () => locks.run("sg-1", () => {})).catch((e) => console.log(e.name, e.keys[0]));`);
    assert.equal(stdout, "DeadlockError sg-1");
  });
}

each("reentrant finds the holds around it", async ({ locks }) => {
  const enter = (key, body) => locks.run(key, body, { reentrant: true });
  const innermost = () => setImmediate().then(() => enter("a", () => "bottom"));
  assert.equal(await enter("a", () => enter("b", innermost)), "bottom");
});

each("reentrant lets in no stranger, and no work that outlives its hold", async ({ locks }) => {
  const [late, leave] = [gate(), gate()];
  const isFree = () => locks.tryAcquire("k", { reentrant: true }) !== null;
  let leftBehind;
  const leaveWorkBehind = () => {
    leftBehind = late.then(isFree);
  };
  await locks.run("k", leaveWorkBehind, { reentrant: true });
  const holder = locks.run("k", () => leave, { reentrant: true });
  late.open();
  assert.deepEqual([isFree(), await leftBehind], [false, false]);
  leave.open();
  await holder;
});

each("work that is only queued from inside a hold is no deadlock", async ({ locks }) => {
  const options = { reentrant: true };
  let other;
  let queued;
  const queueOther = () => {
    other = locks.run("b", (within) => locks.run("a", () => {}, { within }));
    queued = locks.run("b", () => "ran", options);
  };
  await locks.run("a", queueOther, options);
  assert.deepEqual(await Promise.all([other, queued]), [undefined, "ran"]);
});

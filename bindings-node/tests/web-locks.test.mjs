// How callbacks get their tasks on Node. `tests/runtimes` checks the rest of the specification.

import assert from "node:assert/strict";
import { test } from "node:test";
import { locks } from "keylatch/web-locks";

test("each callback of a long run has a task of its own, in order", async () => {
  for (let round = 0; round < 500; round++) {
    const seen = [];
    const names = ["a", "b", "c"].slice(0, round % 50 === 49 ? 3 : 1);
    const requests = names.map((name) => locks.request(name, () => seen.push(name)));
    for (let tick = 0; tick < 20; tick++) await undefined;
    assert.deepEqual(seen, []);
    await Promise.all(requests);
    assert.deepEqual(seen, names);
  }
});

test("a long run of callbacks lets the event loop turn", async () => {
  for (let round = 0; round < 20; round++) {
    let turned = false;
    let callbacks = 0;
    setImmediate(() => {
      turned = true;
    });
    while (!turned) await locks.request("k", () => callbacks++);
    assert.ok(callbacks <= 65, `${callbacks} callbacks in one turn`);
  }
});

// Keys from parts, and the means to find the cause of a hang.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { key } from "keylatch";
import { each, script } from "./support.mjs";

test("key gives what every language gives", () => {
  const cases = JSON.parse(
    readFileSync(new URL("../../tests/scenarios/keys.json", import.meta.url)),
  );
  for (const each of cases) assert.equal(key(...each.parts), each.key);
  assert.equal(key(2n ** 64n, -0), "18446744073709551616/0");
  for (const bad of [[], [null], [true]]) assert.throws(() => key(...bad), TypeError);
  for (const bad of [1.5, 2 ** 53, Number.NaN]) assert.throws(() => key(bad), RangeError);
});

each("call sites reach snapshots, warnings and errors", async ({ Locks }) => {
  const slow = [];
  const onEvent = (event) => event.type === "slow" && slow.push(event.message);
  const locks = new Locks({ callSites: true, warnAfterMs: 0, onEvent });
  const guard = await locks.acquire("k");
  const [{ holders }] = JSON.parse(JSON.stringify(locks.snapshot()));
  assert.match(holders[0].callSite, /diagnosis\.test\.mjs:\d+$/);
  const late = await locks.acquire("k", { timeoutMs: 50 }).catch((error) => error.message);
  assert(late.includes(holders[0].callSite) && slow[0].includes(holders[0].callSite));
  guard.release();
});

test("call sites can be switched on from outside", () => {
  const code = `const locks = new (require("keylatch").Locks)();
    locks.runSync("k", () => console.log(locks.snapshot()[0].holders[0].callSite))`;
  assert.equal(script(code, { env: { KEYLATCH_CALL_SITES: "1" } }).stdout, "[eval]:2");
  assert.equal(script(code).stdout, "undefined");
});

import assert from "node:assert/strict";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { test } from "node:test";
import { each, gate, script } from "./support.mjs";

each("every step reaches onEvent and the diagnostics channel", async ({ Locks }) => {
  const [events, published] = [[], []];
  const locks = new Locks({ onEvent: (event) => events.push(event) });
  const listener = (event) => published.push(event);
  subscribe("keylatch", listener);
  const guard = await locks.acquire("k", { label: "deploy" });
  await assert.rejects(locks.acquire("k", { timeoutMs: 10 }));
  const next = locks.run("k", () => {});
  guard.release();
  await next;
  unsubscribe("keylatch", listener);
  assert.deepEqual(published, events);
  assert.deepEqual(
    events.map(({ type }) => type),
    ["acquired", "waiting", "gaveUp", "waiting", "released", "acquired", "released"],
  );
  assert.equal(events[0].message, 'acquired "k" as "deploy" after 0.000 s');
  assert.ok(events[4].durationMs >= events[2].durationMs && events[2].durationMs > 0);
});

each("each long wait warns once and names the holder", async ({ Locks, context }) => {
  const { mock } = context.mock.method(process, "emitWarning", () => {});
  const locks = new Locks({ warnAfterMs: 2 });
  const guard = await locks.acquire("k", { label: "deploy" });
  await Promise.allSettled([1, 2].map(() => locks.acquire("k", { timeoutMs: 200 })));
  guard.release();
  assert.deepEqual(
    mock.calls.map((call) => /held by "deploy"/.test(call.arguments[0])),
    [true, true],
  );
});

each("a listener that throws or takes a lock harms nothing", async ({ Locks, context }) => {
  const { mock } = context.mock.method(console, "error", () => {});
  const logged = [];
  const locks = new Locks({
    onEvent({ type }) {
      logged.push(locks.run("k", () => type));
      if (type === "waiting") return Promise.reject(new Error("later"));
      throw new Error("now");
    },
  });
  const open = gate();
  const runs = [locks.run("k", () => open), locks.run("k", () => 2)];
  open.open(1);
  assert.deepEqual(await Promise.all(runs), [1, 2]);
  assert.equal((await Promise.all(logged)).join(), "acquired,waiting,released,acquired,released");
  assert.equal(mock.callCount(), 5);
  assert.deepEqual(locks.snapshot(), []);
});

test("NODE_DEBUG shows every lock and unlock", () => {
  const code = 'new (require("keylatch").Locks)().runSync("100%s\\n", () => {})';
  const { stderr } = script(code, { env: { NODE_DEBUG: "keylatch" } });
  assert.match(stderr, /^KEYLATCH \d+: acquired "100%s\\n" .*\nKEYLATCH \d+: released .*\n$/);
});

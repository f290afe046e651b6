// What an editor accepts and explains of `keylatch/tabs`. `tabs-types.test.mjs` hovers over it.

import { Locks } from "keylatch";
import { acrossTabs, type TabLocks } from "keylatch/tabs";

const locks = acrossTabs("app", { warnAfterMs: 1000, onEvent: (event) => event.message });

export const length: Promise<number> = locks.run("k", (guard) => guard.keys.length, {
  timeoutMs: 1000,
});
export const lengths: Promise<number[]> = locks.map(["a"], (item) => item.length, { key: String });
export const inTests: TabLocks = new Locks();

// @ts-expect-error: it would have to block.
locks.runSync("k", () => {});
// @ts-expect-error: it would have to block.
locks.tryAcquire("k");
// @ts-expect-error: it would have to block.
locks.locked("k");
// @ts-expect-error: it would have to block.
locks.snapshot();
// @ts-expect-error: no tab can take a hold from another.
locks.acquire("k", { leaseMs: 1 });
// @ts-expect-error: it is misspelt.
acrossTabs("app", { warnAfter: 1 });

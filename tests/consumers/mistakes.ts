// What tsc must refuse, and the like of it that tsc must accept.

import { type LockOptions, Locks } from "keylatch";

const locks = new Locks();
const body = (): number => 1;

// @ts-expect-error
new Locks({ maxWaiter: 1 });
// @ts-expect-error
Locks.named("t", { warnAfter: 1 });
// @ts-expect-error
locks.run("k", body, { timeout: 1 });
// @ts-expect-error
locks.map([1], body, { key: String, concurency: 1 });
// @ts-expect-error
locks.run("k", body, { shared: true, limit: 2 });
// @ts-expect-error
locks.tryAcquire("k", { shared: true, limit: 2 });
// @ts-expect-error
locks.runSync("k", async () => {});
// @ts-expect-error
locks.runSync("k", (guard) => (guard.lost ? 1 : Promise.resolve(1)));

export function sound<T>(
  work: () => T,
  shared: boolean,
  options: LockOptions,
): [T, number, string] {
  locks.run("k", body, { shared });
  locks.run("k", body, { shared: false, limit: 2 });
  locks.run("k", body, { ...options, label: "more" });
  return [
    locks.runSync("k", work),
    locks.runSync<number>("k", (guard) => guard.keys.length),
    locks.runSync("k", () => JSON.parse('""')),
  ];
}

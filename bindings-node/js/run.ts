// The forms of a request: scoped, blocking, and with a guard.

import { checkAsk } from "./ask.js";
import { checkFunction, checkKeys } from "./check.js";
import { BLOCKS } from "./engine.js";
import type { Table } from "./table.js";
import type { Guard, Keys, LockOptions } from "./types.js";

export async function run<T>(
  table: Table,
  keys: Keys,
  body: (guard: Guard) => T,
  options: LockOptions | undefined,
): Promise<Awaited<T>> {
  checkFunction("body", body);
  const hold = table.request(checkKeys(keys), checkAsk(options));
  const { wait, loss } = hold;
  if (wait) {
    await wait.settled();
    wait.finish();
  }
  let result: Awaited<T>;
  try {
    result = await (loss ? Promise.race([loss.promise, body(hold)]) : body(hold));
  } finally {
    hold.release();
  }
  // News of a loss to another thread can come as late as the release.
  if (loss?.error) throw loss.error;
  return result;
}

export async function acquire(table: Table, keys: Keys, options?: LockOptions): Promise<Guard> {
  const hold = table.request(checkKeys(keys), checkAsk(options));
  const { wait } = hold;
  if (wait) {
    await wait.settled();
    wait.finish();
  }
  return hold;
}

export function runSync<T>(
  table: Table,
  keys: Keys,
  body: (guard: Guard) => T,
  options: LockOptions | undefined,
): T {
  checkFunction("body", body);
  if ((body as { [Symbol.toStringTag]?: string })[Symbol.toStringTag] === "AsyncFunction") {
    throw returnsPromise();
  }
  const { runtime } = table;
  const outer = runtime.syncScope;
  const ask = checkAsk(options);
  // Synchronous calls nest on the stack, so here the hold around it is known without being told.
  const hold = table.request(checkKeys(keys), { ...ask, within: ask.within ?? outer }, BLOCKS);
  const { wait } = hold;
  wait?.block();
  wait?.finish();
  let result: T;
  runtime.syncScope = hold;
  try {
    result = body(hold);
  } finally {
    runtime.syncScope = outer;
    hold.release();
  }
  if (typeof (result as Partial<Promise<T>> | null)?.then === "function") throw returnsPromise();
  if (hold.loss?.error) throw hold.loss.error;
  return result;
}

function returnsPromise(): TypeError {
  return new TypeError("the body of runSync returns a promise, which would run unlocked; use run");
}

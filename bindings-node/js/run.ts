// The forms of a request: scoped, blocking, and with a guard.

import { checkAsk } from "./ask.js";
import { checkFunction, checkKeys } from "./check.js";
import { BLOCKS } from "./engine.js";
import type { Hold } from "./hold.js";
import type { Table } from "./table.js";
import type { Guard, Keys, LockOptions } from "./types.js";
import type { Body, Wait } from "./wait.js";

/** Not an `async` function, whose state each waiter would have to keep on the heap. */
export function run<T>(
  table: Table,
  keys: Keys,
  body: (guard: Guard) => T,
  options: LockOptions | undefined,
): Promise<Awaited<T>> {
  try {
    checkFunction("body", body);
    const hold = table.request(checkKeys(keys), checkAsk(options));
    const { wait } = hold;
    if (!wait) return runHeld(hold, body);
    wait.body = body;
    // A reaction runs in the async context that added it, which is the caller's.
    return wait.settled().then(runGranted) as Promise<Awaited<T>>;
  } catch (error) {
    return Promise.reject(error);
  }
}

function runGranted(wait: Wait): Promise<unknown> {
  wait.finish();
  return runHeld(wait.hold, wait.body as Body);
}

function runHeld<T>(hold: Hold, body: (guard: Guard) => T): Promise<Awaited<T>> {
  try {
    const result = body(hold);
    const ended = hold.loss ? Promise.race([hold.loss.promise, result]) : Promise.resolve(result);
    return ended.then(
      (value) => {
        hold.release();
        // News of a loss to another thread can come as late as the release.
        if (hold.loss?.error) throw hold.loss.error;
        return value;
      },
      (error) => {
        hold.release();
        throw error;
      },
    );
  } catch (error) {
    hold.release();
    throw error;
  }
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

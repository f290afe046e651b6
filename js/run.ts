// The forms of a request: scoped, blocking, and with a guard.

import { checkFunction, checkKeys } from "./check.js";
import { BLOCKS } from "./engine-interface.js";
import { Hold } from "./hold.js";
import { checkLockOptions, readOptions } from "./options.js";
import { blockOn, request } from "./request.js";
import type { Table } from "./table.js";
import type { Guard, Keys, LockOptions } from "./types.js";

/** The innermost `runSync` that is running. */
let syncScope: Hold | undefined;

/**
 * Holds whose release ran out of stack. The block around them tries again, with more room. They are added
 * by index, because a call of `push` would need stack too.
 */
const unreleased: Hold[] = [];

function releaseAll(): void {
  for (let hold = unreleased.at(-1); hold; hold = unreleased.at(-1)) {
    hold.release();
    if (unreleased.at(-1) === hold) unreleased.pop();
  }
}

export function run<T>(
  table: Table,
  keys: Keys,
  body: (guard: Guard) => T,
  options: LockOptions | undefined,
  callSite: string,
): Promise<Awaited<T>> {
  try {
    checkFunction("body", body);
    const accepted = request(table, checkKeys(keys), checkLockOptions(options, callSite));
    if (accepted instanceof Hold) return runHeld(accepted, body);
    // A reaction runs in the async context that added it, which is the caller's.
    return accepted.settled().then(() => {
      accepted.finish();
      return runHeld(accepted.hold, body);
    });
  } catch (error) {
    return Promise.reject(error);
  }
}

/** A hold in a directory or a store waits for its body to stop, even if it is lost, and then for its release. */
async function runWithBackend<T>(hold: Hold, body: (guard: Guard) => T): Promise<Awaited<T>> {
  let value: Awaited<T>;
  try {
    value = await body(hold);
  } catch (error) {
    await hold.releaseAndWait();
    throw hold.loss?.error ?? error;
  }
  await hold.releaseAndWait();
  if (hold.loss?.error) throw hold.loss.error;
  return value;
}

function runHeld<T>(hold: Hold, body: (guard: Guard) => T): Promise<Awaited<T>> {
  if (hold.table.hasBackend) return runWithBackend(hold, body);
  try {
    const result = body(hold);
    // A lease is for bodies that may never end.
    const ended = hold.loss ? Promise.race([hold.loss.promise, result]) : Promise.resolve(result);
    return ended.then(
      (value) => {
        hold.release();
        // News of a loss from another thread can come as late as the release.
        if (hold.loss?.error) throw hold.loss.error;
        return value;
      },
      (error) => {
        hold.release();
        throw hold.loss?.error ?? error;
      },
    );
  } catch (error) {
    unreleased[unreleased.length] = hold;
    try {
      releaseAll();
    } catch {
      // A promise will have a stack of its own.
      Promise.resolve().then(releaseAll);
    }
    throw error;
  }
}

export async function acquire(
  table: Table,
  keys: Keys,
  options: LockOptions | undefined,
  callSite: string,
): Promise<Guard> {
  const accepted = request(table, checkKeys(keys), checkLockOptions(options, callSite));
  if (accepted instanceof Hold) return accepted;
  await accepted.settled();
  accepted.finish();
  return accepted.hold;
}

export function runSync<T>(
  table: Table,
  keys: Keys,
  body: (guard: Guard) => T,
  options: LockOptions | undefined,
  callSite: string,
): T {
  checkFunction("body", body);
  if ((body as { [Symbol.toStringTag]?: string })[Symbol.toStringTag] === "AsyncFunction") {
    throw returnsPromise();
  }
  const outer = syncScope;
  const checked = readOptions(options, callSite);
  // Synchronous calls nest on the stack, so here the hold around it is known without being told.
  const within = checked.within ?? outer;
  const hold = blockOn(request(table, checkKeys(keys), { ...checked, within }, BLOCKS));
  let result: T;
  syncScope = hold;
  try {
    result = body(hold);
  } finally {
    syncScope = outer;
    unreleased[unreleased.length] = hold;
    if (table.reach === "store") hold.releaseAndBlock();
    releaseAll();
  }
  if (typeof (result as Partial<Promise<T>> | null)?.then === "function") throw returnsPromise();
  if (hold.loss?.error) throw hold.loss.error;
  return result;
}

function returnsPromise(): TypeError {
  return new TypeError("the body of runSync returns a promise, which would run unlocked; use run");
}

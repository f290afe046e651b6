// The one way in to a table.

import { asList } from "./check.js";
import {
  ABORTABLE,
  BLOCKS,
  LABELLED,
  QUIET,
  REENTRANT,
  SHORT_KEY,
  STEAL,
} from "./engine-interface.js";
import { LockTimeoutError } from "./errors.js";
import { emit, inListener } from "./events.js";
import { requireStack } from "./generated/stack.js";
import { Hold, type Options } from "./hold.js";
import { PLAIN } from "./options.js";
import { readError } from "./report.js";
import type { Table } from "./table.js";
import { Wait } from "./wait.js";

type Mode = 0 | typeof BLOCKS | typeof STEAL;

/** Takes a place in the queue: a `Hold` if it is granted at once, and otherwise a `Wait`. */
export function request(
  table: Table,
  keys: string | string[],
  options: Options,
  mode: Mode = 0,
): Hold | Wait {
  const accepted = submit(table, keys, options, mode);
  if (accepted) return accepted;
  const distinct = [...new Set(asList(keys))];
  throw readError(table.runtime.engine.report(), distinct, 0);
}

/** Holds the keys if that needs no wait. It blocks for the answer of a backend. */
export function tryRequest(table: Table, keys: string | string[], options: Options): Hold | null {
  if (!table.hasBackend) return submit(table, keys, options, QUIET) as Hold | null;
  try {
    return blockOn(request(table, keys, { ...options, timeoutMs: 0 }));
  } catch (error) {
    if (error instanceof LockTimeoutError) return null;
    throw error;
  }
}

/** Like `tryRequest`, but the event loop runs while a backend answers. */
export async function tryRequestAsync(
  table: Table,
  keys: string | string[],
  options: Options,
): Promise<Hold | null> {
  if (!table.hasBackend) return tryRequest(table, keys, options);
  try {
    return await granted(request(table, keys, { ...options, timeoutMs: 0 }));
  } catch (error) {
    if (error instanceof LockTimeoutError) return null;
    throw error;
  }
}

export async function granted(accepted: Hold | Wait): Promise<Hold> {
  if (accepted instanceof Hold) return accepted;
  await accepted.settled();
  accepted.finish();
  return accepted.hold;
}

export function blockOn(accepted: Hold | Wait): Hold {
  if (accepted instanceof Hold) return accepted;
  accepted.block();
  accepted.finish();
  return accepted.hold;
}

function submit(
  table: Table,
  keys: string | string[],
  options: Options,
  mode: Mode | typeof QUIET,
): Hold | Wait | null {
  requireStack();
  const { runtime } = table;
  const { signal } = options;
  if (signal?.aborted) throw signal.reason;
  const isShort = typeof keys === "string" && keys.length <= SHORT_KEY;
  const isPlain = options.label === null && !options.callSite && options.leaseMs === Infinity;
  const mayBorrow = options.reentrant && options.within !== undefined;
  const mayTake = isShort && isPlain && !mayBorrow && mode !== STEAL;
  let id = mayTake ? runtime.engine.take(table.id, keys, options.limit, runtime.wire) : undefined;
  id ||= send(table, keys, options, mode);
  if (!id) return null;

  const hold = new Hold(table, Math.abs(id), keys, options);
  let wait: Wait | undefined;
  try {
    if (options !== PLAIN || table.hasBackend) prepareForLoss(hold);
    if (id < 0) wait = new Wait(hold);
    else hold.begin();
    if (mode === STEAL || (wait && table.needsChecks)) runtime.drain();
    const isHeard = table.settings.onEvent || runtime.platform.channel?.active();
    if (isHeard && !inListener()) reportStart(hold);
    return wait ?? hold;
  } catch (error) {
    wait?.fail(error);
    hold.leave();
    throw error;
  }
}

function reportStart(hold: Hold): void {
  const { table } = hold;
  hold.since = performance.now();
  if (!hold.waiter) {
    emit(hold, "acquired", 0);
    return;
  }
  // With a backend every request takes a moment, so the event is for those that queue here.
  const waitsOnlyForBackend = table.hasBackend && table.runtime.engine.isHeld(hold.id);
  if (!waitsOnlyForBackend) emit(hold, "waiting", 0);
}

/** Gives the engine a whole request. Returns what `Engine.request` does. */
function send(table: Table, keys: string | string[], options: Options, mode: number): number {
  const { runtime } = table;
  const { label, leaseMs } = options;
  if (leaseMs < Infinity && table.hasBackend) {
    throw new TypeError("leaseMs cannot take a hold from another process; leave it out");
  }
  let flags = mode;
  if (options.reentrant) flags |= REENTRANT;
  if (label !== null) flags |= LABELLED;
  // A signal cannot fire while the thread is blocked.
  if (options.signal && mode !== BLOCKS) flags |= ABORTABLE;
  const outer = holdsAround(options);
  const ids = outer.filter((hold) => hold.table.runtime === runtime).map((hold) => hold.id);
  const length = runtime.wire.request(ids, label ?? "", options.callSite, asList(keys));
  return runtime.engine.request(table.id, length, options.limit, flags, leaseMs, options.timeoutMs);
}

/** The hold that a request is within, the one around that, and so on, as far as they still hold. */
function holdsAround({ within }: Options): Hold[] {
  const holds: Hold[] = [];
  for (let hold = within; hold?.live; hold = hold.options.within) holds.push(hold);
  return holds;
}

/** A borrower is lost with its lender. */
function prepareForLoss(hold: Hold): void {
  const { table, options } = hold;
  const mayLoseLender = options.reentrant && holdsAround(options).some((outer) => outer.loss);
  if (options.leaseMs === Infinity && !mayLoseLender && !table.hasBackend) return;
  table.needsChecks = true;
  hold.makeLosable();
}

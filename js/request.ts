// The one way in to a table.

import { holdsAround } from "./around.js";
import { asList } from "./check.js";
import {
  ABORTABLE,
  AROUND,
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

const OUTERMOST: readonly Hold[] = [];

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
  const { within, signal } = options;
  if (signal?.aborted) throw signal.reason;
  let outer = OUTERMOST;
  if (within?.live) outer = [within, ...within.outer];
  else if (options.reentrant) outer = holdsAround();
  const isShort = typeof keys === "string" && keys.length <= SHORT_KEY;
  const isPlain = options.label === null && !options.callSite && options.leaseMs === Infinity;
  const mayTake = isShort && isPlain && mode !== STEAL;
  let id = mayTake ? runtime.engine.take(table.id, keys, options.limit, runtime.wire) : undefined;
  id ||= send(table, keys, options, mode, outer);
  if (!id) return null;

  const hold = new Hold(table, Math.abs(id), keys, options, outer);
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
function send(
  table: Table,
  keys: string | string[],
  options: Options,
  mode: number,
  outer: readonly Hold[],
): number {
  const { runtime } = table;
  const { label, leaseMs } = options;
  if (leaseMs < Infinity && table.hasBackend) {
    throw new TypeError("leaseMs cannot take a hold from another process; leave it out");
  }
  let flags = mode;
  if (options.reentrant) flags |= REENTRANT;
  if (!options.within?.live) flags |= AROUND;
  if (label !== null) flags |= LABELLED;
  // A signal cannot fire while the thread is blocked.
  if (options.signal && mode !== BLOCKS) flags |= ABORTABLE;
  const ids = outer.filter((hold) => hold.table.runtime === runtime).map((hold) => hold.id);
  const length = runtime.wire.request(ids, label ?? "", options.callSite, asList(keys));
  return runtime.engine.request(table.id, length, options.limit, flags, leaseMs, options.timeoutMs);
}

/** A request that re-enters a hold is lost with it. */
function prepareForLoss(hold: Hold): void {
  const { table, options } = hold;
  const losable = options.reentrant ? hold.outer.filter((outer) => outer.loss) : OUTERMOST;
  if (options.leaseMs === Infinity && losable.length === 0 && table.reach !== "store") return;
  table.needsChecks = true;
  hold.makeLosable();
  for (const outer of losable) outer.loss?.reentries.add(hold);
}

// A table for all tabs and workers of an origin. Each key is a Web Lock of its own, so a tab that stands
// still holds up only the keys that it has asked for.

import type { Body } from "../batch.js";
import {
  asList,
  checkFunction,
  checkKeys,
  checkOptions,
  checkSignal,
  checkSpan,
  checkString,
} from "../check.js";
import { KeylatchError } from "../errors.js";
import { asReport, quoted, timedOut } from "../report.js";
import type * as api from "../types.js";
import { map, stream } from "./batch.js";
import { checkWithin, type TabGuard } from "./guard.js";
import { Origin } from "./origin.js";
import { Request, type Settings, type Table } from "./request.js";
import { Snapshots } from "./snapshot.js";
import type { TabLockOptions, TabLocks, TabLocksOptions, TabTryOptions } from "./types.js";
import { WebLocks } from "./web-lock.js";

const TRY_OPTIONS = ["shared", "limit", "label", "within", "reentrant"];
const LOCK_OPTIONS = [...TRY_OPTIONS, "timeoutMs", "signal"];

/** Returns `acrossTabs`, for one engine. */
export function createAcrossTabs(
  Locks: api.LocksConstructor,
): (name: string, options?: TabLocksOptions) => TabLocks {
  const opened = new Map<string, { locks: TabLocks; settings: Settings }>();
  // Only the browser can say who is in the way, so these tables never warn.
  const newLocal = (): api.Locks => new Locks({ warnAfterMs: null });

  return (name, options) => {
    checkString("name", name);
    const settings = checkSettings(options);
    const known = opened.get(name);
    if (known && options && !areSame(settings, known.settings)) {
      throw new RangeError(`the table named ${quoted([name])} has other options; pass none`);
    }
    if (known) return known.locks;
    const locks = new TabTable(new Origin(webLocks(), name), settings, newLocal);
    opened.set(name, { locks, settings });
    return locks;
  };
}

function checkSettings(options: TabLocksOptions = {}): Settings {
  checkOptions(options, ["warnAfterMs", "onEvent"]);
  const { warnAfterMs = 60_000, onEvent } = options;
  if (onEvent !== undefined) checkFunction("onEvent", onEvent);
  return { warnAfterMs: checkSpan("warnAfterMs", warnAfterMs ?? Infinity), onEvent };
}

function areSame(one: Settings, other: Settings): boolean {
  return one.warnAfterMs === other.warnAfterMs && one.onEvent === other.onEvent;
}

function webLocks(): WebLocks {
  const manager = globalThis.navigator?.locks;
  if (manager) return new WebLocks(manager);
  throw new KeylatchError(
    "acrossTabs needs navigator.locks, which a browser has only on https: or localhost",
  );
}

class TabTable implements TabLocks {
  readonly #table: Table;
  readonly #newLocal: () => api.Locks;

  constructor(origin: Origin, settings: Settings, newLocal: () => api.Locks) {
    const snapshots = new Snapshots(origin);
    this.#table = { local: newLocal(), origin, snapshots, settings, inSteps: new Map() };
    this.#newLocal = newLocal;
  }

  async run<T>(
    keys: api.Keys,
    body: (guard: api.Guard) => T,
    options?: TabLockOptions,
  ): Promise<Awaited<T>> {
    checkFunction("body", body);
    const guard = await this.acquire(keys, options);
    try {
      return await body(guard);
    } finally {
      await guard.releaseAndWait();
      guard.check();
    }
  }

  async acquire(keys: api.Keys, options: TabLockOptions = {}): Promise<TabGuard> {
    checkOptions(options, LOCK_OPTIONS);
    const request = this.#request(keys, options);
    const guard = await request.granted();
    if (guard) return guard;
    throw timedOut(request.keys, options.timeoutMs ?? 0, await request.inTheWay());
  }

  async tryAcquireAsync(keys: api.Keys, options: TabTryOptions = {}): Promise<TabGuard | null> {
    checkOptions(options, TRY_OPTIONS);
    return this.#request(keys, { ...options, timeoutMs: 0 }).granted();
  }

  // The signatures in `../types.ts` give the results of these two their types.
  map<Item>(
    items: Iterable<Item>,
    body: Body<Item>,
    options: api.MapOptions<Item>,
  ): Promise<never[]> {
    return map(this, this.#newLocal(), items, body, options) as Promise<never[]>;
  }

  stream<Item>(
    items: Iterable<Item> | AsyncIterable<Item>,
    body: Body<Item>,
    options: api.StreamOptions<Item>,
  ): AsyncGenerator<never, void, undefined> {
    const outcomes = stream(this, this.#newLocal(), items, body, options);
    return outcomes as AsyncGenerator<never, void, undefined>;
  }

  async snapshotAsync(): Promise<api.KeyInfo[]> {
    const infos = await this.#table.snapshots.take();
    return asReport([...infos.values()]);
  }

  #request(keys: api.Keys, options: TabLockOptions): Request {
    const distinct = Object.freeze([...new Set(asList(checkKeys(keys)))]);
    const { timeoutMs, signal, ...local } = options;
    const within = checkWithin(options.within);
    if (within) local.within = within.local;
    const checked = {
      local,
      within,
      timeoutMs: checkSpan("timeoutMs", timeoutMs),
      signal: checkSignal(signal),
    };
    if (signal?.aborted) throw signal.reason;
    return new Request(this.#table, distinct, checked);
  }
}

// A table for all tabs and workers of an origin.
//
// A request takes its keys in this tab's own table first, and then claims them among the tabs. That
// gives it this tab's queue order, deadlock detection and re-entry.

import { checkFunction, checkString, wrongType } from "../check.js";
import { KeylatchError, LockTimeoutError } from "../errors.js";
import type * as api from "../types.js";
import { SharedClaim, TabGuard } from "./guard.js";
import { ClaimList } from "./list.js";
import { type NewTable, snapshotOf, untilGranted } from "./replay.js";

type Body<Item> = (item: Item, index: number, guard: api.Guard) => unknown;

/** However short a timeout is, the browser gets this long to add a claim to the list. */
const LEAST_LIST_TIME_MS = 2000;

/** Returns `acrossTabs`, for one engine. */
export function createAcrossTabs(Locks: api.LocksConstructor): (name: string) => api.Locks {
  const tables = new Map<string, api.Locks>();
  const newTable = (): api.Locks => new Locks({ warnAfterMs: null });
  return (name) => {
    checkString("name", name);
    const manager = globalThis.navigator?.locks;
    if (!manager) {
      throw new KeylatchError(
        "acrossTabs needs navigator.locks, which a browser has only on https: or localhost",
      );
    }
    const table =
      tables.get(name) ?? new TabTable(new Locks(), new ClaimList(manager, name), newTable);
    tables.set(name, table);
    return table;
  };
}

function needsAsync(method: string, instead: string): KeylatchError {
  return new KeylatchError(`${method} cannot ask other tabs without waiting; use ${instead}`);
}

function withinOf({ within }: Pick<api.TryOptions, "within">): TabGuard | undefined {
  if (within === undefined || within instanceof TabGuard) return within;
  throw wrongType("within", "a guard of a table across tabs", within);
}

/** The same options, for this tab's own table. */
function forLocal<Options extends api.TryOptions>(options: Options): Options {
  if (options?.leaseMs !== undefined) {
    throw new TypeError("leaseMs cannot take a hold from another tab; leave it out");
  }
  return options?.within === undefined ? options : { ...options, within: withinOf(options)?.local };
}

class TabTable implements api.Locks {
  constructor(
    private readonly local: api.Locks,
    private readonly list: ClaimList,
    private readonly newTable: NewTable,
  ) {}

  async run<T>(
    keys: api.Keys,
    body: (guard: api.Guard) => T,
    options?: api.LockOptions,
  ): Promise<Awaited<T>> {
    checkFunction("body", body);
    const guard = await this.acquire(keys, options);
    try {
      return await body(guard);
    } finally {
      await guard.releaseAndWait();
    }
  }

  async acquire(keys: api.Keys, options: api.LockOptions = {}): Promise<TabGuard> {
    const asked = performance.now();
    const local = await this.local.acquire(keys, forLocal(options));
    const timeoutMs = Math.max(0, (options.timeoutMs ?? Infinity) - (performance.now() - asked));
    try {
      return await this.claim(local, { ...options, timeoutMs });
    } catch (error) {
      local.release();
      throw error;
    }
  }

  async tryAcquireAsync(keys: api.Keys, options: api.TryOptions = {}): Promise<TabGuard | null> {
    const local = this.local.tryAcquire(keys, forLocal(options));
    if (!local) return null;
    try {
      return await this.claim(local, { ...options, timeoutMs: 0 });
    } catch (error) {
      local.release();
      if (error instanceof LockTimeoutError) return null;
      throw error;
    }
  }

  // The signatures in `types.ts` give the results of these two their types.
  async map<Item>(
    items: Iterable<Item>,
    body: Body<Item>,
    options: api.MapOptions<Item>,
  ): Promise<never[]> {
    const given = forLocal({ ...options } as api.TryOptions) as api.MapOptions<Item> & {
      settled: true;
    };
    return (await this.local.map(items, this.claiming(body, options), given)) as never[];
  }

  stream<Item>(
    items: Iterable<Item> | AsyncIterable<Item>,
    body: Body<Item>,
    options: api.StreamOptions<Item>,
  ): AsyncGenerator<never, void, undefined> {
    const given = forLocal({ ...options } as api.TryOptions) as api.StreamOptions<Item>;
    const outcomes = this.local.stream(items, this.claiming(body, options), given);
    return outcomes as AsyncGenerator<never, void, undefined>;
  }

  snapshotAsync(): Promise<api.KeyInfo[]> {
    return snapshotOf(this.newTable(), this.list, this.local);
  }

  runSync(): never {
    throw needsAsync("runSync", "run");
  }

  tryAcquire(): never {
    throw needsAsync("tryAcquire", "tryAcquireAsync");
  }

  locked(): never {
    throw needsAsync("locked", "snapshotAsync");
  }

  snapshot(): never {
    throw needsAsync("snapshot", "snapshotAsync");
  }

  close(): void {}

  /** A batch's body, which first claims its item's keys among the tabs. */
  private claiming<Item>(body: Body<Item>, options: api.StreamOptions<Item>): Body<Item> {
    checkFunction("body", body);
    const { limit, timeoutMs, signal, within, label } = options;
    return async (item, index, local) => {
      const text = typeof label === "function" ? label(item, index) : label;
      const guard = await this.claim(local, { limit, timeoutMs, signal, within, label: text });
      try {
        return await body(item, index, guard);
      } finally {
        await guard.leaveClaims();
      }
    };
  }

  /** Claims the keys of a hold in this tab's own table, except those that it has re-entered. */
  private async claim(local: api.Guard, options: api.LockOptions): Promise<TabGuard> {
    const within = withinOf(options);
    const guard = new TabGuard(local, within);
    const limit = options.shared ? Infinity : (options.limit ?? 1);
    const keys: string[] = [];
    for (const key of local.keys) {
      const outer = options.reentrant ? within?.claimOn(key, limit) : undefined;
      if (outer) guard.countOn(outer);
      else keys.push(key);
    }
    if (keys.length === 0) return guard;

    const { timeoutMs = Infinity, signal, label = null } = options;
    const asked = performance.now();
    const adding = stopSignal(keys, timeoutMs, signal);
    try {
      const wanted = { keys, limit: limit < Infinity ? limit : null, label };
      const own = await this.list.add(wanted, adding.signal);
      guard.countOn(new SharedClaim(own));
      const left = Math.max(0, timeoutMs - (performance.now() - asked));
      await untilGranted(this.newTable(), this.list, own, { timeoutMs: left, signal });
      return guard;
    } catch (error) {
      await guard.leaveClaims();
      throw error;
    } finally {
      adding.end();
    }
  }
}

/** Ends the wait for the list, which a tab that is stopped in a debugger may be holding. */
function stopSignal(
  keys: string[],
  timeoutMs: number,
  signal: AbortSignal | undefined,
): { signal: AbortSignal; end(): void } {
  const controller = new AbortController();
  const onAbort = (): void => controller.abort(signal?.reason);
  const onTimeout = (): void =>
    controller.abort(new LockTimeoutError("timed out: another tab does not answer", keys, []));
  const delay = Math.max(timeoutMs, LEAST_LIST_TIME_MS);
  const timer = delay < 2 ** 31 ? setTimeout(onTimeout, delay) : undefined;
  if (signal?.aborted) onAbort();
  signal?.addEventListener("abort", onAbort);
  const end = (): void => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", onAbort);
  };
  return { signal: controller.signal, end };
}

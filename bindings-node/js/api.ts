import { checkAsk, TRY_OPTIONS } from "./ask.js";
import {
  checkCount,
  checkFunction,
  checkKeys,
  checkOptions,
  checkSpan,
  checkString,
} from "./check.js";
import { TRY } from "./engine.js";
import { LockDirectoryError, NotLockedError } from "./errors.js";
import { map } from "./map.js";
import { quoted, snapshot } from "./report.js";
import { acquire, run, runSync } from "./run.js";
import type { LazyRuntime } from "./runtime.js";
import { type Settings, Table } from "./table.js";
import type * as api from "./types.js";

export interface Api {
  Locks: api.LocksConstructor;
  MutexKV: api.MutexKVConstructor;
  engine: "native" | "wasm";
}

/** The public classes, bound to one engine. */
export function createApi(runtime: LazyRuntime): Api {
  const { keepAlive, name: engine } = runtime.platform;
  const named = new Map<string, { locks: Locks; settings: Settings }>();
  /** Hands a table to the constructor, whose signature is public. */
  let adopted: Table | undefined;

  function kept<T>(work: Promise<T>): Promise<T> {
    keepAlive?.(work);
    return work;
  }

  function adopt(table: Table): Locks {
    adopted = table;
    return new Locks();
  }

  class Locks {
    readonly #table: Table;

    constructor(options?: api.LocksOptions) {
      this.#table = adopted ?? new Table(runtime.get(), checkSettings(options));
      adopted = undefined;
    }

    static named(name: string, options?: api.LocksOptions): Locks {
      const settings = checkSettings(options);
      let entry = named.get(checkString("name", name));
      if (!entry) {
        const table = new Table(runtime.get(), settings, `named ${name}`);
        if (table.id >= 0) entry = { locks: adopt(table), settings };
      }
      if (!entry || (options && !sameSettings(settings, entry.settings))) {
        throw new RangeError(`the table named ${quoted([name])} has other options; pass none`);
      }
      named.set(name, entry);
      return entry.locks;
    }

    static inDirectory(path?: string, options: api.LocksOptions = {}): Locks {
      if (path !== undefined) checkString("path", path);
      checkOptions(options, ["warnAfterMs", "onEvent"]);
      const settings = checkSettings(options);
      const { threads } = runtime.get().engine;
      if (!threads) {
        const why = "Locks.inDirectory needs the native engine, which runs on Node and Bun";
        throw runtime.platform.missingAddon ?? new Error(why);
      }
      try {
        return adopt(new Table(runtime.get(), settings, threads.openDirectory(path)));
      } catch (error) {
        throw new LockDirectoryError((error as Error).message);
      }
    }

    run<T>(
      keys: api.Keys,
      body: (guard: api.Guard) => T,
      options?: api.LockOptions,
    ): Promise<Awaited<T>> {
      return kept(run(this.#table, keys, body, options));
    }

    runSync<T>(keys: api.Keys, body: (guard: api.Guard) => T, options?: api.LockOptions): T {
      return runSync(this.#table, keys, body, options);
    }

    acquire(keys: api.Keys, options?: api.LockOptions): Promise<api.Guard> {
      return acquire(this.#table, keys, options);
    }

    tryAcquire(keys: api.Keys, options?: api.TryOptions): api.Guard | null {
      return this.#table.request(checkKeys(keys), checkAsk(options, TRY_OPTIONS), TRY);
    }

    map<Item, T>(
      items: Iterable<Item>,
      body: (item: Item, index: number, guard: api.Guard) => T,
      options: api.MapOptions<Item>,
    ): Promise<never[]> {
      // The overloads in `types.ts` give the result its type.
      return kept(map(this.#table, items, body, options)) as Promise<never[]>;
    }

    locked(key: string): boolean {
      const { id, runtime } = this.#table;
      return runtime.engine.isLocked(id, runtime.wire.key(checkString("key", key)));
    }

    snapshot(): api.KeyInfo[] {
      const { id, runtime } = this.#table;
      return snapshot(runtime.engine.describe(id, 0));
    }
  }

  class MutexKV {
    readonly #locks = new Locks();
    readonly #held = new Map<string, api.Guard>();

    async lock(key: string): Promise<void> {
      const free = this.#locks.tryAcquire(checkString("key", key));
      this.#held.set(key, free ?? (await this.#locks.acquire(key)));
    }

    unlock(key: string): void {
      const guard = this.#held.get(checkString("key", key));
      if (!guard)
        throw new NotLockedError(`cannot unlock key ${quoted([key])}: it is not locked`, [key]);
      this.#held.delete(key);
      guard.release();
    }
  }

  return { Locks, MutexKV, engine };
}

function checkSettings(options: api.LocksOptions = {}): Settings {
  checkOptions(options, ["maxWaiters", "warnAfterMs", "onEvent"]);
  const { maxWaiters, warnAfterMs = 60_000, onEvent } = options;
  if (onEvent !== undefined) checkFunction("onEvent", onEvent);
  return {
    maxWaiters: maxWaiters === undefined ? Number.NaN : checkCount("maxWaiters", maxWaiters, 0),
    warnAfterMs: checkSpan("warnAfterMs", warnAfterMs ?? Infinity),
    onEvent,
  };
}

function sameSettings(a: Settings, b: Settings): boolean {
  const sameQueue = Object.is(a.maxWaiters, b.maxWaiters);
  return sameQueue && a.warnAfterMs === b.warnAfterMs && a.onEvent === b.onEvent;
}

import type { Api } from "./api.js";
import type { Body } from "./batch.js";
import {
  checkCount,
  checkFlag,
  checkFunction,
  checkKeys,
  checkOptions,
  checkSpan,
  checkString,
} from "./check.js";
import { firstProvider } from "./copies.js";
import type { NativeEngine } from "./engine-interface.js";
import { errand } from "./errand.js";
import { LockBackendError, LockDirectoryError, NotLockedError } from "./errors.js";
import { requireStack } from "./generated/stack.js";
import { map } from "./map.js";
import { callSiteOf, checkLockOptions, TRY_OPTIONS } from "./options.js";
import { quoted, readError, snapshot } from "./report.js";
import { tryRequest, tryRequestAsync } from "./request.js";
import { acquire, run, runSync } from "./run.js";
import type { LazyRuntime } from "./runtime.js";
import { stream } from "./stream.js";
import { type Settings, Table } from "./table.js";
import type * as api from "./types.js";

const SHARED_SETTINGS = ["warnAfterMs", "onEvent", "callSites"];

function areSame(one: Settings, other: Settings): boolean {
  const fields = Object.keys(one) as (keyof Settings)[];
  return fields.every((field) => Object.is(one[field], other[field]));
}

function hasOtherOptions(name: string): RangeError {
  return new RangeError(`the table named ${quoted([name])} has other options; pass none`);
}

function orBackendError<T>(find: () => T): T {
  try {
    return find();
  } catch (error) {
    throw new LockBackendError((error as Error).message);
  }
}

/** The public classes, for one engine. */
export function createApi(runtime: LazyRuntime): Api {
  const { platform } = runtime;
  const named = new Map<string, { locks: Locks; settings: Settings }>();
  /** What `named` has returned, which another copy of the package may have made. */
  const fromAnyCopy = new WeakSet<object>();
  /** Hands a table to the constructor, whose signature is public. */
  let adopted: Table | undefined;

  /** Keeps a sandbox's request alive until `work` settles. */
  function kept<T>(work: Promise<T>): Promise<T> {
    platform.keepAlive?.(work);
    return work;
  }

  function adopt(table: Table): Locks {
    adopted = table;
    return new Locks();
  }

  function checkSettings(
    options: api.LocksOptions = {},
    known = ["maxWaiters", ...SHARED_SETTINGS],
  ): Settings {
    checkOptions(options, known);
    const { maxWaiters, warnAfterMs = 60_000, onEvent } = options;
    if (onEvent !== undefined) checkFunction("onEvent", onEvent);
    return {
      maxWaiters: maxWaiters === undefined ? Number.NaN : checkCount("maxWaiters", maxWaiters, 0),
      warnAfterMs: checkSpan("warnAfterMs", warnAfterMs ?? Infinity),
      onEvent,
      callSites:
        checkFlag("callSites", options.callSites) || platform.env?.("KEYLATCH_CALL_SITES") === "1",
    };
  }

  function openNamed(name: string, options: api.LocksOptions | undefined): Locks {
    const settings = checkSettings(options);
    const known = named.get(name);
    if (known) {
      if (options && !areSame(settings, known.settings)) throw hasOtherOptions(name);
      return known.locks;
    }
    const table = Table.named(runtime.get(), settings, `named ${name}`);
    if (!table) throw hasOtherOptions(name);
    const locks = adopt(table);
    named.set(name, { locks, settings });
    return locks;
  }

  function nativeFor(method: string): NativeEngine {
    const { native } = runtime.get().engine;
    if (native) return native;
    throw (
      platform.missingAddon ??
      new Error(`Locks.${method} needs the native engine, which runs on Node and Bun`)
    );
  }

  function defaultUrl(native: NativeEngine): string | undefined {
    const { url, warnings } = orBackendError(() => native.defaultPlace());
    for (const warning of warnings) platform.warn?.(warning);
    return url;
  }

  class Locks {
    readonly #table: Table;

    constructor(options?: api.LocksOptions) {
      requireStack();
      this.#table = adopted ?? Table.private(runtime.get(), checkSettings(options));
      adopted = undefined;
    }

    static named(name: string, options?: api.LocksOptions): Locks {
      const what = `the table named ${quoted([checkString("name", name)])}`;
      const open = firstProvider(platform, `named ${name}`, what, openNamed);
      const locks = open(name, options);
      fromAnyCopy.add(locks);
      return locks;
    }

    static inDirectory(path?: string, options?: api.LocksOptions): Locks {
      if (path !== undefined) checkString("path", path);
      const settings = checkSettings(options, SHARED_SETTINGS);
      const native = nativeFor("inDirectory");
      try {
        return adopt(new Table(runtime.get(), settings, "directory", native.openDirectory(path)));
      } catch (error) {
        throw new LockDirectoryError((error as Error).message);
      }
    }

    static connect(
      url = platform.env?.("KEYLATCH_URL") ?? "",
      options: api.ConnectOptions = {},
    ): Locks {
      const settings = checkSettings(options, [...SHARED_SETTINGS, "ttlMs"]);
      const ttlMs = checkSpan("ttlMs", options.ttlMs ?? 60_000);
      const native = nativeFor("connect");
      if (!checkString("url", url)) {
        throw new LockBackendError("there is no store to lock in; pass a URL, or set KEYLATCH_URL");
      }
      const store = orBackendError(() => native.resolveUrl(url));
      const helper = orBackendError(() => platform.executable?.() ?? "");
      try {
        const id = native.openStore(helper, store, ttlMs);
        return adopt(new Table(runtime.get(), settings, "store", id));
      } catch (error) {
        throw new RangeError(`ttlMs is ${ttlMs}, but ${(error as Error).message}`);
      }
    }

    static default(options: api.ConnectOptions = {}): Locks {
      checkOptions(options, [...SHARED_SETTINGS, "ttlMs"]);
      const url = defaultUrl(nativeFor("default"));
      if (url !== undefined) return Locks.connect(url, options);
      const { ttlMs: _onlyForStores, ...settings } = options;
      return Locks.inDirectory(undefined, settings);
    }

    run<T>(
      keys: api.Keys,
      body: (guard: api.Guard) => T,
      options?: api.LockOptions,
    ): Promise<Awaited<T>> {
      return kept(run(this.#table, keys, body, options, this.#callSite("run")));
    }

    // The signature in `types.ts` gives the result its type.
    runSync(keys: api.Keys, body: (guard: api.Guard) => unknown, options?: api.LockOptions): never {
      return runSync(this.#table, keys, body, options, this.#callSite("runSync")) as never;
    }

    acquire(keys: api.Keys, options?: api.LockOptions): Promise<api.Guard> {
      return acquire(this.#table, keys, options, this.#callSite("acquire"));
    }

    tryAcquire(keys: api.Keys, options?: api.TryOptions): api.Guard | null {
      return tryRequest(
        this.#table,
        checkKeys(keys),
        checkLockOptions(options, this.#callSite("tryAcquire"), TRY_OPTIONS),
      );
    }

    async tryAcquireAsync(keys: api.Keys, options?: api.TryOptions): Promise<api.Guard | null> {
      const checked = checkLockOptions(options, this.#callSite("tryAcquireAsync"), TRY_OPTIONS);
      return tryRequestAsync(this.#table, checkKeys(keys), checked);
    }

    // The signatures in `types.ts` give the results of these two their types.
    map<Item>(
      items: Iterable<Item>,
      body: Body<Item>,
      options: api.MapOptions<Item>,
    ): Promise<never[]> {
      const results = map(this.#table, items, body, options, this.#callSite("map"));
      return kept(results) as Promise<never[]>;
    }

    stream<Item>(
      items: Iterable<Item> | AsyncIterable<Item>,
      body: Body<Item>,
      options: api.StreamOptions<Item>,
    ): AsyncGenerator<never, void, undefined> {
      const outcomes = stream(this.#table, items, body, options, this.#callSite("stream"));
      return outcomes as AsyncGenerator<never, void, undefined>;
    }

    locked(key: string): boolean {
      requireStack();
      const { id, runtime } = this.#table;
      const answer = runtime.engine.isLocked(id, runtime.wire.key(checkString("key", key)));
      if (answer < 0) throw readError(runtime.engine.report(), [key], 0);
      return answer > 0;
    }

    snapshot(): api.KeyInfo[] {
      requireStack();
      const { id, runtime } = this.#table;
      runtime.engine.snapshot(id);
      return snapshot(runtime.engine.report());
    }

    async snapshotAsync(): Promise<api.KeyInfo[]> {
      if (!this.#table.hasBackend) return this.snapshot();
      return snapshot(await errand(this.#table, "startSnapshot"));
    }

    close(): void {
      const { id, runtime } = this.#table;
      runtime.engine.native?.disconnect(id);
    }

    #callSite(method: keyof api.Locks): string {
      return this.#table.settings.callSites ? callSiteOf(Locks.prototype[method]) : "";
    }
  }

  Object.defineProperty(Locks, Symbol.hasInstance, {
    value(this: { prototype: object }, value: object): boolean {
      return (
        Object.prototype.isPrototypeOf.call(this.prototype, value) ||
        (this === Locks && fromAnyCopy.has(value))
      );
    },
  });

  class MutexKV {
    readonly #locks = new Locks();
    readonly #held = new Map<string, api.Guard>();

    async lock(key: string): Promise<void> {
      const free = this.#locks.tryAcquire(checkString("key", key));
      this.#held.set(key, free ?? (await this.#locks.acquire(key)));
    }

    unlock(key: string): void {
      const guard = this.#held.get(checkString("key", key));
      if (!guard) {
        throw new NotLockedError(`cannot unlock key ${quoted([key])}: it is not locked`, [key]);
      }
      this.#held.delete(key);
      guard.release();
    }
  }

  return { Locks, MutexKV, engine: platform.name };
}

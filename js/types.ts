declare global {
  interface SymbolConstructor {
    readonly dispose: unique symbol;
    readonly asyncDispose: unique symbol;
  }
  // The DOM's types and Node's both add to this. A project may have neither.
  interface AbortSignal {}
}

/** One key, or several as one request. Their order and repeats do not matter. */
export type Keys = string | Iterable<string>;

/** A hold on some keys. */
export interface Guard {
  /** The keys, without repeats. */
  readonly keys: readonly string[];
  /** Aborts, with a `LockLostError`, if the hold is taken away. */
  readonly signal: AbortSignal;
  /** A number that rises with every grant, from PostgreSQL and object storage. */
  readonly fence: number | null;
  /** Whether the hold may have passed to someone else. */
  readonly lost: boolean;
  /** Throws `LockLostError` if the hold may have passed to someone else. */
  check(): void;
  /** Releases the keys. A second call does nothing. */
  release(): void;
  [Symbol.dispose](): void;
  /** Releases the keys, and resolves once the release has reached the store, if there is one. */
  [Symbol.asyncDispose](): Promise<void>;
}

export interface TryOptions {
  /** Accept any number of other holders, as a reader does. */
  shared?: boolean | undefined;
  /** Accept this many holders, counting this one. The default is 1. */
  limit?: number | undefined;
  /** Names the request in snapshots, errors and events. */
  label?: string | undefined;
  /** A hold that will not be released until this request is done. Deadlock detection needs it. */
  within?: Guard | undefined;
  /**
   * Enter at once where `within`, or a hold around it, has the key at least as strictly. With
   * `AsyncLocalStorage`, it also finds each `run` around it that says `reentrant`.
   */
  reentrant?: boolean | undefined;
  /** After holding for this long, the keys are taken away as soon as anyone waits for them. */
  leaseMs?: number | undefined;
}

export interface LockOptions extends TryOptions {
  /** Limits the wait, not the hold. Zero means only if the keys are free now. */
  timeoutMs?: number | undefined;
  /** Ends the wait, rejecting with the signal's reason. It has no effect on a body that has begun. */
  signal?: AbortSignal | undefined;
}

export interface LocksOptions {
  /** Refuse with `QueueFullError` when a busy key already has this many waiters. */
  maxWaiters?: number | undefined;
  /** Warn once about a wait this long. The default is 60,000; `null` or `Infinity` is never. */
  warnAfterMs?: number | null | undefined;
  onEvent?: ((event: LockEvent) => void) | undefined;
  /** Record the file and line of each request. `KEYLATCH_CALL_SITES=1` does the same. */
  callSites?: boolean | undefined;
}

export interface ConnectOptions extends Omit<LocksOptions, "maxWaiters"> {
  /** The keys of a machine that dies come free within this time. The default is 60,000. */
  ttlMs?: number | undefined;
}

export type StreamOptions<Item> = Omit<MapOptions<Item>, "settled" | "onProgress">;

export interface MapOptions<Item> {
  key: (item: Item, index: number) => Keys;
  /** The most items of one key that run at once. The default is 1. */
  limit?: number | undefined;
  /** The most items that run at once. The default is 10. */
  concurrency?: number | undefined;
  /** Go on after a failure, and resolve to every outcome, as `Promise.allSettled` does. */
  settled?: boolean | undefined;
  onProgress?: ((done: number, total: number) => void) | undefined;
  /** Starts nothing new, waits for what is running, and rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  within?: Guard | undefined;
  /** Limits each item's wait for holders outside the batch. */
  timeoutMs?: number | undefined;
  label?: string | ((item: Item, index: number) => string | undefined) | undefined;
}

export type StreamOutcome<Item, T> = { item: Item; index: number } & (
  | { status: "fulfilled"; value: T; reason?: undefined }
  | { status: "rejected"; value?: undefined; reason: unknown }
);

export type Outcome<T> =
  { status: "fulfilled"; value: T } | { status: "rejected"; reason: unknown };

/** A holder or a waiter. */
export interface Claim {
  label: string | null;
  /** The most holders that it accepts; `null` if it is shared. */
  limit: number | null;
  /** The thread or process that made the request, in words. */
  owner: string;
  /** Its process, if it is a claim in a lock directory or a store. */
  pid: number | null;
  /** Its machine, if it is a claim in a store. */
  host?: string;
  /** The file and line that made the request, if call sites are on. */
  callSite?: string;
  /** How long it has held, or waited; `null` if it is another tab's. */
  ageMs: number | null;
}

export interface KeyInfo {
  key: string;
  /** In the order they were granted. */
  holders: Claim[];
  /** In the order they will be granted. */
  waiters: Claim[];
}

export interface LockEvent {
  /** `slow` is the one warning of a long wait; `lost` replaces `released` for a hold taken away. */
  type: "waiting" | "acquired" | "released" | "gaveUp" | "slow" | "lost";
  keys: readonly string[];
  label: string | null;
  /** For `released` and `lost` the time held; otherwise the time waited. */
  durationMs: number;
  /** The event in words. For `slow` it names the holders. */
  message: string;
}

/** A lock for every string. Waiters are served in the order of their calls. */
export interface Locks {
  /** Runs `body` while holding `keys`, in the caller's async context. */
  run<T>(keys: Keys, body: (guard: Guard) => T, options?: LockOptions): Promise<Awaited<T>>;
  /**
   * Runs a synchronous `body` while holding `keys`. It blocks for a hold of another thread; one of
   * this thread could never end, so that throws `DeadlockError`.
   */
  runSync<T>(keys: Keys, body: (guard: Guard) => T, options?: LockOptions): T;
  /** Waits until `keys` are held. */
  acquire(keys: Keys, options?: LockOptions): Promise<Guard>;
  /** Holds `keys` if that needs no wait. */
  tryAcquire(keys: Keys, options?: TryOptions): Guard | null;
  /** Like `tryAcquire`, but the event loop runs while other processes or tabs are asked. */
  tryAcquireAsync(keys: Keys, options?: TryOptions): Promise<Guard | null>;
  /**
   * Runs `body` on each item under its key, and resolves to the results in input order. After a
   * failure it starts nothing new, waits for what is running, and rejects.
   */
  map<Item, T>(
    items: Iterable<Item>,
    body: (item: Item, index: number, guard: Guard) => T,
    options: MapOptions<Item> & { settled?: false | undefined },
  ): Promise<Awaited<T>[]>;
  map<Item, T>(
    items: Iterable<Item>,
    body: (item: Item, index: number, guard: Guard) => T,
    options: MapOptions<Item> & { settled: true },
  ): Promise<Outcome<Awaited<T>>[]>;
  /**
   * Like `map`, but yields each item's outcome as it finishes. `items` may be endless, or async.
   * Leaving the loop early starts nothing more, and waits for what is running.
   */
  stream<Item, T>(
    items: Iterable<Item> | AsyncIterable<Item>,
    body: (item: Item, index: number, guard: Guard) => T,
    options: StreamOptions<Item>,
  ): AsyncGenerator<StreamOutcome<Item, Awaited<T>>, void, undefined>;
  /** Whether `key` has a holder. */
  locked(key: string): boolean;
  /** Every key that is held or waited for, sorted by key. As a string it is a report. */
  snapshot(): KeyInfo[];
  /** Like `snapshot`, but the event loop runs while other processes or tabs are asked. */
  snapshotAsync(): Promise<KeyInfo[]>;
  /**
   * Ends the helper and the session of a table on a store. Its holds are lost, and its next use
   * connects again. Other tables have nothing to close.
   */
  close(): void;
}

export interface LocksConstructor {
  new (options?: LocksOptions): Locks;
  readonly prototype: Locks;
  /**
   * The same table for every caller that gives this name: on the native engine, in any thread of
   * the process. The first call may pass options; later calls pass the same ones, or none.
   */
  named(name: string, options?: LocksOptions): Locks;
  /**
   * The same table for every process on this machine that gives this directory. The default is
   * `$KEYLATCH_DIR`, or `~/.keylatch/locks`. It needs the native engine.
   */
  inDirectory(path?: string, options?: Omit<LocksOptions, "maxWaiters">): Locks;
  /**
   * The same table for every machine that gives this URL. The default is `$KEYLATCH_URL`. It connects
   * on first use, and needs the native engine.
   */
  connect(url?: string, options?: ConnectOptions): Locks;
  /**
   * The table in which `keylatch run` and `keylatch-terraform` would lock, from this folder: the store
   * of `$KEYLATCH_URL` or of `keylatch.json`, or else the lock directory. It needs the native engine.
   */
  default(options?: ConnectOptions): Locks;
}

/** A mutex for every key, in the manner of Terraform's `MutexKV`. */
export interface MutexKV {
  lock(key: string): Promise<void>;
  /** Throws `NotLockedError` if `key` is not locked. */
  unlock(key: string): void;
}

export interface MutexKVConstructor {
  new (): MutexKV;
  readonly prototype: MutexKV;
}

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
  /** A number that rises with every grant, from PostgreSQL and object storage. Otherwise `null`. */
  readonly fence: number | null;
  /** Whether the hold may have passed to someone else. */
  readonly lost: boolean;
  /** Throws `LockLostError` if the hold may have passed to someone else. */
  check(): void;
  /** Releases the keys. A second call does nothing. */
  release(): void;
  [Symbol.dispose](): void;
  /** Releases the keys. In a store it waits for the release, and rejects if the hold was lost. */
  [Symbol.asyncDispose](): Promise<void>;
}

/** `shared` and `limit` cannot be combined. */
export type SharedOrLimit = { shared?: false | undefined } | { limit?: undefined };

/** The options of a request that does not wait. */
export type TryOptions = HoldOptions & SharedOrLimit;

/** The options of a request. */
export type LockOptions = HoldOptions & WaitOptions & SharedOrLimit;

/** How a request holds its keys. */
export interface HoldOptions {
  /** Accept any number of other holders, as a reader does. Not with `limit`. */
  shared?: boolean | undefined;
  /** Accept this many holders, counting this one. The default is 1. */
  limit?: number | undefined;
  /** Names the request in snapshots, errors and events. */
  label?: string | undefined;
  /** A hold that will not be released until this request is done. Deadlock detection needs it. */
  within?: Guard | undefined;
  /**
   * Borrow each key that `within`, or a hold around it, has at least as strictly, in place of
   * queueing for it. Borrowers of one hold take turns. It needs `within`, which may be `undefined`.
   */
  reentrant?: boolean | undefined;
  /** After holding for this long, the keys are taken away as soon as anyone waits for them. */
  leaseMs?: number | undefined;
}

/** What ends a request's wait early. */
export interface WaitOptions {
  /** Limits the wait, not the hold. Zero means only if the keys are free now. */
  timeoutMs?: number | undefined;
  /** Ends the wait, rejecting with the signal's reason. It has no effect on a body that has begun. */
  signal?: AbortSignal | undefined;
}

/** The settings of a table. */
export interface LocksOptions {
  /** Refuse with `QueueFullError` when a busy key already has this many waiters. */
  maxWaiters?: number | undefined;
  /** Warn once about a wait this long. The default is 60,000; `null` or `Infinity` is never. */
  warnAfterMs?: number | null | undefined;
  /** Hears of every wait, grant and release. */
  onEvent?: ((event: LockEvent) => void) | undefined;
  /** Record the file and line of each request. `KEYLATCH_CALL_SITES=1` does the same. */
  callSites?: boolean | undefined;
}

/** The settings of a table that may be in a store. */
export interface ConnectOptions extends Omit<LocksOptions, "maxWaiters"> {
  /** The keys of a machine that dies come free within this time. The default is 60,000. */
  ttlMs?: number | undefined;
}

/** The options of `stream`. */
export type StreamOptions<Item> = Omit<MapOptions<Item>, "settled" | "onProgress">;

/** The options of `map`. */
export interface MapOptions<Item> {
  /** Gives an item's key or keys. Each key's items start in input order. */
  key: (item: Item, index: number) => Keys;
  /** The most items of one key that run at once. The default is 1. */
  limit?: number | undefined;
  /** The most items that run at once. The default is 10. */
  concurrency?: number | undefined;
  /** Go on after a failure, and resolve to every outcome, as `Promise.allSettled` does. */
  settled?: boolean | undefined;
  /** Is called after each item. */
  onProgress?: ((done: number, total: number) => void) | undefined;
  /** Starts nothing new, waits for what is running, and rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** A hold that will not be released until the batch is done. */
  within?: Guard | undefined;
  /** The items borrow each key that `within` holds, in place of queueing for it. */
  reentrant?: boolean | undefined;
  /** Limits each item's wait for holders outside the batch. */
  timeoutMs?: number | undefined;
  /** Names each item's request in snapshots, errors and events. */
  label?: string | ((item: Item, index: number) => string | undefined) | undefined;
}

/** How one item of a `stream` ended. */
export type StreamOutcome<Item, T> = { item: Item; index: number } & (
  | { status: "fulfilled"; value: T; reason?: undefined }
  | { status: "rejected"; value?: undefined; reason: unknown }
);

/** How one item of a `map` with `settled` ended. */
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

/** A key that is held or waited for. */
export interface KeyInfo {
  key: string;
  /** In the order they were granted. */
  holders: Claim[];
  /** In the order they will be granted. */
  waiters: Claim[];
}

/** What `onEvent` is called with. */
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

/** `Then` is the `then` of what a body returns, if that has one. */
type NoPromise<Then> = [Then] extends [never]
  ? unknown
  : 0 extends 1 & Then
    ? unknown
    : "the body of runSync must not return a promise; use run";

/** A lock for every string. Waiters are served in the order of their calls. */
export interface Locks {
  /**
   * Runs `body` while holding `keys`, in the caller's async context. The options are:
   *
   * - `shared`: accept any number of other holders, as a reader does. Not with `limit`.
   * - `limit`: accept this many holders, counting this one. The default is 1.
   * - `timeoutMs`: how long to wait before `LockTimeoutError`. Zero means only if free now.
   * - `signal`: ends the wait, rejecting with its reason. It does not stop a body.
   * - `label`: names the request in snapshots, errors and events.
   * - `within`: a guard that will not be released until this request is done.
   * - `reentrant`: borrow each key that `within` holds, in place of queueing for it.
   * - `leaseMs`: after holding for this long, the keys are taken away if anyone waits for them.
   */
  run<T>(keys: Keys, body: (guard: Guard) => T, options?: LockOptions): Promise<Awaited<T>>;
  /**
   * Runs a synchronous `body` while holding `keys`. It blocks for a hold of another thread; one of
   * this thread could never end, so that throws `DeadlockError`. The options are those of `run`.
   * Inside another `runSync`, it is `within` that one without being told.
   */
  runSync<T, Then = never>(
    keys: Keys,
    body: ((guard: Guard) => T | { then: Then }) & NoPromise<Then>,
    options?: LockOptions,
  ): T;
  /** Waits until `keys` are held. The options are those of `run`. */
  acquire(keys: Keys, options?: LockOptions): Promise<Guard>;
  /** Holds `keys` if that needs no wait. The options are those of `run`, without the two for waiting. */
  tryAcquire(keys: Keys, options?: TryOptions): Guard | null;
  /** Like `tryAcquire`, but the event loop runs while other processes or tabs are asked. */
  tryAcquireAsync(keys: Keys, options?: TryOptions): Promise<Guard | null>;
  /**
   * Runs `body` on each item under its key, and resolves to the results in input order. After a
   * failure it starts nothing new, waits for what is running, and rejects. The options are:
   *
   * - `key`: gives an item's key or keys. Each key's items start in input order.
   * - `limit`: the most items of one key that run at once. The default is 1.
   * - `concurrency`: the most items that run at once. The default is 10.
   * - `settled`: go on after a failure, and resolve to every outcome.
   * - `onProgress`: is called with `(done, total)` after each item.
   * - `timeoutMs`: how long each item waits for holders outside the batch.
   * - `signal`: starts nothing new, waits for what is running, and rejects with its reason.
   * - `label`: names each item's request. It may be a function of the item.
   * - `within`: a guard that the caller holds until this settles.
   * - `reentrant`: the items borrow each key that `within` holds.
   */
  map<Item, T>(
    items: Iterable<Item>,
    body: (item: Item, index: number, guard: Guard) => T,
    options: MapOptions<Item> & { settled?: false | undefined },
  ): Promise<Awaited<T>[]>;
  /**
   * With `settled`, it goes on after a failure, and resolves to every outcome in input order.
   *
   * - `key`: gives an item's key or keys. Each key's items start in input order.
   * - `limit`: the most items of one key that run at once. The default is 1.
   * - `concurrency`: the most items that run at once. The default is 10.
   * - `onProgress`: is called with `(done, total)` after each item.
   * - `timeoutMs`: how long each item waits for holders outside the batch.
   * - `signal`: starts nothing new, waits for what is running, and rejects with its reason.
   * - `label`: names each item's request. It may be a function of the item.
   * - `within`: a guard that the caller holds until this settles.
   * - `reentrant`: the items borrow each key that `within` holds.
   */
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

/** The ways to get a table. */
export interface LocksConstructor {
  /** A private table. */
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
  /** Waits until `key` is locked. */
  lock(key: string): Promise<void>;
  /** Throws `NotLockedError` if `key` is not locked. */
  unlock(key: string): void;
}

export interface MutexKVConstructor {
  new (): MutexKV;
  readonly prototype: MutexKV;
}

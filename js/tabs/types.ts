import type {
  Guard,
  HoldOptions,
  KeyInfo,
  Keys,
  LockEvent,
  Locks,
  SharedOrLimit,
  WaitOptions,
} from "../types.js";

/** The options of a request across tabs. There is no `leaseMs`: a hold ends with its tab. */
export type TabLockOptions = TabTryOptions & WaitOptions;

/** The options of a try across tabs. */
export type TabTryOptions = Omit<HoldOptions, "leaseMs"> & SharedOrLimit;

/** The settings of a table across tabs. They apply to the requests of this tab or worker. */
export interface TabLocksOptions {
  /**
   * Warn once, on the console, about a wait this long, and say who is in the way. The default is
   * 60,000; `null` or `Infinity` is never.
   */
  warnAfterMs?: number | null | undefined;
  /**
   * Called when a request of this tab waits, is granted, is released, gives up or is slow. A wait for
   * another tab is reported once it has lasted 10 ms.
   */
  onEvent?: ((event: LockEvent) => void) | undefined;
}

/**
 * A lock for every string, shared by the tabs and workers of an origin. The browser answers in its own
 * time, so every call is async.
 */
export interface TabLocks extends Pick<Locks, "map" | "stream"> {
  /**
   * Waits for `keys`, runs `body`, and releases them once it has settled. Resolves to what `body`
   * returns.
   *
   * @param options `shared` for a reader, or `limit` for that many holders; `timeoutMs` and `signal`
   * to end the wait; `label` to name it in this tab's reports; `within` for the guard that it runs
   * inside, with `reentrant` to borrow that guard's keys.
   */
  run<T>(keys: Keys, body: (guard: Guard) => T, options?: TabLockOptions): Promise<Awaited<T>>;
  /** Waits until `keys` are held. They stay held until the guard is released, or the tab closes. */
  acquire(keys: Keys, options?: TabLockOptions): Promise<Guard>;
  /** Holds `keys` if no tab is in the way, and otherwise resolves to `null`. */
  tryAcquireAsync(keys: Keys, options?: TabTryOptions): Promise<Guard | null>;
  /**
   * Every key that any tab holds or waits for, sorted by key. As a string it is a report. The
   * requests of other tabs have no `label` and no `ageMs`.
   */
  snapshotAsync(): Promise<KeyInfo[]>;
}

/** The longest key that `take` accepts, in UTF-16 units. */
export const SHORT_KEY = 256;

/**
 * What the API needs from the Rust core. Tables, requests and batches are numbers, and text goes
 * through the scratch buffer: a `length` says how much of it to read. Longer answers come as a report.
 */
export interface Engine {
  /** A new scratch buffer of this size. A buffer whose length has become zero needs replacing. */
  scratch(size: number): Uint8Array;
  /** JSON: what the last call that makes a report had to say. */
  report(): string;
  open(maxWaiters: number): number;
  close(table: number): void;
  /** The fast path: the request's id if one short key was free. */
  take(
    table: number,
    key: string,
    limit: number,
    wire: { key(key: string): number },
  ): number | undefined;
  /** The request's id if it holds, and minus that if it waits. Zero, with a report, if it was refused. */
  request(
    table: number,
    length: number,
    limit: number,
    flags: number,
    leaseMs: number,
    timeoutMs: number,
  ): number;
  /** Releases or withdraws. Returns one of `Released`. `mayGrant` is false if this thread has no waits. */
  release(id: number, mayGrant: boolean): number | undefined;
  /** What a waiter does next: the milliseconds to sleep, or a `Step`. */
  step(id: number, waitedMs: number, timeoutMs: number, warnAfterMs: number): number;
  /** The id of a request that something has happened to; zero if there is none. */
  nextNotice(): number;
  /** Takes a leased hold away if anyone waits for it, and otherwise leaves that to the next waiter. */
  endLease(id: number): void;
  /** Takes away overdue holds of other threads, or of this one too. The milliseconds until the next. */
  revokeOverdue(table: number, ownToo: boolean): number;
  /** Whether it holds in this process, whatever a backend has yet to say. */
  isHeld(id: number): boolean;
  /** 1 or 0; or -1, with a report. */
  isLocked(table: number, length: number): number;
  /** Reports every key. */
  snapshot(table: number): void;
  openBatch(limit: number, concurrency: number, keepGoing: boolean): number;
  addToBatch(batch: number, length: number): void;
  callBatch(batch: number, method: number, argument: number): number;
  native?: NativeEngine;
}

/** What only the addon can do: share a table with other threads, processes and machines. */
export interface NativeEngine {
  /** -1 if it exists with another `maxWaiters`. NaN accepts any. */
  openNamed(length: number, maxWaiters: number): number;
  openDirectory(path: string | undefined): number;
  openStore(program: string, url: string, ttlMs: number): number;
  /** False while a backend has yet to say whether the keys are free. */
  isAnswered(id: number): boolean;
  /** Reports a hold's fence, and why it was lost if it was. */
  status(id: number): void;
  /** Lets `status` be asked once more after the hold's release. */
  keepReceipt(id: number): void;
  /** Each returns an id. Its notice comes when the keys are known, or the releases are in the store. */
  startSnapshot(table: number): number;
  startFlush(table: number): number;
  /** Whether one of those two is over. If it is, the report has its answer. */
  finishErrand(id: number): boolean;
  /** Blocks until the releases so far have reached the store, for a few seconds at most. */
  flush(table: number): void;
  /** Ends the helper of a table on a store. */
  disconnect(table: number): void;
  /** Where the commands would lock. With no URL, that is the default lock directory. It may throw. */
  defaultPlace(): { url?: string; warnings: string[] };
  /** The store that a URL means in this folder. Only `backend` depends on that. It may throw. */
  resolveUrl(url: string): string;
  waitsForOtherThreads(table: number): boolean;
  /** Blocks until another thread has a notice for this one, for `ms` at most. */
  sleep(ms: number): void;
}

/** Flags of a request, as in `engine/src/wire.rs`. */
export const QUIET = 1;
export const ABORTABLE = 2;
export const BLOCKS = 4;
export const REENTRANT = 8;
export const STEAL = 16;
export const LABELLED = 32;

/** After all but the first, the report has the error or who is in the way. */
export const Step = { granted: -1, failed: -2, warn: -3, warnBorrower: -4 } as const;

/** A release with nothing to say gives zero or `undefined`. After `tooLate` the hold had been taken away. */
export const Released = { withNotices: 1, tooLate: 2 } as const;

/** The methods of `core/src/batch.rs`, as `engine/src/batches.rs` numbers them. */
export const BatchCall = {
  nextToAsk: 0,
  wantsItem: 1,
  granted: 2,
  isStopped: 3,
  prioritise: 4,
  waiting: 5,
  started: 6,
  succeeded: 7,
  failed: 8,
  stop: 9,
  close: 10,
} as const;

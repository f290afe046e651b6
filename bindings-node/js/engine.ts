import type { Wire } from "./wire.js";

export const SHORT_KEY = 256;

/**
 * What the API needs from the Rust core. Tables, requests and batches are numbers, and text goes
 * through the scratch buffer: a `length` says how much of it to read.
 */
export interface Engine {
  /** A new scratch buffer of this size. A buffer whose length has become zero needs replacing. */
  scratch(size: number): Uint8Array;
  open(maxWaiters: number): number;
  close(table: number): void;
  /** `request` for one key, no longer than `SHORT_KEY`. A negative limit stands for `TIMED`. */
  take(table: number, key: string, limit: number, wire: Wire): number | undefined;
  /** The request's id if it holds, minus that if it waits, NaN if busy. Else it was refused. */
  request(
    table: number,
    length: number,
    limit: number,
    flags: number,
    leaseMs: number,
  ): number | undefined;
  /**
   * Releases or withdraws. Returns a notice, or -1 if the hold had been taken away.
   * `mayGrant` is false only if this thread has no waits.
   */
  release(table: number, id: number, mayGrant: boolean): number | undefined;
  /** A request's id times 4, plus 2 if it was lost and not granted, plus 1 if there are more. */
  nextNotice(): number;
  /** The milliseconds until a lease in this waiter's way can run out. `take` enforces them. */
  expire(table: number, id: number, take: boolean): number;
  isHeld(table: number, id: number): boolean;
  isLocked(table: number, length: number): boolean;
  /** JSON: the claims ahead of a waiter or, for id 0, all of them. */
  describe(table: number, id: number): string;
  /** JSON: why the last request was refused. */
  refusal(): string;
  openPlan(length: number, limit: number): number;
  stepPlan(plan: number, step: number, item: number): number;
  /** Present where tables can be shared between threads. */
  threads?: {
    /** -1 if it exists with another `maxWaiters`. NaN accepts any. */
    openNamed(length: number, maxWaiters: number): number;
    openDirectory(path: string | undefined): number;
    /** Whether a wait in a directory ended in a grant. If not, there is a refusal. */
    confirm(table: number, id: number): boolean;
    waitsForOthers(table: number): boolean;
    /** Blocks until another thread has a notice for this one, for `ms` at most. */
    sleep(ms: number): void;
  };
}

/** Flags of a request, as in `engine/src/wire.rs`. */
export const TRY = 1;
export const EXPLAIN = 2;
export const TIMED = 4;
export const BLOCKS = 8;
export const REENTRANT = 16;
export const STEAL = 32;
export const LABELLED = 64;

/** Steps of a batch, as in `engine/src/plans.rs`. */
export const TAKE = 0;
export const PUT_BACK = 1;
export const STARTED = 2;
export const FINISHED = 3;
export const CLOSE = 4;

import type { Claim } from "./types.js";

/** The base of keylatch's own errors. A request that fails holds nothing and waits for nothing. */
export class KeylatchError extends Error {
  override name = "KeylatchError";
  readonly code: string = "KEYLATCH_ERROR";
  readonly keys: readonly string[];

  constructor(message: string, keys: readonly string[] = []) {
    super(message);
    this.keys = keys;
  }
}

/** The wait outlasted its timeout. */
export class LockTimeoutError extends KeylatchError {
  override name = "LockTimeoutError";
  override readonly code = "KEYLATCH_TIMEOUT";
  /** The first few holders of each key. */
  readonly holders: readonly Claim[];

  constructor(message: string, keys?: readonly string[], holders: readonly Claim[] = []) {
    super(message, keys);
    this.holders = holders;
  }
}

/** The wait could never end. `keys` are the keys in the cycle. */
export class DeadlockError extends KeylatchError {
  override name = "DeadlockError";
  override readonly code = "KEYLATCH_DEADLOCK";
}

/** `MutexKV.unlock` was given a key that is not locked. */
export class NotLockedError extends KeylatchError {
  override name = "NotLockedError";
  override readonly code = "KEYLATCH_NOT_LOCKED";
}

/** A key already has `maxWaiters` waiters. */
export class QueueFullError extends KeylatchError {
  override name = "QueueFullError";
  override readonly code = "KEYLATCH_QUEUE_FULL";
}

/** The hold was taken away. Its body may still be running, with no lock. */
export class LockLostError extends KeylatchError {
  override name = "LockLostError";
  override readonly code = "KEYLATCH_LOCK_LOST";
}

/** The lock directory cannot be used: it is read-only, full, or of a newer format. */
export class LockDirectoryError extends KeylatchError {
  override name = "LockDirectoryError";
  override readonly code = "KEYLATCH_DIRECTORY";
}

/** The store cannot be reached, refuses us, or cannot lock. Nothing ran unlocked. */
export class LockBackendError extends KeylatchError {
  override name = "LockBackendError";
  override readonly code = "KEYLATCH_BACKEND";
}

/** A stack's resources cannot be ordered as asked. */
export class OrderError extends KeylatchError {
  override name = "OrderError";
  override readonly code = "KEYLATCH_ORDER";
}

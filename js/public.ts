// What every entry point exports, besides the classes that it binds to its engine.
export {
  DeadlockError,
  KeylatchError,
  LockBackendError,
  LockDirectoryError,
  LockLostError,
  LockTimeoutError,
  NotLockedError,
  OrderError,
  QueueFullError,
} from "./errors.js";
export { key } from "./key.js";
export type {
  Claim,
  ConnectOptions,
  Guard,
  KeyInfo,
  Keys,
  LockEvent,
  LockOptions,
  LocksOptions,
  MapOptions,
  Outcome,
  StreamOptions,
  StreamOutcome,
  TryOptions,
} from "./types.js";

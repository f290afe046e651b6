// What every entry point exports, besides the classes that it binds to its engine.
export * from "./errors.js";
export type {
  Claim,
  Guard,
  KeyInfo,
  Keys,
  LockEvent,
  LockOptions,
  LocksOptions,
  MapOptions,
  Outcome,
  TryOptions,
} from "./types.js";

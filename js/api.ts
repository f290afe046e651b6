import type { LocksConstructor, MutexKVConstructor } from "./types.js";

/** The public classes, bound to one engine. */
export interface Api {
  Locks: LocksConstructor;
  MutexKV: MutexKVConstructor;
  engine: "native" | "wasm";
}

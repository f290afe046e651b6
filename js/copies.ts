// npm nests a copy of this package whenever versions differ, and each engine is a copy too. One name
// must still be one table, so the first copy to use a name serves it for all of them.

import { KeylatchError } from "./errors.js";
import type { Platform } from "./platform.js";

/** Every version reads this, so its shape is fixed. */
interface Provider<T> {
  engine: Platform["name"];
  value: T;
}

const PROVIDERS = Symbol.for("keylatch.providers");

/** What the first copy gave for `name`, which is `own` if this copy is the first. */
export function firstProvider<T>(platform: Platform, name: string, what: string, own: T): T {
  const realm = globalThis as { [PROVIDERS]?: Map<string, Provider<T>> };
  realm[PROVIDERS] ??= new Map();
  const first = realm[PROVIDERS].get(name);
  if (first?.engine === "wasm" && platform.name === "native") {
    throw new KeylatchError(
      `${what} is already in use through keylatch/wasm, which other threads cannot share; use one entry point for it`,
    );
  }
  if (first) return first.value;
  if (platform.missingAddon) throw platform.missingAddon;
  if (platform.claimName?.(name) === false) {
    throw new KeylatchError(
      `${what} belongs to another copy of keylatch, in the thread that started this one; install one copy, and use one entry point`,
    );
  }
  realm[PROVIDERS].set(name, { engine: platform.name, value: own });
  return own;
}

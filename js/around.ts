// Lets a reentrant request find the holds around it, where the runtime has `AsyncLocalStorage`.
//
// Only a `run` that says `reentrant` is recorded. Once a storage is in use, Node 20 slows every promise
// in the process.

import type { Hold } from "./hold.js";
import type { Platform, Storage } from "./platform.js";

type Holds = readonly Hold[];
type StorageClass = new () => Storage<Holds>;

let storage: Storage<Holds> | undefined;

/** The reentrant holds whose bodies led to the running code and that still hold, innermost first. */
export function holdsAround(): Holds {
  return storage?.getStore()?.filter((hold) => hold.live) ?? [];
}

export function runAround<T>(hold: Hold, body: (hold: Hold) => T): T {
  storage ??= newStorage(hold.table.runtime.platform);
  return storage ? storage.run([hold, ...holdsAround()], () => body(hold)) : body(hold);
}

function newStorage(platform: Platform): Storage<Holds> | undefined {
  if (platform.newStorage) return platform.newStorage();
  const realm = globalThis as {
    AsyncLocalStorage?: StorageClass;
    process?: { getBuiltinModule?(name: string): { AsyncLocalStorage?: StorageClass } | undefined };
  };
  const Class =
    realm.AsyncLocalStorage ??
    realm.process?.getBuiltinModule?.("node:async_hooks")?.AsyncLocalStorage;
  return Class && new Class();
}

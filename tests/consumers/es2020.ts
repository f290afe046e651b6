// Compiled with nothing but the library of ES2020.

import { key, Locks } from "keylatch";
import { serialize as serializeAwsCdk } from "keylatch/aws-cdk";
import { serialize } from "keylatch/cdktf";
import { Locks as WasmLocks } from "keylatch/wasm";
import { locks } from "keylatch/web-locks";

export const adapters = [serialize, serializeAwsCdk, locks, WasmLocks];

export async function total(): Promise<number> {
  let sum = await new Locks().run(key("a", 1), (guard) => guard.keys.length);
  for await (const outcome of new Locks().stream([1, 2], (n) => n, { key: String })) {
    if (outcome.status === "fulfilled") sum += outcome.value;
  }
  return sum;
}

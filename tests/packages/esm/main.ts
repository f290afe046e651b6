import { engine, Locks, LockTimeoutError } from "keylatch";
import * as wasm from "keylatch/wasm";
import { locks as webLocks } from "keylatch/web-locks";

const locks: Locks = new Locks();
{
  using guard = await locks.acquire("k");
  const error: unknown = await locks
    .acquire("k", { timeoutMs: 0 })
    .catch((error: unknown) => error);
  console.log(guard.keys[0], error instanceof LockTimeoutError);
}
const lengths: number[] = await locks.map(["ab"], async (item) => item.length, { key: String });
// @ts-expect-error A key is a string.
await locks.run(7, () => {}).catch(() => {});
console.log(
  locks.locked("k"),
  lengths.join(),
  engine,
  wasm.engine,
  await webLocks.request("k", () => "web"),
);

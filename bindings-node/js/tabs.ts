import { createAcrossTabs } from "../../js/tabs/table.js";
import type { TabLocks, TabLocksOptions } from "../../js/tabs/types.js";
import { Locks } from "./index.js";

export type {
  TabLockOptions,
  TabLocks,
  TabLocksOptions,
  TabTryOptions,
} from "../../js/tabs/types.js";

const open = createAcrossTabs(Locks);

/**
 * The same table for every tab and worker of this origin that gives this name. A tab that closes or
 * crashes frees its keys at once. It throws where there is no `navigator.locks`, which a browser has only
 * on `https:` or localhost.
 *
 * @example
 * await acrossTabs("my-app").run("token", refreshToken, { timeoutMs: 10_000 });
 *
 * @param name Tables with different names share no keys.
 * @param options `warnAfterMs`, the wait after which this tab warns on the console (60,000), and
 * `onEvent`, a listener for this tab's requests. Later calls pass the same options, or none.
 */
export function acrossTabs(name: string, options?: TabLocksOptions): TabLocks {
  return open(name, options);
}

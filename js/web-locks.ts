// The W3C Web Locks API, on the same core.

import { offAbort, onAbort } from "./abort.js";
import { checkFunction, checkSignal, wrongType } from "./check.js";
import { firstProvider } from "./copies.js";
import { STEAL } from "./engine-interface.js";
import { PLAIN } from "./options.js";
import { snapshot } from "./report.js";
import { request, tryRequest } from "./request.js";
import type { LazyRuntime } from "./runtime.js";
import { Table } from "./table.js";
import type { Claim } from "./types.js";
import { Wait } from "./wait.js";
import type * as web from "./web-locks-types.js";

const SHARED = { ...PLAIN, limit: Infinity };
/** Programs elect a leader by waiting for ever, so a long wait is no cause for a warning. */
const SETTINGS = {
  maxWaiters: Number.NaN,
  warnAfterMs: Infinity,
  onEvent: undefined,
  callSites: false,
};

/** `nextTask` resolves in a later task, and in the order of the calls. */
export function createLockManager(
  runtime: LazyRuntime,
  nextTask: () => Promise<unknown>,
): web.LockManager {
  const realm = Math.random().toString(36).slice(2);
  let opened: Table | undefined;

  function table(): Table {
    opened ??= Table.named(runtime.get(), SETTINGS, "web locks") as Table;
    return opened;
  }

  function requestLock(args: unknown[]): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const { name, mode, ifAvailable, steal, signal, callback } = readArguments(args);
      if (signal?.aborted) throw signal.reason;
      const options = mode === "shared" ? SHARED : PLAIN;
      const accepted = ifAvailable
        ? tryRequest(table(), name, options)
        : request(table(), name, options, steal ? STEAL : 0);
      if (!accepted) return resolve(nextTask().then(() => callback(null)));
      const wait = accepted instanceof Wait ? accepted : undefined;
      const hold = accepted instanceof Wait ? accepted.hold : accepted;
      if (wait) wait.webLock = { signal };

      const fulfilled = (value: unknown): void => {
        hold.release();
        resolve(value);
      };
      const failed = (error: unknown): void => {
        hold.release();
        reject(error);
      };
      hold.whenStolen(() => reject(new DOMException("The lock was stolen", "AbortError")));
      const turn = wait || signal ? taskOnceGranted(wait, signal, reject) : nextTask();
      turn.then(() => {
        try {
          if (signal?.aborted) throw signal.reason;
          Promise.resolve(callback(Object.freeze({ name, mode }))).then(fulfilled, failed);
        } catch (error) {
          failed(error);
        }
      }, failed);
    });
  }

  async function taskOnceGranted(
    wait: Wait | undefined,
    signal: AbortSignal | undefined,
    reject: (reason: unknown) => void,
  ): Promise<void> {
    const abortable = {
      fail(reason: unknown): void {
        reject(reason);
        // A request that is already granted keeps the lock until its task comes up.
        if (wait?.queued) wait.fail(reason);
      },
    };
    try {
      if (signal) onAbort(signal, abortable);
      if (wait) await wait.settled();
      wait?.finish();
      await nextTask();
    } catch (error) {
      wait?.fail(error);
      throw error;
    } finally {
      if (signal) offAbort(signal, abortable);
    }
  }

  const own = {
    request(...args: unknown[]): Promise<unknown> {
      const released = requestLock(args);
      runtime.platform.keepAlive?.(released);
      return released;
    },

    async query(): Promise<web.LockManagerSnapshot> {
      const { id, runtime, reach } = table();
      runtime.engine.snapshot(id);
      const keys = snapshot(runtime.engine.report());
      const info = (name: string, { limit, owner }: Claim): web.LockInfo => ({
        name,
        mode: limit === 1 ? "exclusive" : "shared",
        clientId: reach === "process" ? owner.replaceAll(" ", "-") : realm,
      });
      await nextTask();
      return {
        held: keys.flatMap(({ key, holders }) => holders.map((claim) => info(key, claim))),
        pending: keys.flatMap(({ key, waiters }) => waiters.map((claim) => info(key, claim))),
      };
    },
  };
  let first: typeof own | undefined;
  const manager = (): typeof own =>
    (first ??= firstProvider(runtime.platform, "web locks", "Web Locks", own));
  return {
    request(...args: unknown[]): Promise<unknown> {
      try {
        return manager().request(...args);
      } catch (error) {
        return Promise.reject(error);
      }
    },
    query: async () => manager().query(),
  } as web.LockManager;
}

interface Arguments {
  name: string;
  mode: web.LockMode;
  ifAvailable: boolean;
  steal: boolean;
  signal: AbortSignal | undefined;
  callback: (lock: web.Lock | null) => unknown;
}

/** Converts as Web IDL does, which is more lenient than the rest of keylatch, and then checks. */
function readArguments(args: unknown[]): Arguments {
  const name = `${args[0]}`;
  const options = (args.length > 2 ? args[1] : null) ?? {};
  if (Object(options) !== options) throw wrongType("options", "an object", options);
  const { ifAvailable, mode: given = "exclusive", signal, steal } = options as web.LockOptions;
  const mode = `${given}`;
  if (mode !== "exclusive" && mode !== "shared") {
    throw new TypeError(`mode must be "exclusive" or "shared", not ${JSON.stringify(mode)}`);
  }
  checkSignal(signal);
  const callback = args[args.length > 2 ? 2 : 1] as Arguments["callback"];
  checkFunction("callback", callback);

  let problem: string | undefined;
  if (name.startsWith("-")) problem = 'Names that start with "-" are reserved';
  else if (steal && ifAvailable) problem = "steal and ifAvailable cannot be combined";
  else if (steal && mode !== "exclusive") problem = "steal needs the exclusive mode";
  else if (signal && (steal || ifAvailable)) problem = "signal cannot go with steal or ifAvailable";
  if (problem) throw new DOMException(problem, "NotSupportedError");
  return { name, mode, ifAvailable: !!ifAvailable, steal: !!steal, signal, callback };
}

import {
  checkCount,
  checkFlag,
  checkOptions,
  checkSignal,
  checkSpan,
  checkString,
  wrongType,
} from "./check.js";
import { Hold } from "./hold.js";
import type { LockOptions } from "./types.js";

/** A request's options, checked and with defaults. */
export interface Ask {
  limit: number;
  label: string | null;
  within: Hold | undefined;
  reentrant: boolean;
  leaseMs: number;
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

export const PLAIN: Ask = {
  limit: 1,
  label: null,
  within: undefined,
  reentrant: false,
  leaseMs: Infinity,
  timeoutMs: Infinity,
  signal: undefined,
};

export const TRY_OPTIONS = ["shared", "limit", "label", "within", "reentrant", "leaseMs"];
const LOCK_OPTIONS = [...TRY_OPTIONS, "timeoutMs", "signal"];

export function checkAsk(options: LockOptions | undefined, known = LOCK_OPTIONS): Ask {
  if (options === undefined) return PLAIN;
  checkOptions(options, known);
  const { limit, label, within } = options;
  const shared = checkFlag("shared", options.shared);
  if (shared && limit !== undefined) throw new TypeError("shared and limit cannot be combined");
  if (within !== undefined && !(within instanceof Hold)) {
    throw wrongType("within", "a guard", within);
  }
  return {
    limit: shared ? Infinity : limit === undefined ? 1 : checkCount("limit", limit, 1),
    label: label === undefined ? null : checkString("label", label),
    within,
    reentrant: checkFlag("reentrant", options.reentrant),
    leaseMs: checkSpan("leaseMs", options.leaseMs),
    timeoutMs: checkSpan("timeoutMs", options.timeoutMs),
    signal: checkSignal(options.signal),
  };
}

import {
  checkCount,
  checkFlag,
  checkHasWithin,
  checkOptions,
  checkSignal,
  checkSpan,
  checkString,
  wrongType,
} from "./check.js";
import { Hold, type Options } from "./hold.js";
import type { LockOptions } from "./types.js";

export const PLAIN: Options = {
  limit: 1,
  label: null,
  callSite: "",
  within: undefined,
  reentrant: false,
  leaseMs: Infinity,
  timeoutMs: Infinity,
  signal: undefined,
};

export const TRY_OPTIONS = ["shared", "limit", "label", "within", "reentrant", "leaseMs"];
const LOCK_OPTIONS = [...TRY_OPTIONS, "timeoutMs", "signal"];

export function checkLockOptions(
  options: LockOptions | undefined,
  callSite: string,
  known = LOCK_OPTIONS,
): Options {
  const checked = readOptions(options, callSite, known);
  if (options && checked.reentrant) checkHasWithin(options);
  return checked;
}

/** Checks each option by itself. */
export function readOptions(
  options: LockOptions | undefined,
  callSite: string,
  known = LOCK_OPTIONS,
): Options {
  if (options === undefined) return callSite ? { ...PLAIN, callSite } : PLAIN;
  checkOptions(options, known);
  const { limit, label, within } = options;
  const shared = checkFlag("shared", options.shared);
  if (shared && limit !== undefined) throw new TypeError("shared and limit cannot be combined");
  if (within !== undefined && !(within instanceof Hold)) {
    throw wrongType("within", "a guard", within);
  }
  const holders = limit === undefined ? 1 : checkCount("limit", limit, 1);
  return {
    limit: shared ? Infinity : holders,
    label: label === undefined ? null : checkString("label", label),
    callSite,
    within,
    reentrant: checkFlag("reentrant", options.reentrant),
    leaseMs: checkSpan("leaseMs", options.leaseMs),
    timeoutMs: checkSpan("timeoutMs", options.timeoutMs),
    signal: checkSignal(options.signal),
  };
}

/** The file and line that called `method`. */
export function callSiteOf(method: (...args: never[]) => unknown): string {
  const trace = { stack: "" };
  Error.captureStackTrace?.(trace, method);
  // V8 writes "at name (place)" or "at place", and other engines "name@place".
  const frame = /^(?:\s*at (?:[^(\n]* \()?|[^@\n]*@)(.+:\d+):\d+\)?$/m;
  return frame.exec(trace.stack)?.[1] ?? "";
}

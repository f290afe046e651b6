// Turns the engine's JSON into snapshots and errors.

import {
  DeadlockError,
  LockBackendError,
  LockDirectoryError,
  LockLostError,
  LockTimeoutError,
  QueueFullError,
} from "./errors.js";
import type { Claim, KeyInfo } from "./types.js";

type Text = string | null;
type RawClaim = [
  label: Text,
  limit: number,
  thread: number,
  micros: number,
  pid: number,
  host: Text,
  callSite: Text,
  job: Text,
];
type RawKey = [key: string, holders: RawClaim[], waiters: RawClaim[]];
type RawStep = [key: string, claim: RawClaim, holding: number];
type Report =
  | ["keys", RawKey[]]
  | ["full", string]
  | ["directory", string]
  | ["backend", string]
  | ["lost", string]
  | ["deadlock", RawStep[]];

const quote = JSON.stringify;

function claim([label, limit, thread, micros, pid, host, callSite, job]: RawClaim): Claim {
  let owner = thread === 0 ? "the main thread" : `worker ${thread}`;
  if (pid) owner = `process ${pid}`;
  if (host !== null) owner += ` on ${quote(host)}`;
  if (job !== null) owner += ` (${escaped(job)})`;
  const claim: Claim = {
    label,
    limit: limit || null,
    owner,
    ageMs: micros / 1000,
    pid: pid || null,
  };
  if (host !== null) Object.assign(claim, { host });
  if (callSite !== null) Object.assign(claim, { callSite });
  return claim;
}

/** The text as in a JSON string, without the quotes. */
function escaped(text: string): string {
  return quote(text).slice(1, -1);
}

function keyInfo([key, holders, waiters]: RawKey): KeyInfo {
  return { key, holders: holders.map(claim), waiters: waiters.map(claim) };
}

function claimInWords({ label, limit, owner, ageMs, callSite }: Claim): string {
  let words = `${label === null ? "a request" : quote(label)} on ${owner}`;
  if (callSite !== undefined) words += ` at ${escaped(callSite)}`;
  if (limit === null) words += " (shared)";
  else if (limit > 1) words += ` (limit ${limit})`;
  return ageMs === null ? words : `${words} for ${span(ageMs)}`;
}

function inWords(keys: readonly KeyInfo[], within: string, between: string): string {
  const parts = ({ key, holders, waiters }: KeyInfo): string[] => [
    quote(key),
    ...holders.map((holder) => `held by ${claimInWords(holder)}`),
    ...waiters.map((waiter) => `awaited by ${claimInWords(waiter)}`),
  ];
  return keys.map((entry) => parts(entry).join(within)).join(between);
}

export function span(ms: number): string {
  return `${(ms / 1000).toFixed(3)} s`;
}

export function quoted(keys: readonly string[]): string {
  if (keys.length === 0) return "no keys";
  const shown = keys.slice(0, 8).map((key) => quote(key));
  const more = keys.length > 8 ? ` and ${keys.length - 8} more` : "";
  return shown.join(", ") + more;
}

export function readKeys(json: string): KeyInfo[] {
  const [kind, keys] = JSON.parse(json) as Report;
  if (kind !== "keys") throw readError(json, [], 0);
  return keys.map(keyInfo);
}

export function snapshot(json: string): KeyInfo[] {
  return asReport(readKeys(json));
}

/** Sorts the keys, and makes them print as a report. */
export function asReport(keys: KeyInfo[]): KeyInfo[] {
  keys.sort((a, b) => (a.key < b.key ? -1 : 1));
  const value = (): string => inWords(keys, "\n  ", "\n") || "no key is held";
  return Object.defineProperty(keys, "toString", { value });
}

export function inOneLine(ahead: readonly KeyInfo[], ifNone = "it came free too late"): string {
  return inWords(ahead, ", ", "; ") || ifNone;
}

export function timedOut(keys: readonly string[], ms: number, ahead: KeyInfo[]): Error {
  const message = `timed out after ${span(ms)} waiting for ${quoted(keys)}: ${inOneLine(ahead)}`;
  const holders = ahead.flatMap((entry) => entry.holders);
  return new LockTimeoutError(message, keys, holders);
}

export function lost(keys: readonly string[], how: string): Error {
  return new LockLostError(`the hold on ${quoted(keys)} ${how}`, keys);
}

export function readError(json: string, keys: readonly string[], timeoutMs: number): Error {
  const [kind, detail] = JSON.parse(json) as Report;
  if (kind === "keys") return timedOut(keys, timeoutMs, detail.map(keyInfo));
  if (kind === "backend") return new LockBackendError(detail, keys);
  if (kind === "lost") return lost(keys, `was lost: ${detail}`);
  if (kind === "directory") return new LockDirectoryError(detail, keys);
  if (kind === "full") {
    const message = `the queue for ${quote(detail)} is full; retry later or raise maxWaiters`;
    return new QueueFullError(message, [detail]);
  }
  const chain = detail.map(([key, raw, holding]) => {
    return `${quote(key)}, ${holding ? "held" : "awaited"} by ${claimInWords(claim(raw))}`;
  });
  return new DeadlockError(
    `deadlock: this request needs ${[...chain, "this request to finish"].join(", which needs ")}. ` +
      "Ask for the keys in one request, or pass reentrant to borrow your own hold",
    [...new Set(detail.map(([key]) => key))],
  );
}

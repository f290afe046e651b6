// Who holds, given the list of claims. Each claim is played into a private table, so the core decides.

import { asReport } from "../report.js";
import type { Claim as ClaimInfo, KeyInfo, LockOptions, Locks } from "../types.js";
import type { Claim, ClaimList, OwnClaim } from "./list.js";

/** Makes an empty table that never warns. */
export type NewTable = () => Locks;

function optionsOf({ limit, label }: Claim): LockOptions {
  return { limit: limit ?? Infinity, label: label ?? undefined };
}

/** Puts a claim into a table. Returns the function that takes it out, whether it holds or waits. */
function play(table: Locks, claim: Claim, label = claim.label): () => void {
  const leaving = new AbortController();
  const options = { ...optionsOf({ ...claim, label }), signal: leaving.signal };
  const guard = table.acquire(claim.keys, options).catch(() => undefined);
  return () => {
    leaving.abort();
    void guard.then((held) => held?.release());
  };
}

/** Resolves when one of this tab's claims holds. It rejects as `acquire` does. */
export async function untilGranted(
  table: Locks,
  list: ClaimList,
  { claim, ahead }: OwnClaim,
  limits: Pick<LockOptions, "timeoutMs" | "signal">,
): Promise<void> {
  const done = new AbortController();
  const takeOuts = ahead.map((other) => {
    const takeOut = play(table, other);
    list.ended(other, done.signal).then(takeOut, () => {});
    return takeOut;
  });
  try {
    const guard = await table.acquire(claim.keys, { ...optionsOf(claim), ...limits });
    guard.release();
  } finally {
    done.abort();
    for (const takeOut of takeOuts.reverse()) takeOut();
  }
}

/** The claims of every tab, followed by the requests that still wait in this one. */
export async function snapshotOf(table: Locks, list: ClaimList, here: Locks): Promise<KeyInfo[]> {
  const claims = await list.read();
  const takeOuts = claims.map((claim, index) => play(table, claim, `${index}`));
  const describe = (played: ClaimInfo): ClaimInfo => {
    const { label, tab, since } = claims[Number(played.label)] as Claim;
    const owner = tab === list.tab ? "this tab" : `tab ${tab.slice(0, 8)}`;
    return { ...played, label, owner, ageMs: Math.max(0, Date.now() - since) };
  };
  const entries = new Map<string, KeyInfo>();
  for (const { key, holders, waiters } of table.snapshot()) {
    entries.set(key, { key, holders: holders.map(describe), waiters: waiters.map(describe) });
  }
  for (const takeOut of takeOuts.reverse()) takeOut();

  for (const { key, waiters } of here.snapshot()) {
    if (waiters.length === 0) continue;
    const entry = entries.get(key) ?? { key, holders: [], waiters: [] };
    entry.waiters.push(...waiters.map((waiter) => ({ ...waiter, owner: "this tab" })));
    entries.set(key, entry);
  }
  return asReport([...entries.values()]);
}

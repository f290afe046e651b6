// Who holds and who waits. This tab knows its own requests. Of any other, the browser tells only which
// tab made it, and whether it is exclusive.

import type { Claim, KeyInfo } from "../types.js";
import { emptyState, type KeyState, type Listed, type Origin } from "./origin.js";

/** One of this tab's requests. */
export interface OwnRequest {
  readonly keys: readonly string[];
  readonly label: string | null;
  readonly limit: number;
  readonly isGranted: boolean;
  /** When it began to wait, and then to hold, as `performance.now()`. */
  readonly since: number;
}

export class Snapshots {
  /** In the order they were made. */
  readonly own = new Set<OwnRequest>();
  /** Many waits can time out together. They share a reading, and what is made of it. */
  private readonly described = new WeakMap<object, Map<string, KeyInfo>>();

  constructor(private readonly origin: Origin) {}

  async take(): Promise<Map<string, KeyInfo>> {
    const ownId = await this.origin.webLocks.clientId();
    const states = await this.origin.read();
    const infos = this.described.get(states) ?? describe(states, this.own, ownId);
    this.described.set(states, infos);
    return infos;
  }
}

function describe(
  states: Map<string, KeyState>,
  requests: Iterable<OwnRequest>,
  ownId: string | undefined,
): Map<string, KeyInfo> {
  const infos = ownByKey(requests);
  for (const key of states.keys()) {
    infos.set(key, merge(key, states.get(key) ?? emptyState(), infos.get(key), ownId));
  }
  return infos;
}

function ownByKey(requests: Iterable<OwnRequest>): Map<string, KeyInfo> {
  const now = performance.now();
  const infos = new Map<string, KeyInfo>();
  for (const { keys, label, limit, isGranted, since } of requests) {
    const claim = {
      label,
      limit: limit < Infinity ? limit : null,
      owner: "this tab",
      pid: null,
      ageMs: now - since,
    };
    for (const key of keys) {
      const info = infos.get(key) ?? { key, holders: [], waiters: [] };
      infos.set(key, info);
      (isGranted ? info.holders : info.waiters).push(claim);
    }
  }
  return infos;
}

/** Puts this tab's own claims in the places that the browser lists for it. */
function merge(
  key: string,
  state: KeyState,
  own: KeyInfo | undefined,
  ownId: string | undefined,
): KeyInfo {
  const unknown = ({ clientId, mode }: Listed): Claim => ({
    label: null,
    limit: mode === "exclusive" ? 1 : null,
    owner: clientId === ownId ? "this tab" : `another tab (${clientId.slice(0, 8)})`,
    pid: null,
    ageMs: null,
  });
  const inOrder = (listed: Listed[], known: Claim[] | undefined): Claim[] => {
    // The browser's entries for this tab are then those of another copy of the package.
    if (!known) return listed.map(unknown);
    let used = 0;
    const claims = listed.flatMap((entry) =>
      entry.clientId === ownId ? known.slice(used, ++used) : [unknown(entry)],
    );
    return claims.concat(known.slice(used));
  };
  const { seated, inLine } = splitByLine(state);
  return {
    key,
    holders: inOrder(seated, own?.holders),
    waiters: inOrder([...inLine, ...state.pending], own?.waiters),
  };
}

/** Those in line for a seat have the key's own Web Lock, but do not hold the key yet. */
function splitByLine({ held, line }: KeyState): { seated: Listed[]; inLine: Listed[] } {
  const seated = [...held];
  const inLine = line.flatMap((waiter) => {
    const index = seated.findIndex(({ clientId }) => clientId === waiter.clientId);
    return index < 0 ? [] : seated.splice(index, 1);
  });
  return { seated, inLine };
}

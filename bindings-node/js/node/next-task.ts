// An immediate is a task of its own, but one that is set during another waits for a whole turn of
// the event loop. So when calls come one after another, spare immediates are set ahead of them.

import { setImmediate } from "node:timers";

/** Timers and I/O wait for this many callbacks at most, beyond those that were asked for together. */
const MOST_SPARES = 63;

/** Calls whose task has not come yet. */
let pending = 0;
/** Spares that are still to run in this turn, and the call that has claimed the next of them. */
let spares = 0;
let claimant: (() => void) | undefined;
/** How many to set next time. It grows for as long as none goes unused. */
let wanted = 0;

/** Resolves in a later task, and in the order of the calls. */
export function nextTask(): Promise<void> {
  return new Promise((resolve) => {
    const isAlone = pending++ === 0;
    if (isAlone && spares > 0) claimant = resolve;
    else setAhead(resolve, isAlone ? wanted : 0);
  });
}

function setAhead(resolve: () => void, count: number): void {
  setImmediate(() => {
    spares += count;
    pending--;
    resolve();
  });
  for (let spare = 0; spare < count; spare++) setImmediate(runSpare);
  wanted = Math.min(2 * count + 1, MOST_SPARES);
}

function runSpare(): void {
  spares--;
  if (claimant) {
    pending--;
    claimant();
    claimant = undefined;
  } else {
    wanted = 0;
  }
}

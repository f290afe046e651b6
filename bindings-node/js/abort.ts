// One listener on a signal, however many waits share it. Node takes longer to add each listener than
// the last, and warns about the eleventh.

export interface Abortable {
  fail(reason: unknown): void;
}

/** On the signal itself, because a large `WeakMap` slows every garbage collection. */
const WAITS = Symbol("keylatch waits");

type Watched = AbortSignal & { [WAITS]?: Abortable | Set<Abortable> | undefined };

function listener(this: Watched): void {
  const waits = this[WAITS];
  // Newest first, so that a wait that leaves does not let in one that is about to.
  for (const wait of waits instanceof Set ? [...waits].reverse() : [waits]) wait?.fail(this.reason);
}

export function onAbort(signal: Watched, wait: Abortable): void {
  const waits = signal[WAITS];
  if (waits) {
    signal[WAITS] = (waits instanceof Set ? waits : new Set([waits])).add(wait);
  } else {
    signal[WAITS] = wait;
    signal.addEventListener("abort", listener);
  }
}

export function offAbort(signal: Watched, wait: Abortable): void {
  const waits = signal[WAITS];
  if (waits instanceof Set ? waits.delete(wait) && waits.size === 0 : waits === wait) {
    signal[WAITS] = undefined;
    signal.removeEventListener("abort", listener);
  }
}

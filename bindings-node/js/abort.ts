// One listener on a signal, however many waits share it. Node takes longer to add each listener than
// the last, and warns about the eleventh.

export interface Abortable {
  fail(reason: unknown): void;
}

const watched = new WeakMap<AbortSignal, Set<Abortable>>();

function listener(this: AbortSignal): void {
  // Newest first, so that a wait that leaves does not let in one that is about to.
  for (const wait of [...(watched.get(this) ?? [])].reverse()) wait.fail(this.reason);
}

export function onAbort(signal: AbortSignal, wait: Abortable): void {
  const waits = watched.get(signal);
  if (waits) {
    waits.add(wait);
  } else {
    watched.set(signal, new Set([wait]));
    signal.addEventListener("abort", listener);
  }
}

export function offAbort(signal: AbortSignal, wait: Abortable): void {
  const waits = watched.get(signal);
  if (waits?.delete(wait) && waits.size === 0) {
    watched.delete(signal);
    signal.removeEventListener("abort", listener);
  }
}

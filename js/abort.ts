// One listener on a signal, however many waits share it. Node takes longer to add each listener than
// the last, and warns about the eleventh.

export interface Abortable {
  fail(reason: unknown): void;
}

const waitsOn = new WeakMap<AbortSignal, { waits: Set<Abortable>; listener(): void }>();

export function onAbort(signal: AbortSignal, wait: Abortable): void {
  let entry = waitsOn.get(signal);
  if (!entry) {
    const waits = new Set<Abortable>();
    const listener = (): void => {
      // Newest first, so that a wait that leaves does not let in one that is about to.
      for (const each of [...waits].reverse()) each.fail(signal.reason);
    };
    signal.addEventListener("abort", listener);
    entry = { waits, listener };
    waitsOn.set(signal, entry);
  }
  entry.waits.add(wait);
}

export function offAbort(signal: AbortSignal, wait: Abortable): void {
  const entry = waitsOn.get(signal);
  if (!entry?.waits.delete(wait) || entry.waits.size > 0) return;
  waitsOn.delete(signal);
  try {
    signal.removeEventListener("abort", entry.listener);
  } catch {
    // It has been frozen since. The listener that stays on it has no waits left.
  }
}

import type { Engine } from "../../js/engine-interface.js";
import type { InitOutput } from "../generated/keylatch.js";

export function wasmEngine(module: WebAssembly.Module): Engine {
  // The exports take and return numbers only, so they need none of wasm-bindgen's wrappers, whose
  // loader also refuses a module from another realm, as edge emulators supply.
  const wasm = new WebAssembly.Instance(module).exports as unknown as InitOutput;
  wasm.start(...seed());
  const view = (at: number, length: number): Uint8Array =>
    new Uint8Array(wasm.memory.buffer, at >>> 0, length);
  // A test may replace `performance` at any time. The ages here need one steady clock.
  const now = performance.now.bind(performance);
  return {
    scratch: (size) => view(wasm.scratch(size), size),
    report() {
      const length = wasm.take_report();
      return fromAscii(view(wasm.report_address(), length));
    },
    open: wasm.open,
    close: wasm.close,
    take: (table, key, limit, wire) => wasm.take(table, wire.key(key), limit, now()),
    request: (table, length, limit, flags, leaseMs, timeoutMs) =>
      wasm.request(table, length, limit, flags, leaseMs, timeoutMs, now()),
    release: (id, mayGrant) => wasm.release(id, mayGrant ? now() : 0),
    step: (id, waitedMs, timeoutMs, warnAfterMs) =>
      wasm.step(id, waitedMs, timeoutMs, warnAfterMs, now()),
    nextNotice: wasm.next_notice,
    endLease: (id) => wasm.end_lease(id, now()),
    revokeOverdue: (table, ownToo) => wasm.revoke_overdue(table, Number(ownToo), now()),
    isHeld: (id) => wasm.is_held(id) !== 0,
    isLocked: wasm.is_locked,
    snapshot: (table) => wasm.snapshot(table, now()),
    openBatch: (limit, concurrency, keepGoing) =>
      wasm.open_batch(limit, concurrency, Number(keepGoing)),
    addToBatch: wasm.add_to_batch,
    callBatch: wasm.call_batch,
  };
}

/** jsdom has no `TextDecoder`. */
function fromAscii(bytes: Uint8Array): string {
  let text = "";
  for (let at = 0; at < bytes.length; at += 256) {
    text += String.fromCharCode(...bytes.subarray(at, at + 256));
  }
  return text;
}

/** A secret for the hash of keys. */
function seed(): [number, number, number, number] {
  const words = Uint32Array.from({ length: 4 }, () => Math.random() * 2 ** 32);
  try {
    crypto.getRandomValues(words);
  } catch {
    // Workers refuse this at start-up, which is where tables are often made.
  }
  return [...words] as [number, number, number, number];
}

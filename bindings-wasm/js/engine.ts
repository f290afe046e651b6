import type { Engine } from "../../bindings-node/js/engine.js";
import type { InitOutput } from "../generated/keylatch.js";

export function wasmEngine(module: WebAssembly.Module): Engine {
  // The exports take and return numbers only, so they need none of wasm-bindgen's wrappers, whose
  // loader also refuses a module from another realm, as edge emulators supply.
  const wasm = new WebAssembly.Instance(module).exports as unknown as InitOutput;
  wasm.start();
  const clock = performance;
  const secret = seed();
  const view = (at: number, length: number): Uint8Array =>
    new Uint8Array(wasm.memory.buffer, at >>> 0, length);
  const describe = (table: number, id: number): string => {
    const length = wasm.describe(table, id, clock.now());
    return new TextDecoder().decode(view(wasm.report(), length));
  };
  return {
    scratch: (size) => view(wasm.scratch(size), size),
    open: (maxWaiters) => wasm.open(maxWaiters, ...secret),
    close: wasm.close,
    take: (table, key, limit, wire) => wasm.take(table, wire.key(key), limit, clock.now()),
    request: (table, length, limit, flags, leaseMs) =>
      wasm.request(table, length, limit, flags, leaseMs, clock.now()),
    release: (table, id, mayGrant) => wasm.release(table, id, mayGrant ? clock.now() : 0),
    nextNotice: wasm.next_notice,
    expire: (table, id, take) => wasm.expire(table, id, Number(take), clock.now()),
    isHeld: (table, id) => wasm.is_held(table, id) !== 0,
    isLocked: (table, length) => wasm.is_locked(table, length) !== 0,
    describe,
    refusal: () => describe(-1, 0),
    openPlan: wasm.open_plan,
    stepPlan: wasm.step_plan,
  };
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

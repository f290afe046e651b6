import { lazyRuntime } from "../../../bindings-node/js/runtime.js";
import wasm from "../../generated/keylatch.wasm?module";
import { wasmEngine } from "../engine.js";

interface RequestContext {
  get?(): { waitUntil?(work: Promise<unknown>): void } | undefined;
}

/** Where Vercel's own `waitUntil` helper finds the current request. */
const CONTEXT = Symbol.for("@vercel/request-context");

export const runtime = lazyRuntime({
  name: "wasm",
  load: () => wasmEngine(wasm),
  heartbeatMs: 1000,
  keepAlive(work) {
    const context = (globalThis as { [CONTEXT]?: RequestContext })[CONTEXT];
    context?.get?.()?.waitUntil?.(work.catch(() => {}));
  },
});

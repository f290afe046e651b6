import { lazyRuntime } from "../../../js/runtime.js";
import wasm from "../../generated/keylatch.wasm?module";
import { wasmEngine } from "../engine.js";
import { forRequests } from "../requests.js";

interface RequestContext {
  get?(): { waitUntil?(work: Promise<unknown>): void } | undefined;
}

/** Where Vercel's own `waitUntil` helper finds the current request. */
const CONTEXT = Symbol.for("@vercel/request-context");

export const runtime = lazyRuntime({
  ...forRequests((work) => {
    const context = (globalThis as { [CONTEXT]?: RequestContext })[CONTEXT];
    const request = context?.get?.();
    request?.waitUntil?.(work);
  }),
  name: "wasm",
  load: () => wasmEngine(wasm),
});

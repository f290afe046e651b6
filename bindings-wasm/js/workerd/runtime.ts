import { waitUntil } from "cloudflare:workers";
import { lazyRuntime } from "../../../bindings-node/js/runtime.js";
import wasm from "../../generated/keylatch.wasm";
import { wasmEngine } from "../engine.js";

export const runtime = lazyRuntime({
  name: "wasm",
  load: () => wasmEngine(wasm),
  // A request that only awaits a promise which another request will settle is cancelled as hung.
  heartbeatMs: 1000,
  // A request that has responded is stopped, with whatever it still holds or waits for.
  keepAlive(work) {
    try {
      waitUntil(work.catch(() => {}));
    } catch {
      // At start-up there is no request to extend.
    }
  },
});

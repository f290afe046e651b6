import { waitUntil } from "cloudflare:workers";
import { lazyRuntime } from "../../../js/runtime.js";
import wasm from "../../generated/keylatch.wasm";
import { wasmEngine } from "../engine.js";
import { forRequests } from "../requests.js";

export const runtime = lazyRuntime({
  ...forRequests(waitUntil),
  name: "wasm",
  load: () => wasmEngine(wasm),
});

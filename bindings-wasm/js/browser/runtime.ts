import { lazyRuntime } from "../../../js/runtime.js";
import { load } from "../inline.js";

export const runtime = lazyRuntime({ name: "wasm", load });

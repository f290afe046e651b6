// The WASM module as a string, so that it needs no fetch, no init call and no bundler plug-in.

import { inflateSync } from "fflate/browser";
import type { Engine } from "../../js/engine-interface.js";
import { deflated } from "../generated/inline.js";
import { wasmEngine } from "./engine.js";

/** It is deflated because base64 spoils gzip: the bare module would cost a third more to send. */
function decode(): Uint8Array<ArrayBuffer> {
  const text = atob(deflated);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return inflateSync(bytes) as Uint8Array<ArrayBuffer>;
}

export function load(): Engine {
  try {
    return wasmEngine(new WebAssembly.Module(decode()));
  } catch (cause) {
    const advice = "a Content-Security-Policy must allow 'wasm-unsafe-eval' in script-src";
    throw new Error(`keylatch could not start its WASM module (${cause}); ${advice}`, { cause });
  }
}

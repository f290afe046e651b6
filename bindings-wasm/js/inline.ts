// The WASM module as a string, so that it needs no fetch, no init call and no bundler plug-in.

import type { Engine } from "../../js/engine-interface.js";
import { hex } from "../generated/inline.js";
import { wasmEngine } from "./engine.js";

/** In hex each byte keeps its spelling wherever it stands, so it gzips a seventh smaller than base64. */
function decode(): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(hex.length / 2);
  for (let at = 0; at < bytes.length; at++) bytes[at] = Number.parseInt(hex.slice(2 * at, 2 * at + 2), 16);
  return bytes;
}

export function load(): Engine {
  try {
    return wasmEngine(new WebAssembly.Module(decode()));
  } catch (cause) {
    const advice = "a Content-Security-Policy must allow 'wasm-unsafe-eval' in script-src";
    throw new Error(`keylatch could not start its WASM module (${cause}); ${advice}`, { cause });
  }
}

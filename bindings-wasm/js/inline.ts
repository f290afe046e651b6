// The WASM module as a string, so that it needs no fetch, no init call and no bundler plug-in.

import type { Engine } from "../../bindings-node/js/engine.js";
import { hex } from "../generated/inline.js";
import { wasmEngine } from "./engine.js";

export function load(): Engine {
  // Hex keeps bytes aligned, so it compresses better than base64.
  const digit = (at: number): number => (hex.charCodeAt(at) & 15) + 9 * (hex.charCodeAt(at) >> 6);
  const bytes = new Uint8Array(hex.length / 2);
  for (let at = 0; at < bytes.length; at++) bytes[at] = 16 * digit(2 * at) + digit(2 * at + 1);
  try {
    return wasmEngine(new WebAssembly.Module(bytes));
  } catch (cause) {
    const advice = "a Content-Security-Policy must allow 'wasm-unsafe-eval' in script-src";
    throw new Error(`keylatch could not start its WASM module (${cause}); ${advice}`, { cause });
  }
}

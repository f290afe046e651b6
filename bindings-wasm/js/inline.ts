// The WASM module as a string, so that it needs no fetch, no init call and no bundler plug-in.

import type { Engine } from "../../bindings-node/js/engine.js";
import { text } from "../generated/inline.js";
import { wasmEngine } from "./engine.js";

/**
 * A byte is a character from "?" to "~" for its low six bits, after a digit for its high two unless
 * they are zero. Equal bytes stay equal text, so this gzips as well as the module, unlike base64.
 */
function decode(): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(text.length);
  let length = 0;
  for (let at = 0; at < text.length; at++) {
    const high = text.charCodeAt(at) < 63 ? text.charCodeAt(at++) & 3 : 0;
    bytes[length++] = 64 * high + text.charCodeAt(at) - 63;
  }
  return bytes.subarray(0, length);
}

export function load(): Engine {
  try {
    return wasmEngine(new WebAssembly.Module(decode()));
  } catch (cause) {
    const advice = "a Content-Security-Policy must allow 'wasm-unsafe-eval' in script-src";
    throw new Error(`keylatch could not start its WASM module (${cause}); ${advice}`, { cause });
  }
}

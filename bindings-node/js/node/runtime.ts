import type { Platform } from "../platform.js";
import { lazyRuntime } from "../runtime.js";
import { loadAddon, nativeEngine } from "./addon.js";
import { services } from "./services.js";

function choosePlatform(): Platform {
  try {
    const addon = loadAddon();
    return { ...services, name: "native", load: (onMail) => nativeEngine(addon, onMail) };
  } catch (error) {
    // Loaded only here, because it carries the whole WASM module.
    const { load } = require("../../../bindings-wasm/js/inline.js") as Pick<Platform, "load">;
    return { ...services, name: "wasm", load, missingAddon: error as Error };
  }
}

export const runtime = lazyRuntime(choosePlatform());

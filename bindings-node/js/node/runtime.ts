import type { Platform } from "../platform.js";
import { lazyRuntime } from "../runtime.js";
import { loadAddon, nativeEngine } from "./addon.js";
import { services } from "./services.js";

function choosePlatform(): Platform {
  try {
    const addon = loadAddon();
    return { ...services, name: "native", load: (onMail) => nativeEngine(addon, onMail) };
  } catch (cause) {
    const missingAddon = new Error(
      "keylatch needs its native addon to lock across threads or processes, and it did not load: " +
        `${(cause as Error).message}. Reinstall keylatch, or leave it out of your bundle; ` +
        'to lock within one thread only, use new Locks() or "keylatch/wasm"',
      { cause },
    );
    // Loaded only here, because it carries the whole WASM module.
    const { load } = require("../../../bindings-wasm/js/inline.js") as Pick<Platform, "load">;
    return { ...services, name: "wasm", load, missingAddon };
  }
}

export const runtime = lazyRuntime(choosePlatform());

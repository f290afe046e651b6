import { lazyRuntime } from "../../js/index.js";
import type { Platform } from "../../js/platform.js";
import { executablePath, loadAddon, nativeEngine } from "./addon.js";
import { services } from "./services.js";

function choosePlatform(): Platform {
  try {
    const addon = loadAddon();
    const load: Platform["load"] = (onNews) => nativeEngine(addon, onNews);
    return { ...services(addon.folder), name: "native", load, executable: executablePath };
  } catch (error) {
    // Loaded only here, because it carries the whole WASM module.
    const { load } = require("../../bindings-wasm/js/inline.js") as Pick<Platform, "load">;
    return { ...services("wasm"), name: "wasm", load, missingAddon: error as Error };
  }
}

export const runtime = lazyRuntime(choosePlatform());

import { existsSync } from "node:fs";
import { join } from "node:path";
import { threadId } from "node:worker_threads";
import type { Engine } from "../engine.js";

type Threads = NonNullable<Engine["threads"]>;

interface NativeEngine
  extends Omit<Engine, "scratch" | "take" | "request" | "release" | "threads">,
    Threads {
  hotFunctions(): [Engine["take"], Engine["request"], Engine["release"]];
  useScratch(scratch: Uint8Array): void;
}

export interface Addon {
  Engine: new (threadId: number, onMail: () => void) => NativeEngine;
  runCommand(program: string, args: string[]): number;
  answer(question: string): string;
}

let loaded: Addon | undefined;

/** Throws, with the reason, if there is no addon for this platform or it cannot be loaded. */
export function loadAddon(): Addon {
  try {
    loaded ??= open();
    return loaded;
  } catch (cause) {
    throw new Error(
      `this needs keylatch's native addon, which did not load: ${(cause as Error).message}. ` +
        "Reinstall keylatch, or leave it out of your bundle. " +
        'To lock within one thread only, use new Locks() or "keylatch/wasm"',
      { cause },
    );
  }
}

function open(): Addon {
  const target = `${process.platform}-${process.arch}`;
  const folder = join(__dirname, "../../../../addons");
  // Linux has a build for each C library, and the wrong one fails to load.
  const files = [target, `${target}-musl`].map((name) => join(folder, `${name}.node`));
  let failure: unknown;
  for (const file of files.filter((file) => existsSync(file))) {
    try {
      // Not `require`, which bundlers would follow and jest would intercept.
      const addon = { exports: {} };
      process.dlopen(addon, file);
      return addon.exports as Addon;
    } catch (error) {
      failure ??= error;
    }
  }
  throw failure ?? new Error(`${files[0]} does not exist`);
}

export function nativeEngine(addon: Addon, onMail: () => void): Engine {
  const native = new addon.Engine(threadId, onMail);
  const [take, request, release] = native.hotFunctions();
  const scratch = (size: number): Uint8Array => {
    const bytes = new Uint8Array(new ArrayBuffer(size));
    native.useScratch(bytes);
    return bytes;
  };
  return Object.defineProperties(native, {
    take: { value: take },
    request: { value: request },
    release: { value: release },
    scratch: { value: scratch },
    threads: { value: native },
  }) as NativeEngine & Engine;
}

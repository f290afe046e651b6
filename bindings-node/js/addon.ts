import type { Engine, NativeEngine } from "../../js/engine-interface.js";
import { builtin } from "./builtins.js";

interface AddonEngine
  extends Omit<Engine, "scratch" | "take" | "release" | "native">,
    NativeEngine {
  fastCalls(): [Engine["take"], Engine["release"]];
  useScratch(scratch: Uint8Array): void;
}

export interface Addon {
  /** Where it is, beside the `keylatch` executable. */
  folder: string;
  Engine: new (threadId: number, onNews: () => void) => AddonEngine;
  /** Replaces this process, or says why it could not. Windows has no such call. */
  exec?(program: string, args: string[]): string;
  keysFor(type: string, attributes: string): string[];
  order(request: string): string;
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
        `${whatToShip()}. To lock within one thread only, use new Locks() or "keylatch/wasm"`,
      { cause },
    );
  }
}

/** Throws if it is not there, as after a tool has copied only the files that it saw loaded. */
export function executablePath(): string {
  const name = process.platform === "win32" ? "keylatch.exe" : "keylatch";
  const path = builtin("path").join(loadAddon().folder, name);
  if (builtin("fs").existsSync(path)) return path;
  throw new Error(`this needs keylatch's executable, which is not at ${path}. ${whatToShip()}`);
}

function whatToShip(): string {
  const own = `keylatch-${process.platform}-${process.arch}`;
  return (
    "If this is a bundle, as for Lambda, leave keylatch out of it (--external:keylatch), and ship " +
    `all of node_modules/keylatch beside it, with node_modules/${own} if you have that. ` +
    "Otherwise reinstall keylatch with its optional dependencies"
  );
}

/** A package that was built from source has its own platform's files; a release has a package for each. */
function* folders(): Generator<string> {
  if (typeof __dirname !== "string") throw new Error("a bundle does not carry it");
  const { dirname, join } = builtin("path");
  const target = `${process.platform}-${process.arch}`;
  // Linux has a build for each C library, and the wrong one fails to load.
  const targets = [target, `${target}-musl`];
  for (const name of targets) yield join(__dirname, "../native", name);
  for (const name of targets) {
    try {
      yield dirname(
        builtin("module").createRequire(__filename).resolve(`keylatch-${name}/package.json`),
      );
    } catch {
      // It is not installed.
    }
  }
}

function open(): Addon {
  let failure: unknown;
  for (const folder of folders()) {
    const file = builtin("path").join(folder, "keylatch.node");
    try {
      if (!builtin("fs").existsSync(file)) continue;
      // Not `require`, which bundlers would follow and jest would intercept.
      const addon = { exports: { folder } };
      process.dlopen(addon, file);
      return addon.exports as Addon;
    } catch (error) {
      failure ??= error;
    }
  }
  throw failure ?? new Error(`there is none for ${process.platform}-${process.arch}`);
}

/** Loading `worker_threads` takes longer than loading keylatch, and the main thread's id is known. */
function threadId(): number {
  const isMainThread = "_debugProcess" in process && !process.versions.bun;
  return isMainThread ? 0 : builtin("worker_threads").threadId;
}

export function nativeEngine(addon: Addon, onNews: () => void): Engine {
  const native = new addon.Engine(threadId(), onNews);
  const [take, release] = native.fastCalls();
  const scratch = (size: number): Uint8Array => {
    const bytes = new Uint8Array(new ArrayBuffer(size));
    native.useScratch(bytes);
    return bytes;
  };
  return Object.assign(native, { take, release, scratch, native });
}

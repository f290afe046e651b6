import type * as childProcess from "node:child_process";
import type * as diagnosticsChannel from "node:diagnostics_channel";
import type * as fs from "node:fs";
import type * as modules from "node:module";
import type * as path from "node:path";
import type * as timers from "node:timers";
import type * as util from "node:util";
import type * as workerThreads from "node:worker_threads";

interface Builtins {
  child_process: typeof childProcess;
  diagnostics_channel: typeof diagnosticsChannel;
  fs: typeof fs;
  module: typeof modules;
  path: typeof path;
  timers: typeof timers;
  util: typeof util;
  worker_threads: typeof workerThreads;
}

/**
 * Loads one of Node's own modules when it is first needed. A bundle that is an ES module has no
 * `require`; and before Node 20.16 there is nothing but that.
 */
export function builtin<Name extends keyof Builtins>(name: Name): Builtins[Name] {
  const load = (process.getBuiltinModule ?? module.require) as (id: string) => unknown;
  return load(`node:${name}`) as Builtins[Name];
}

// What the CDK adapters need from Node.

import { asker } from "../../js/cdk/ask.js";
import { loadAddon } from "./addon.js";
import { builtin } from "./builtins.js";

export const ask = asker((request) => loadAddon().order(request));

/** Ways to find the app's own copy of a library: from here, and from the working directory. */
export function moduleLoaders(): ((name: string) => unknown)[] {
  const fromApp = builtin("module").createRequire(builtin("path").join(process.cwd(), "app.js"));
  return [(name) => module.require(name), fromApp];
}

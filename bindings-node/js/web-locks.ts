import { createLockManager } from "../../js/index.js";
import { builtin } from "./builtins.js";
import { runtime } from "./runtime.js";

export type * from "../../js/web-locks-types.js";

const { setImmediate } = builtin("timers");
export const locks = createLockManager(
  runtime,
  () => new Promise((resolve) => setImmediate(resolve)),
);

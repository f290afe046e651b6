import { createLockManager } from "../../../bindings-node/js/web-locks.js";
import { runtime } from "./runtime.js";

export type * from "../../../bindings-node/js/web-locks-types.js";
export const locks = createLockManager(
  runtime,
  () => new Promise((resolve) => setTimeout(resolve)),
);

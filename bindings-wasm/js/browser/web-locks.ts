import { createLockManager } from "../../../bindings-node/js/web-locks.js";
import { runtime } from "./runtime.js";
import { nextTask } from "./next-task.js";

export type * from "../../../bindings-node/js/web-locks-types.js";
export const locks = createLockManager(runtime, nextTask);

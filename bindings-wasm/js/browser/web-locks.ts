import { createLockManager } from "../../../js/web-locks.js";
import { nextTask } from "./next-task.js";
import { runtime } from "./runtime.js";

export type * from "../../../js/web-locks-types.js";
export const locks = createLockManager(runtime, nextTask);

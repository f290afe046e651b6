import { createLockManager } from "../web-locks.js";
import { runtime } from "./runtime.js";
import { setImmediate } from "node:timers";

export type * from "../web-locks-types.js";
export const locks = createLockManager(runtime, () => new Promise((resolve) => setImmediate(resolve)));

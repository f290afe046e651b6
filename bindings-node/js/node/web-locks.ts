import { setImmediate } from "node:timers";
import { createLockManager } from "../web-locks.js";
import { runtime } from "./runtime.js";

export type * from "../web-locks-types.js";
export const locks = createLockManager(
  runtime,
  () => new Promise((resolve) => setImmediate(resolve)),
);

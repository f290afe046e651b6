// What the entry points are built from. On Node it is one file that they all share.

export { createApi } from "./locks.js";
export * from "./public.js";
export { lazyRuntime } from "./runtime.js";
export { createLockManager } from "./web-locks.js";

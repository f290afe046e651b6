import { createApi } from "../../js/index.js";
import type * as types from "../../js/types.js";
import { runtime } from "./runtime.js";

export * from "../../js/public.js";
export { keysFor } from "./keys-for.js";
export const { Locks, MutexKV, engine } = createApi(runtime);
export type Locks = types.Locks;
export type MutexKV = types.MutexKV;

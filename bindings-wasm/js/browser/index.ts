import { createApi } from "../../../bindings-node/js/api.js";
import type * as types from "../../../bindings-node/js/types.js";
import { runtime } from "./runtime.js";

export * from "../../../bindings-node/js/public.js";
export const { Locks, MutexKV, engine } = createApi(runtime);
export type Locks = types.Locks;
export type MutexKV = types.MutexKV;

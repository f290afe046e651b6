import { createApi } from "../api.js";
import type * as types from "../types.js";
import { runtime } from "./runtime.js";

export * from "../public.js";
export const { Locks, MutexKV, engine } = createApi(runtime);
export type Locks = types.Locks;
export type MutexKV = types.MutexKV;

import { load } from "../../../bindings-wasm/js/inline.js";
import { createApi } from "../api.js";
import { lazyRuntime } from "../runtime.js";
import type * as types from "../types.js";
import { services } from "./services.js";

export * from "../public.js";
export const { Locks, MutexKV, engine } = createApi(
  lazyRuntime({ ...services, name: "wasm", load }),
);
export type Locks = types.Locks;
export type MutexKV = types.MutexKV;

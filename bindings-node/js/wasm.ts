import { load } from "../../bindings-wasm/js/inline.js";
import { createApi, lazyRuntime } from "../../js/index.js";
import type * as types from "../../js/types.js";
import { services } from "./services.js";

export * from "../../js/public.js";
export const { Locks, MutexKV, engine } = createApi(
  lazyRuntime({ ...services("wasm"), name: "wasm", load }),
);
export type Locks = types.Locks;
export type MutexKV = types.MutexKV;

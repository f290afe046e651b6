import type { Engine } from "./engine-interface.js";
import type { LockEvent } from "./types.js";

/** What differs from one JavaScript runtime to the next. Each entry point supplies one. */
export interface Platform {
  name: "native" | "wasm";
  /** Called on first use. `onNews` is for notices from other threads. */
  load(onNews: () => void): Engine;
  /** Set if tables should span threads here, and cannot. */
  missingAddon?: Error;
  /** Records that this copy serves a name in the threads that start from now on. False if another does. */
  claimName?(name: string): boolean;
  /** The path of the `keylatch` executable. */
  executable?(): string;
  env?(name: string): string | undefined;
  channel?: { active(): boolean; publish(event: LockEvent): void };
  warn?(message: string): void;
  /**
   * Calls `listener` whenever the event loop has run out of work. If it returns true, it is called
   * again once the work that it has set off has run out too.
   */
  whenIdle?(listener: () => boolean): void;
  /** Keeps the current request alive until `work` settles. */
  keepAlive?(work: Promise<unknown>): void;
  /** Set where a wait needs a timer of its own, or its request is taken for hung. */
  heartbeatMs?: number;
}

export type Timer = ReturnType<typeof setTimeout>;

/** `setTimeout` fires at once when given more than this. */
export const LONGEST_TIMER = 2 ** 31 - 1;

/** A timer that does not keep the process alive, where that is a choice. */
export function backgroundTimer(callback: () => void, ms: number): Timer {
  const timer = setTimeout(callback, Math.min(ms, LONGEST_TIMER));
  (timer as { unref?: () => void }).unref?.();
  return timer;
}

import type { Engine } from "./engine-interface.js";
import type { Platform } from "./platform.js";
import { Wire } from "./wire.js";

/** A request that the engine may have news for. */
export interface Expecting {
  /** It was granted or taken away or, with a backend, something else has happened to it. */
  onNews(): void;
  /** Its wait, until it is granted or gives up. */
  readonly waiter?: Waiter | undefined;
}

/** A request in the queue. */
export interface Waiter {
  onNews(): void;
  /** If a signal can end the wait, keeps the program running for that. Returns whether one can. */
  stayForSignal(): boolean;
  /** Fails as a deadlock, unless it may wait for ever. Returns whether it has failed. */
  failAsStuck(): boolean;
}

/** One loaded engine, and the requests that it may have news for. */
export class Runtime {
  readonly engine: Engine;
  readonly wire: Wire;
  /** By id: those that wait, and those that can be lost. */
  readonly expecting = new Map<number, Expecting>();
  /** Closes a private table once nothing can reach it. Some sandboxes lack the means. */
  readonly tables: FinalizationRegistry<number> | undefined;

  private isWatchingForIdle = false;
  private isDraining = false;

  constructor(readonly platform: Platform) {
    this.engine = platform.load(() => this.drain());
    this.wire = new Wire(this.engine);
    if (typeof FinalizationRegistry === "function") {
      this.tables = new FinalizationRegistry((table) => this.engine.close(table));
    }
  }

  /** From now on, a wait fails if the program would otherwise end without it. */
  watchForIdle(): void {
    if (this.isWatchingForIdle) return;
    this.isWatchingForIdle = true;
    this.platform.whenIdle?.(() => this.onIdle());
  }

  /**
   * Delivers the engine's notices, and returns whether there were any. It runs no code of the
   * user's, so it is safe at any point.
   */
  drain(): boolean {
    // A notice may cause a release, and many of those must be a loop here, not a recursion.
    if (this.isDraining) return false;
    let hadNotices = false;
    this.isDraining = true;
    try {
      for (let id = this.engine.nextNotice(); id > 0; id = this.engine.nextNotice()) {
        hadNotices = true;
        this.expecting.get(id)?.onNews();
      }
    } finally {
      this.isDraining = false;
    }
    return hadNotices;
  }

  /**
   * Nothing is left to run, so nothing can grant a wait. Only the newest one fails: its caller may
   * then release what the others wait for. Returns whether anything has happened.
   */
  private onIdle(): boolean {
    if (this.drain()) return true;
    const waiters = [...this.expecting.values()].map((request) => request.waiter).reverse();
    if (waiters.some((waiter) => waiter?.stayForSignal())) return true;
    return waiters.some((waiter) => waiter?.failAsStuck());
  }
}

/** Loads the engine on first use, so that importing the package costs nothing. */
export function lazyRuntime(platform: Platform): LazyRuntime {
  let runtime: Runtime | undefined;
  return { platform, get: () => (runtime ??= new Runtime(platform)) };
}

export interface LazyRuntime {
  platform: Platform;
  get(): Runtime;
}

import type { Engine } from "./engine-interface.js";
import type { Platform } from "./platform.js";
import { Wire } from "./wire.js";

// The low bits of a notice.
const HAS_MORE = 1;
const WAS_REVOKED = 2;

/** A request that the engine may have news for. */
export interface Expecting {
  /** It was granted or, with a backend, something else has happened to it. */
  onNews(): void;
  onRevoked(): void;
  /** The event loop has run out of work. */
  onIdle?(): void;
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
    this.platform.whenIdle?.(() => {
      this.drain();
      // Newest first, so that a wait that leaves does not let in one that is about to.
      for (const request of [...this.expecting.values()].reverse()) request.onIdle?.();
    });
  }

  drain(): void {
    this.dispatch(this.engine.nextNotice());
  }

  /** Delivers a notice and those after it. It runs no code of the user's, so it is safe at any point. */
  dispatch(first: number): void {
    let notice = first;
    while (notice > 0) {
      const id = Math.floor(notice / 4);
      const flags = notice - 4 * id;
      const request = this.expecting.get(id);
      if (flags & WAS_REVOKED) request?.onRevoked();
      else request?.onNews();
      notice = flags & HAS_MORE ? this.engine.nextNotice() : 0;
    }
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

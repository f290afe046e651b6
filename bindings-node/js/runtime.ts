import type { Engine } from "./engine.js";
import type { Hold } from "./hold.js";
import { HoldIndex } from "./hold-index.js";
import type { Platform } from "./platform.js";
import { Wire } from "./wire.js";

/** One loaded engine, and the requests that it may have news for. */
export class Runtime {
  readonly engine: Engine;
  readonly wire: Wire;
  /** Those that wait, and those that can be taken away. */
  readonly expecting = new HoldIndex();
  /** The innermost `runSync` that is running. */
  syncScope: Hold | undefined;
  /** Closes a private table once nothing can reach it. Some sandboxes lack the means. */
  readonly tables: FinalizationRegistry<number> | undefined;

  constructor(readonly platform: Platform) {
    this.engine = platform.load(() => this.drain());
    this.wire = new Wire(this.engine);
    if (typeof FinalizationRegistry === "function") {
      this.tables = new FinalizationRegistry((table) => this.engine.close(table));
    }
  }

  drain(): void {
    this.dispatch(this.engine.nextNotice());
  }

  /** Settles promises and runs no code of the user's, so it is safe at any point. */
  dispatch(first: number): void {
    for (let notice = first; notice > 0; ) {
      const id = Math.floor(notice / 4);
      const flags = notice - 4 * id;
      const hold = this.expecting.get(id);
      if (flags & 2) this.lose(hold);
      else hold?.wait?.grant();
      notice = flags & 1 ? this.engine.nextNotice() : 0;
    }
  }

  /** A request that re-entered the lost hold has lost those keys too. */
  private lose(hold: Hold | undefined): void {
    if (!hold?.isLosable) return;
    hold.lose();
    for (const guest of hold.guests ?? []) {
      if (!guest.wait?.queued && !this.engine.isHeld(guest.table.id, guest.id)) guest.lose();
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

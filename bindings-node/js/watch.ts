import { backgroundTimer } from "./platform.js";
import type { Table } from "./table.js";
import type { Wait } from "./wait.js";

type Timer = ReturnType<typeof setTimeout>;

/** A table's waits, oldest first, and the two timers that serve them all. */
export class Watch {
  private oldest: Wait | undefined;
  private newest: Wait | undefined;
  /** The oldest wait that has not had its warning. */
  private unwarned: Wait | undefined;
  private warning: Timer | undefined;
  private vigil: Timer | undefined;

  constructor(private readonly table: Table) {}

  add(wait: Wait): void {
    wait.older = this.newest;
    if (this.newest) this.newest.newer = wait;
    else this.oldest = wait;
    this.newest = wait;
    this.unwarned ??= wait;
    if (this.warning === undefined) this.armWarning();
    if (this.table.spansThreads) this.vigil ??= setTimeout(() => this.keepVigil(), 25);
  }

  remove(wait: Wait): void {
    const { older, newer } = wait;
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
    if (this.unwarned === wait) this.unwarned = newer;
    wait.older = wait.newer = undefined;
    if (this.oldest) return;
    if (this.warning !== undefined) clearTimeout(this.warning);
    if (this.vigil !== undefined) clearTimeout(this.vigil);
    this.warning = this.vigil = undefined;
  }

  private armWarning(): void {
    const { warnAfterMs, runtime } = this.table;
    // A wait with a heartbeat warns for itself.
    if (!this.unwarned || warnAfterMs === Infinity || runtime.platform.heartbeatMs) return;
    const delay = this.unwarned.since + warnAfterMs - performance.now();
    this.warning = backgroundTimer(() => this.warn(), Math.max(1, Math.ceil(delay)));
  }

  private warn(): void {
    this.warning = undefined;
    const latest = performance.now() - this.table.warnAfterMs;
    for (let wait = this.unwarned; wait && wait.since <= latest; wait = this.unwarned) {
      this.unwarned = wait.newer;
      wait.warn();
    }
    if (this.warning === undefined) this.armWarning();
  }

  /** Keeps the thread alive for as long as another thread can still grant one of its waits. */
  private keepVigil(): void {
    const { id, runtime } = this.table;
    let hope = runtime.engine.threads?.waitsForOthers(id);
    // A grant may have been made and not yet posted.
    for (let wait = this.oldest; wait && !hope; wait = wait.newer) {
      hope = runtime.engine.isHeld(id, wait.hold.id);
    }
    this.vigil = hope ? setTimeout(() => this.keepVigil(), 1000) : undefined;
  }
}

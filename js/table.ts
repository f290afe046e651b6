import type { Timer } from "./platform.js";
import type { Runtime } from "./runtime.js";
import type { LockEvent } from "./types.js";

export interface Settings {
  /** NaN accepts whatever a named table has. */
  maxWaiters: number;
  warnAfterMs: number;
  onEvent: ((event: LockEvent) => void) | undefined;
  callSites: boolean;
}

/** Who else can hold its keys. */
export type Reach = "thread" | "process" | "directory" | "store";

const FIRST_CHECK_MS = 25;
const SLOWEST_CHECK_MS = 1000;

/** One of the engine's tables. */
export class Table {
  readonly hasBackend: boolean;
  /** Whether anyone but a plain holder on this thread could end a wait. */
  needsChecks: boolean;
  /** The ids of this thread's waits. They are listed only where other threads can grant them. */
  private readonly waits = new Set<number>();
  private waitCount = 0;
  private keepAliveTimer: Timer | undefined;

  constructor(
    readonly runtime: Runtime,
    readonly settings: Settings,
    readonly reach: Reach,
    readonly id: number,
  ) {
    this.hasBackend = reach === "directory" || reach === "store";
    this.needsChecks = reach !== "thread";
  }

  static private(runtime: Runtime, settings: Settings): Table {
    const { maxWaiters } = settings;
    const id = runtime.engine.open(Number.isNaN(maxWaiters) ? Infinity : maxWaiters);
    const table = new Table(runtime, settings, "thread", id);
    runtime.tables?.register(table, id);
    return table;
  }

  /** `undefined` if another thread has opened it with other settings. */
  static named(runtime: Runtime, settings: Settings, name: string): Table | undefined {
    const { engine, wire, platform } = runtime;
    if (platform.missingAddon) throw platform.missingAddon;
    if (!engine.native) return Table.private(runtime, settings);
    const id = engine.native.openNamed(wire.key(name), settings.maxWaiters);
    return id < 0 ? undefined : new Table(runtime, settings, "process", id);
  }

  addWait(id: number): void {
    this.waitCount++;
    if (this.reach !== "thread") this.waits.add(id);
    this.keepAlive();
  }

  removeWait(id: number): void {
    this.waits.delete(id);
    this.waitCount--;
    if (this.waitCount > 0 || this.keepAliveTimer === undefined) return;
    clearTimeout(this.keepAliveTimer);
    this.keepAliveTimer = undefined;
  }

  /** Call after any change that may have left a wait in the hands of a lease, a thread or a backend. */
  keepAlive(): void {
    if (!this.needsChecks || this.waitCount === 0 || this.runtime.platform.heartbeatMs) return;
    this.keepAliveTimer ??= setTimeout(() => this.check(), FIRST_CHECK_MS);
  }

  /** Keeps the thread alive for as long as something can still grant one of its waits. */
  private check(): void {
    const { engine } = this.runtime;
    this.keepAliveTimer = undefined;
    const nextLease = engine.revokeOverdue(this.id, false);
    this.runtime.drain();
    let canEnd =
      nextLease < Infinity ||
      (this.reach !== "thread" && engine.native?.waitsForOtherThreads(this.id));
    // It waits for the backend, or its grant is on its way from another thread.
    for (const id of this.waits) canEnd ||= engine.isHeld(id);
    if (!canEnd || this.waitCount === 0) return;
    const delay = Math.max(FIRST_CHECK_MS, Math.min(nextLease, SLOWEST_CHECK_MS));
    this.keepAliveTimer ??= setTimeout(() => this.check(), delay);
  }
}

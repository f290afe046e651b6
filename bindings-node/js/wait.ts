import { offAbort, onAbort } from "./abort.js";
import { DeadlockError } from "./errors.js";
import { emit } from "./events.js";
import type { Hold } from "./hold.js";
import { LONGEST_TIMER } from "./platform.js";
import { inOneLine, quoted, readKeys, refused, timedOut } from "./report.js";
import type { KeyInfo } from "./types.js";

/** A worker cannot be terminated while it is inside the addon, so it blocks in slices. */
const BLOCK_SLICE_MS = 50;

/**
 * A request in the queue.
 *
 * Others may only settle its promise. Its timer and listener are set and cleared by its own caller,
 * because on workerd they belong to that caller's request.
 */
export class Wait {
  /** Until it is granted or gives up. */
  queued = true;
  /** Neighbours in the table's list of waits. */
  older: Wait | undefined = undefined;
  newer: Wait | undefined = undefined;
  nextInBucket: Wait | undefined = undefined;
  readonly since = performance.now();
  private failure: { error: unknown } | undefined = undefined;
  private wake: (() => void) | undefined = undefined;
  private timer: ReturnType<typeof setTimeout> | undefined = undefined;
  /** The time that its timers have covered. Mocked timers may not move the clock. */
  private slept = 0;
  private warned: boolean;

  constructor(
    readonly hold: Hold,
    /** The time waited after which a lease in its way may have run out. */
    private leaseAt: number,
    silent: boolean,
  ) {
    this.warned = silent;
    hold.table.runtime.waits.add(this);
    hold.table.watch.add(this);
  }

  /** Resolves when there is an outcome for `finish` to give. */
  settled(): Promise<void> | undefined {
    const { signal } = this.hold.ask;
    if (signal?.aborted) this.fail(signal.reason);
    else if (signal) onAbort(signal, this);
    if (!this.queued) return undefined;
    this.arm();
    return new Promise((resolve) => {
      this.wake = resolve;
    });
  }

  /** Blocks the thread until there is an outcome. */
  block(): void {
    const { runtime } = this.hold.table;
    const { threads } = runtime.engine;
    while (this.queued) {
      threads?.sleep(Math.min(this.untilDue(true), BLOCK_SLICE_MS));
      runtime.drain();
      // Their timers cannot fire meanwhile.
      for (const other of runtime.waits.all()) other.enforceLeases();
      this.tick();
      if (this.queued && !threads) this.fail(this.cannotBlock());
    }
  }

  /** Cleans up, and throws unless the keys are held. */
  finish(): void {
    const { hold } = this;
    const { engine } = hold.table.runtime;
    if (hold.table.inDirectory && !engine.threads?.confirm(hold.table.id, hold.id)) {
      this.fail(refused(hold.keys, engine.refusal()));
    }
    const { failure } = this;
    hold.wait = undefined;
    if (this.timer !== undefined) clearTimeout(this.timer);
    if (hold.ask.signal) offAbort(hold.ask.signal, this);
    if (hold.since >= 0) {
      hold.since = performance.now();
      emit(hold, failure ? "gaveUp" : "acquired", hold.since - this.since);
    }
    if (failure) throw failure.error;
    const { table, loss } = hold;
    if (loss && !engine.isHeld(table.id, hold.id)) hold.lose();
    if (loss?.error) throw loss.error;
  }

  grant(): void {
    if (!this.queued) return;
    this.queued = false;
    this.hold.table.runtime.waits.delete(this);
    this.hold.table.watch.remove(this);
    this.wake?.();
  }

  /** Gives up. A grant that the caller has not taken up yet passes on. */
  fail(error: unknown): void {
    this.failure ??= { error };
    this.hold.leave();
    this.grant();
  }

  warn(): void {
    if (this.warned) return;
    this.warned = true;
    emit(this.hold, "slow", this.waited(), inOneLine(this.ahead()));
  }

  private arm(): void {
    const { heartbeatMs } = this.hold.table.runtime.platform;
    if (!heartbeatMs && this.leaseAt === Infinity && this.hold.ask.timeoutMs === Infinity) return;
    const due = this.untilDue(heartbeatMs !== undefined);
    const delay = Math.min(Math.ceil(due), heartbeatMs ?? LONGEST_TIMER);
    const slept = this.waited() + delay;
    this.timer = setTimeout(() => {
      this.slept = slept;
      this.tick();
      if (this.queued) this.arm();
    }, delay);
  }

  private untilDue(ownWarning: boolean): number {
    const warnAt = ownWarning && !this.warned ? this.hold.table.warnAfterMs : Infinity;
    return Math.max(0, Math.min(this.hold.ask.timeoutMs, this.leaseAt, warnAt) - this.waited());
  }

  private tick(): void {
    const { keys, ask, table } = this.hold;
    this.enforceLeases();
    if (this.queued && this.waited() >= table.warnAfterMs) this.warn();
    if (this.queued && this.waited() >= ask.timeoutMs) {
      // A grant from another thread may be in the mail.
      table.runtime.drain();
      if (this.queued) this.fail(timedOut(keys, ask.timeoutMs, this.ahead()));
    }
  }

  private enforceLeases(): void {
    if (!this.queued || this.leaseAt === Infinity || this.waited() < this.leaseAt) return;
    const { table, id } = this.hold;
    this.leaseAt = this.waited() + Math.max(1, table.runtime.engine.expire(table.id, id, true));
    table.runtime.drain();
  }

  private cannotBlock(): Error {
    const { keys, ask } = this.hold;
    if (ask.timeoutMs < Infinity) return timedOut(keys, 0, this.ahead());
    const why = `runSync cannot wait for ${quoted(keys)} here; use run: ${inOneLine(this.ahead())}`;
    return new DeadlockError(why, keys);
  }

  private waited(): number {
    return Math.max(performance.now() - this.since, this.slept);
  }

  private ahead(): KeyInfo[] {
    const { table, id } = this.hold;
    return readKeys(table.runtime.engine.describe(table.id, id));
  }
}

import { offAbort, onAbort } from "./abort.js";
import { DeadlockError } from "./errors.js";
import { emit } from "./events.js";
import type { Hold } from "./hold.js";
import { LONGEST_TIMER } from "./platform.js";
import { inOneLine, quoted, readKeys, refused, timedOut } from "./report.js";
import type { Guard, KeyInfo } from "./types.js";

/** A worker cannot be terminated while it is inside the addon, so it blocks in slices. */
const BLOCK_SLICE_MS = 50;

export type Body = (guard: Guard) => unknown;

/** What few waits need, kept apart so that the rest stay small. */
class Alarms {
  failure: { error: unknown } | undefined = undefined;
  timer: ReturnType<typeof setTimeout> | undefined = undefined;
  /** The time that its timers have covered. Mocked timers may not move the clock. */
  slept = 0;
  /** The time waited after which a lease in its way may have run out. */
  leaseAt = Infinity;
  warned = false;
}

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
  /** What `run` calls once it is granted. */
  body: Body | undefined = undefined;
  private wake: ((wait: Wait) => void) | undefined = undefined;
  private rare: Alarms | undefined = undefined;

  constructor(
    readonly hold: Hold,
    readonly since: number,
  ) {}

  /** Makes it known to those who grant it and watch over it. */
  start(leaseInMs: number, silent: boolean): void {
    if (leaseInMs < Infinity) this.alarms.leaseAt = leaseInMs;
    if (silent) this.alarms.warned = true;
    this.hold.table.runtime.expecting.add(this.hold);
    this.hold.table.watch.add(this);
  }

  /** Resolves when there is an outcome for `finish` to give. */
  settled(): Promise<Wait> {
    const { ask, table } = this.hold;
    if (ask.signal?.aborted) this.fail(ask.signal.reason);
    else if (ask.signal) onAbort(ask.signal, this);
    if (!this.queued) return Promise.resolve(this);
    if (this.rare || ask.timeoutMs < Infinity || table.runtime.platform.heartbeatMs) this.arm();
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
      for (const other of runtime.expecting.all()) other.wait?.enforceLeases();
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
    const failure = this.rare?.failure;
    hold.wait = undefined;
    if (this.rare?.timer !== undefined) clearTimeout(this.rare.timer);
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
    const { hold } = this;
    if (!hold.isLosable) hold.table.runtime.expecting.delete(hold);
    hold.table.watch.remove(this);
    this.wake?.(this);
  }

  /** Gives up. A grant that the caller has not taken up yet passes on. */
  fail(error: unknown): void {
    this.alarms.failure ??= { error };
    this.hold.leave();
    this.grant();
  }

  warn(): void {
    if (this.alarms.warned) return;
    this.alarms.warned = true;
    emit(this.hold, "slow", this.waited(), inOneLine(this.ahead()));
  }

  private get alarms(): Alarms {
    this.rare ??= new Alarms();
    return this.rare;
  }

  private arm(): void {
    const { alarms } = this;
    const { heartbeatMs } = this.hold.table.runtime.platform;
    if (!heartbeatMs && alarms.leaseAt === Infinity && this.hold.ask.timeoutMs === Infinity) return;
    const due = this.untilDue(heartbeatMs !== undefined);
    const delay = Math.min(Math.ceil(due), heartbeatMs ?? LONGEST_TIMER);
    const slept = this.waited() + delay;
    alarms.timer = setTimeout(() => {
      alarms.slept = slept;
      this.tick();
      if (this.queued) this.arm();
    }, delay);
  }

  private untilDue(ownWarning: boolean): number {
    const { warned, leaseAt } = this.alarms;
    const warnAt = ownWarning && !warned ? this.hold.table.warnAfterMs : Infinity;
    return Math.max(0, Math.min(this.hold.ask.timeoutMs, leaseAt, warnAt) - this.waited());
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
    const { rare } = this;
    if (!this.queued || !rare || rare.leaseAt === Infinity || this.waited() < rare.leaseAt) return;
    const { table, id } = this.hold;
    rare.leaseAt = this.waited() + Math.max(1, table.runtime.engine.expire(table.id, id, true));
    table.runtime.drain();
  }

  private cannotBlock(): Error {
    const { keys, ask } = this.hold;
    if (ask.timeoutMs < Infinity) return timedOut(keys, 0, this.ahead());
    const why = `runSync cannot wait for ${quoted(keys)} here; use run: ${inOneLine(this.ahead())}`;
    return new DeadlockError(why, keys);
  }

  private waited(): number {
    return Math.max(performance.now() - this.since, this.rare?.slept ?? 0);
  }

  private ahead(): KeyInfo[] {
    const { table, id } = this.hold;
    return readKeys(table.runtime.engine.describe(table.id, id));
  }
}

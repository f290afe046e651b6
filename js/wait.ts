import { offAbort, onAbort } from "./abort.js";
import { Step } from "./engine-interface.js";
import { DeadlockError } from "./errors.js";
import { emit, inListener } from "./events.js";
import type { Hold } from "./hold.js";
import { backgroundTimer, LONGEST_TIMER, type Timer } from "./platform.js";
import { inOneLine, quoted, readError, readKeys } from "./report.js";
import type { Waiter } from "./runtime.js";

/** A worker cannot be terminated while it is inside the addon, so it blocks in slices. */
const BLOCK_SLICE_MS = 50;

const BEHIND_BORROWER =
  ". Borrowers of one hold take turns; if this request is inside another of them, pass that inner guard as within";
const PERHAPS_NESTED =
  ". If this request is inside a hold on its own key, pass { within: guard, reentrant: true }";

/**
 * A request in the queue.
 *
 * Others may only settle its promise. Its timer and listener are set and cleared by its own caller,
 * because on workerd they belong to that caller's request.
 */
export class Wait implements Waiter {
  /** True until it is granted or gives up. */
  queued = true;
  /** Called when a backend says that the keys are busy. */
  onBusy: (() => void) | undefined = undefined;
  /** A Web Lock may wait for ever, as in the election of a leader, and has a signal of its own. */
  webLock: { signal: AbortSignal | undefined } | undefined = undefined;
  private readonly since = performance.now();
  /** The time that its timers have covered. A test's timers may not move the clock. */
  private slept = 0;
  private warnAfterMs: number;
  private timer: Timer | undefined = undefined;
  private keepAliveTimer: Timer | undefined = undefined;
  private failure: { error: unknown } | undefined = undefined;
  private wake: (() => void) | undefined = undefined;

  constructor(readonly hold: Hold) {
    const { table, id } = hold;
    this.warnAfterMs = inListener() ? Infinity : table.settings.warnAfterMs;
    hold.waiter = this;
    table.runtime.expecting.set(id, hold);
    table.runtime.watchForIdle();
    table.addWait(id);
  }

  /** Resolves when there is an outcome for `finish` to give. */
  settled(): Promise<void> {
    const promise = new Promise<void>((resolve) => {
      this.wake = resolve;
    });
    try {
      const { signal } = this.hold.options;
      if (signal?.aborted) throw signal.reason;
      if (signal) onAbort(signal, this);
      if (this.queued) this.setTimer(this.step());
    } catch (error) {
      this.fail(error);
    }
    return this.queued ? promise : Promise.resolve();
  }

  /** Blocks the thread until there is an outcome. */
  block(): void {
    const { runtime, id } = this.hold.table;
    const { engine } = runtime;
    try {
      while (this.queued) {
        // The timers of this thread's own leases cannot fire meanwhile.
        const nextLease = engine.revokeOverdue(id, true);
        runtime.drain();
        const due = this.queued ? this.step() : 0;
        if (!this.queued) break;
        if (!engine.native) throw this.cannotBlock();
        engine.native.sleep(Math.min(due, nextLease, BLOCK_SLICE_MS));
      }
    } catch (error) {
      this.fail(error);
    }
  }

  /** Cleans up, and throws unless the keys are held. */
  finish(): void {
    const { hold, failure } = this;
    try {
      if (this.timer !== undefined) clearTimeout(this.timer);
      if (hold.options.signal) offAbort(hold.options.signal, this);
      if (hold.since >= 0) {
        hold.since = performance.now();
        emit(hold, failure ? "gaveUp" : "acquired", hold.since - this.since);
      }
      if (failure) throw failure.error;
      hold.begin();
      if (hold.loss?.error) throw hold.loss.error;
    } catch (error) {
      hold.leave();
      throw error;
    }
  }

  onNews(): void {
    if (!this.hold.table.hasBackend) {
      this.end();
      return;
    }
    // The warning runs the user's listeners, so it is left to the timer.
    const due = this.step(false);
    if (!this.queued) return;
    if (this.wake) this.setTimer(Math.min(due, this.warnAfterMs - this.waited()));
    this.onBusy?.();
  }

  stayForSignal(): boolean {
    if (!(this.webLock ?? this.hold.options).signal) return false;
    // The timer of `AbortSignal.timeout` keeps nothing running.
    this.keepAliveTimer = setTimeout(() => {}, LONGEST_TIMER);
    return true;
  }

  failAsStuck(): boolean {
    if (this.webLock) return false;
    const { keys, table, id } = this.hold;
    const { engine } = table.runtime;
    // A warning that is due at once makes the engine report who is in the way.
    const step = engine.step(id, 0, Infinity, 0);
    const why = inOneLine(readKeys(engine.report()));
    const advice = step === Step.warnBorrower ? BEHIND_BORROWER : PERHAPS_NESTED;
    const message = `deadlock: nothing is left to run that could free ${quoted(keys)}: ${why}`;
    this.fail(new DeadlockError(message + advice, keys));
    return true;
  }

  /** Gives up. A grant that the caller has not taken up yet passes on. */
  fail(error: unknown): void {
    this.failure ??= { error };
    this.end();
    this.hold.leave();
  }

  private end(): void {
    if (!this.queued) return;
    const { hold } = this;
    this.queued = false;
    hold.waiter = undefined;
    if (!hold.isLosable) hold.table.runtime.expecting.delete(hold.id);
    if (this.keepAliveTimer !== undefined) clearTimeout(this.keepAliveTimer);
    hold.table.removeWait(hold.id);
    this.wake?.();
  }

  /** Does what the core says is next. Returns the milliseconds until it should be asked again. */
  private step(mayWarn = true): number {
    const { hold } = this;
    const { engine } = hold.table.runtime;
    const { timeoutMs } = hold.options;
    while (this.queued) {
      const warnAfterMs = mayWarn ? this.warnAfterMs : Infinity;
      const step = engine.step(hold.id, this.waited(), timeoutMs, warnAfterMs);
      if (step >= 0) return step;
      if (step === Step.granted) this.end();
      else if (step === Step.failed) this.fail(readError(engine.report(), hold.keys, timeoutMs));
      else this.warn(step === Step.warnBorrower ? BEHIND_BORROWER : "");
    }
    return Infinity;
  }

  private warn(advice: string): void {
    this.warnAfterMs = Infinity;
    const ahead = readKeys(this.hold.table.runtime.engine.report());
    emit(
      this.hold,
      "slow",
      this.waited(),
      inOneLine(ahead, "the backend has not answered") + advice,
    );
  }

  private setTimer(due: number): void {
    const { table, options } = this.hold;
    const { runtime } = table;
    const { heartbeatMs } = runtime.platform;
    if (this.timer !== undefined) clearTimeout(this.timer);
    if (!this.queued || (due === Infinity && !heartbeatMs)) return;
    const delay = Math.min(Math.ceil(Math.max(due, 0)), heartbeatMs ?? LONGEST_TIMER);
    const slept = this.waited() + delay;
    const onTimer = (): void => {
      this.slept = slept;
      this.timer = undefined;
      if (heartbeatMs) {
        // A holder's request may have been stopped, and its timers with it.
        runtime.engine.revokeOverdue(table.id, true);
        runtime.drain();
      }
      this.setTimer(this.step());
    };
    const keepsAlive = heartbeatMs || options.timeoutMs < Infinity;
    this.timer = keepsAlive ? setTimeout(onTimer, delay) : backgroundTimer(onTimer, delay);
  }

  private cannotBlock(): Error {
    const { keys, options, table, id } = this.hold;
    const { engine } = table.runtime;
    // A timeout that is due at once makes the engine report who is in the way.
    engine.step(id, 0, 0, Infinity);
    if (options.timeoutMs < Infinity) return readError(engine.report(), keys, 0);
    const why = inOneLine(readKeys(engine.report()));
    return new DeadlockError(`runSync cannot wait for ${quoted(keys)} here; use run: ${why}`, keys);
  }

  private waited(): number {
    return Math.max(performance.now() - this.since, this.slept);
  }
}

// The clock of one request across tabs: its timeout, its signal and its warning.
//
// The browser takes a moment to grant even a free lock, and a long one when it is given thousands. So
// the clock alone ends no wait: the request must also be known to have somebody in its way.

import { offAbort, onAbort } from "../abort.js";
import type { WebLocks } from "./web-lock.js";

/** What a wait rejects with when its time is up and a key is busy. */
export const BUSY = Symbol("busy");

/** `setTimeout` fires at once when given more than this. */
const LONGEST_TIMER = 2 ** 31 - 1;
/** To ask whether a request is blocked costs as much as a free key, so a listener waits this long. */
const WATCH_AFTER_MS = 10;

export interface WaitOptions {
  timeoutMs: number;
  signal: AbortSignal | undefined;
  warnAfterMs: number;
  onSlow(): void;
  /** Called once, when the request is first known to have somebody in its way. */
  onBlocked: (() => void) | undefined;
}

export class Wait {
  /** Whether its time is up. It then takes only what is free. */
  isOverdue: boolean;
  private failure: { reason: unknown } | undefined;
  /** Rejects the step that it waits for, if there is one. */
  private interrupt: ((reason: unknown) => void) | undefined;
  private listener: "none" | "too early" | "watching";
  private readonly timers: ReturnType<typeof setTimeout>[] = [];

  constructor(
    private readonly webLocks: WebLocks,
    private readonly options: WaitOptions,
  ) {
    const { timeoutMs, signal, warnAfterMs, onSlow, onBlocked } = options;
    this.isOverdue = timeoutMs === 0;
    this.listener = onBlocked ? "too early" : "none";
    if (signal) onAbort(signal, this);
    if (this.isOverdue) return;
    if (onBlocked) this.after(WATCH_AFTER_MS, () => this.watch());
    this.after(warnAfterMs, onSlow);
    this.after(timeoutMs, () => {
      this.isOverdue = true;
      void this.checkStep();
    });
  }

  /** Waits for a step that others can hold up, unless the request gives up first. */
  for<T>(step: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      step.then((value) => {
        this.interrupt = undefined;
        resolve(value);
      }, reject);
      this.throwIfFailed();
      this.interrupt = reject;
      if (this.isOverdue || this.listener === "watching") void this.checkStep();
    });
  }

  /** Tells the listener, the first time. */
  reportBlocked(): void {
    if (this.listener === "none") return;
    this.listener = "none";
    this.options.onBlocked?.();
  }

  fail(reason: unknown): void {
    this.failure ??= { reason };
    this.interrupt?.(reason);
  }

  throwIfFailed(): void {
    if (this.failure) throw this.failure.reason;
  }

  end(): void {
    this.interrupt = undefined;
    for (const timer of this.timers) clearTimeout(timer);
    if (this.options.signal) offAbort(this.options.signal, this);
  }

  private watch(): void {
    if (this.listener === "none") return;
    this.listener = "watching";
    void this.checkStep();
  }

  /** Finds out whether somebody is in the way of the present step, and acts on that. */
  private async checkStep(): Promise<void> {
    const { interrupt, isOverdue } = this;
    if (!interrupt) return;
    await this.webLocks.caughtUp();
    if (this.interrupt !== interrupt) return;
    if (isOverdue) this.fail(BUSY);
    else this.reportBlocked();
  }

  private after(ms: number, callback: () => void): void {
    if (ms === Infinity) return;
    const next = ms > LONGEST_TIMER ? () => this.after(ms - LONGEST_TIMER, callback) : callback;
    this.timers.push(setTimeout(next, Math.min(ms, LONGEST_TIMER)));
  }
}

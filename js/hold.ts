import { asList } from "./check.js";
import { Released } from "./engine-interface.js";
import { releases } from "./errand.js";
import { emit } from "./events.js";
import { requireStack } from "./generated/stack.js";
import { backgroundTimer, LONGEST_TIMER, type Timer } from "./platform.js";
import { lost } from "./report.js";
import type { Expecting, Waiter } from "./runtime.js";
import type { Table } from "./table.js";
import type { Guard } from "./types.js";

/** A request's options, checked and with defaults. */
export interface Options {
  limit: number;
  label: string | null;
  /** Empty if call sites are off. */
  callSite: string;
  within: Hold | undefined;
  reentrant: boolean;
  leaseMs: number;
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

/** What only a hold that can be lost has. */
interface Loss {
  error: Error | undefined;
  /** Rejects when the hold is lost. */
  promise: Promise<never>;
  reject(error: Error): void;
  leaseTimer: Timer | undefined;
  fence: number | null;
}

/** A request that the engine accepted. Once it is granted, this is its guard. */
export class Hold implements Guard, Expecting {
  /** With no instance alive, each full collection would discard the compiled code of every lock. */
  static readonly keptAlive: unknown = new Hold({} as Table, 0, "", {} as Options);

  /** True until the engine has been told that the request is over. */
  live = true;
  waiter: Waiter | undefined = undefined;
  /** When the wait began, and then the hold. Negative if events were off. */
  since = -1;
  loss: Loss | undefined = undefined;
  private onStolen: (() => void) | undefined = undefined;
  private controller: AbortController | undefined = undefined;
  private distinct: readonly string[] | undefined = undefined;

  constructor(
    readonly table: Table,
    readonly id: number,
    private readonly given: string | readonly string[],
    readonly options: Options,
  ) {}

  get keys(): readonly string[] {
    this.distinct ??= Object.freeze([...new Set(asList(this.given))]);
    return this.distinct;
  }

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.lost) this.controller.abort(this.loss?.error);
    return this.controller.signal;
  }

  get fence(): number | null {
    return this.loss?.fence ?? null;
  }

  get lost(): boolean {
    // The news may still be on its way, if the caller has kept the event loop busy.
    if (this.live && this.loss && !this.waiter) this.onNews();
    return this.loss?.error !== undefined;
  }

  get isLosable(): boolean {
    return this.loss !== undefined || this.onStolen !== undefined;
  }

  check(): void {
    if (this.lost) throw this.loss?.error;
  }

  release(): void {
    if (this.loss) {
      if (this.table.hasBackend && this.live) this.onNews();
      clearTimeout(this.loss.leaseTimer);
    }
    const wasLive = this.leave();
    const isReported = this.since >= 0;
    if (!wasLive || !isReported || this.loss?.error) return;
    emit(this, "released", performance.now() - this.since);
  }

  /** Releases, and resolves once the release has reached the store. It may find the hold lost. */
  async releaseAndWait(): Promise<void> {
    const hasReceipt = this.keepReceipt();
    this.release();
    if (!this.loss?.error) await releases(this.table);
    if (hasReceipt) this.readStatus();
  }

  /** The same, but it blocks. */
  releaseAndBlock(): void {
    const hasReceipt = this.keepReceipt();
    this.release();
    if (!this.loss?.error) this.table.runtime.engine.native?.flush(this.table.id);
    if (hasReceipt) this.readStatus();
  }

  /** The end of an `await using`. In a store, only the release may show that the hold was lost. */
  async dispose(): Promise<void> {
    await this.releaseAndWait();
    if (this.table.reach === "store") this.check();
  }

  declare [Symbol.dispose]: () => void;
  declare [Symbol.asyncDispose]: () => Promise<void>;

  /** Hands the request back, held or not. Returns whether that was still to do. */
  leave(): boolean {
    if (!this.live) return false;
    requireStack();
    const { table } = this;
    const { runtime } = table;
    const released = runtime.engine.release(this.id, runtime.expecting.size > 0);
    this.live = false;
    if (this.isLosable) runtime.expecting.delete(this.id);
    if (released === Released.tooLate) this.onRevoked();
    if (released) runtime.drain();
    table.keepAlive();
    return true;
  }

  /** Prepares for the hold to be lost. */
  makeLosable(): void {
    let reject: (error: Error) => void = () => {};
    const promise = new Promise<never>((_, rejectWith) => {
      reject = rejectWith;
    });
    // Through a promise, so that listeners run in the holder's own context and not the taker's.
    promise.catch((error) => {
      this.controller?.abort(error);
      if (this.since >= 0) emit(this, "lost", performance.now() - this.since);
    });
    this.loss = {
      promise,
      reject,
      error: undefined,
      leaseTimer: undefined,
      fence: null,
    };
    this.table.runtime.expecting.set(this.id, this);
  }

  /** For a Web Lock, which has no signal and whose callback runs even if it is stolen first. */
  whenStolen(listener: () => void): void {
    this.onStolen = listener;
    this.table.runtime.expecting.set(this.id, this);
  }

  /** The caller has taken up the grant. */
  begin(): void {
    if (!this.loss) return;
    this.onNews();
    if (this.live && this.options.leaseMs < Infinity) this.timeLease(this.options.leaseMs);
    this.table.keepAlive();
  }

  onNews(): void {
    const { table, waiter } = this;
    if (waiter) waiter.onNews();
    else if (table.hasBackend) this.readStatus();
    else if (this.isLosable && !table.runtime.engine.isHeld(this.id)) this.onRevoked();
  }

  private keepReceipt(): boolean {
    const isInStore = this.live && this.table.reach === "store";
    if (isInStore) this.table.runtime.engine.native?.keepReceipt(this.id);
    return isInStore;
  }

  private readStatus(): void {
    if (!this.loss) return;
    const { engine } = this.table.runtime;
    engine.native?.status(this.id);
    const [, fence, why] = JSON.parse(engine.report()) as [string, number, string | null];
    this.loss.fence = fence || null;
    // It keeps its keys in this process until its body has stopped.
    if (why !== null) this.lose(`was lost: ${why}`);
  }

  private onRevoked(): void {
    if (!this.isLosable) return;
    this.onStolen?.();
    // Its holder may be gone, and never release.
    this.leave();
    this.lose("outlived its lease and was taken away; raise leaseMs, or stop on guard.signal");
  }

  toJSON(): object {
    return { keys: this.keys, held: this.live };
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return `Guard ${JSON.stringify(this)}`;
  }

  private lose(why: string): void {
    const { loss, keys } = this;
    if (!loss || loss.error) return;
    loss.error = lost(keys, why);
    loss.reject(loss.error);
  }

  /** The holder times its own lease, so that it follows a test's clock. */
  private timeLease(ms: number): void {
    const { loss, table } = this;
    if (!loss) return;
    const end = performance.now() + ms;
    const endLease = (): void => {
      table.runtime.engine.endLease(this.id);
      table.runtime.drain();
    };
    loss.leaseTimer = backgroundTimer(() => {
      const late = performance.now() - end;
      if (ms > LONGEST_TIMER) return this.timeLease(ms - LONGEST_TIMER);
      // A test's timers are exact, or leave the clock far behind.
      if (Math.abs(late) < 1e-6 || late < -2) return endLease();
      // A real one can be a little early. If it is late, the holder has not had its turn to run.
      loss.leaseTimer = backgroundTimer(endLease, 2);
    }, ms);
  }
}

// Compilers use the registered symbol for `using` where the runtime has none of its own.
for (const dispose of [Symbol.dispose, Symbol.for("Symbol.dispose")]) {
  if (dispose) Object.assign(Hold.prototype, { [dispose]: Hold.prototype.release });
}
for (const dispose of [Symbol.asyncDispose, Symbol.for("Symbol.asyncDispose")]) {
  if (dispose) Object.assign(Hold.prototype, { [dispose]: Hold.prototype.dispose });
}

import { asList } from "./check.js";
import { releases } from "./errand.js";
import { LockLostError } from "./errors.js";
import { emit } from "./events.js";
import { requireStack } from "./generated/stack.js";
import { backgroundTimer, LONGEST_TIMER, type Timer } from "./platform.js";
import { quoted } from "./report.js";
import type { Expecting } from "./runtime.js";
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
  /** Requests that may have re-entered it. */
  reentries: Set<Hold>;
  leaseTimer: Timer | undefined;
  fence: number | null;
}

/** A request that the engine accepted. Once it is granted, this is its guard. */
export class Hold implements Guard, Expecting {
  /** With no instance alive, each full collection would discard the compiled code of every lock. */
  static readonly keptAlive: unknown = new Hold({} as Table, 0, "", {} as Options, []);

  /** True until the engine has been told that the request is over. */
  live = true;
  /** Its wait, until it is granted or gives up. */
  waiter: { onNews(): void; onIdle(): void } | undefined = undefined;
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
    /** The holds that it was made within, innermost first. */
    readonly outer: readonly Hold[],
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
      if (this.table.reach === "store" && this.live) this.onNews();
      clearTimeout(this.loss.leaseTimer);
    }
    const wasLive = this.leave();
    const isReported = this.since >= 0;
    if (!wasLive || !isReported || this.loss?.error) return;
    emit(this, "released", performance.now() - this.since);
  }

  /** Releases, and resolves once the release has reached the store. */
  async releaseAndWait(): Promise<void> {
    this.release();
    if (!this.loss?.error) await releases(this.table);
  }

  declare [Symbol.dispose]: () => void;
  declare [Symbol.asyncDispose]: () => Promise<void>;

  /** Hands the request back, held or not. Returns whether that was still to do. */
  leave(): boolean {
    if (!this.live) return false;
    requireStack();
    const { table } = this;
    const { runtime } = table;
    const notice = runtime.engine.release(this.id, runtime.expecting.size > 0);
    this.live = false;
    if (this.isLosable) {
      runtime.expecting.delete(this.id);
      for (const outer of this.outer) outer.loss?.reentries.delete(this);
    }
    if (notice === -1) {
      this.onRevoked();
      runtime.drain();
    } else if (notice) {
      runtime.dispatch(notice);
    }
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
      reentries: new Set(),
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
    const { loss, table, waiter } = this;
    const { engine } = table.runtime;
    if (waiter) {
      waiter.onNews();
    } else if (loss && table.reach === "store") {
      engine.native?.status(this.id);
      const [, fence, why] = JSON.parse(engine.report()) as [string, number, string | null];
      loss.fence = fence || null;
      // It keeps its keys in this process until its body has stopped.
      if (why !== null) this.lose(`was lost: ${why}`);
    } else if (loss && !engine.isHeld(this.id)) {
      this.onRevoked();
    }
  }

  onIdle(): void {
    this.waiter?.onIdle();
  }

  onRevoked(): void {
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
    loss.error = new LockLostError(`the hold on ${quoted(keys)} ${why}`, keys);
    loss.reject(loss.error);
    for (const inner of loss.reentries) if (!inner.waiter) inner.onNews();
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
  if (dispose) Object.assign(Hold.prototype, { [dispose]: Hold.prototype.releaseAndWait });
}

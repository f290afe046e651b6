import type { Ask } from "./ask.js";
import { LockLostError } from "./errors.js";
import { emit } from "./events.js";
import { quoted } from "./report.js";
import type { Table } from "./table.js";
import type { Guard } from "./types.js";
import type { Wait } from "./wait.js";

/** A request that the engine accepted. Once it is granted, this is its guard. */
export class Hold implements Guard {
  /** Until the engine has been told that the request is over. */
  live = true;
  /** Until the caller has taken up the grant. */
  wait: Wait | undefined = undefined;
  /** When the wait began, and then the hold. Negative if events were off. */
  since = -1;
  /** Present if the hold can be taken away. */
  loss: Loss | undefined = undefined;
  /** Requests that may have re-entered this hold, if it can be taken away. */
  guests: Set<Hold> | undefined = undefined;
  /** For `HoldIndex`, and null while it is not in there. */
  nextInBucket: Hold | undefined | null = null;
  private stolen: (() => void) | undefined = undefined;
  private controller: AbortController | undefined = undefined;
  private distinct: readonly string[] | undefined = undefined;

  constructor(
    readonly table: Table,
    readonly id: number,
    private readonly given: string | readonly string[],
    readonly ask: Ask,
    /** The holds that it was made within, innermost first. */
    readonly outer: readonly Hold[],
  ) {}

  get keys(): readonly string[] {
    const { given } = this;
    this.distinct ??= Object.freeze(typeof given === "string" ? [given] : [...new Set(given)]);
    return this.distinct;
  }

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.loss?.error) this.controller.abort(this.loss.error);
    return this.controller.signal;
  }

  get isLosable(): boolean {
    return this.loss !== undefined || this.stolen !== undefined;
  }

  release(): void {
    if (!this.leave() || this.since < 0 || this.loss?.error) return;
    emit(this, "released", performance.now() - this.since);
  }

  declare [Symbol.dispose]: () => void;

  /** Hands the request back, held or not. Returns whether that was still to do. */
  leave(): boolean {
    if (!this.live) return false;
    this.live = false;
    const { runtime } = this.table;
    const notice = runtime.engine.release(this.table.id, this.id, runtime.expecting.size > 0);
    if (this.isLosable) {
      runtime.expecting.delete(this);
      for (const host of this.outer) host.guests?.delete(this);
    }
    if (notice === -1) {
      this.lose();
      runtime.drain();
    } else if (notice) {
      runtime.dispatch(notice);
    }
    return true;
  }

  /** Prepares for the hold to be taken away. */
  makeLosable(): void {
    let reject: (error: Error) => void;
    const promise = new Promise<never>((_, rejectWith) => {
      reject = rejectWith;
    });
    // Through a promise, so that listeners run in the holder's own context and not the taker's.
    promise.catch((error) => {
      this.controller?.abort(error);
      if (this.since >= 0) emit(this, "lost", performance.now() - this.since);
    });
    this.table.runtime.expecting.add(this);
    this.loss = { promise, reject: (error) => reject(error), error: undefined };
  }

  /** For a Web Lock, which has no signal and whose callback runs even if it is stolen first. */
  onLost(stolen: () => void): void {
    this.stolen = stolen;
    this.table.runtime.expecting.add(this);
  }

  lose(): void {
    const { loss, keys, stolen } = this;
    stolen?.();
    // Its holder may be gone, and never release.
    this.leave();
    if (!loss || loss.error) return;
    const message = `the hold on ${quoted(keys)} outlived its lease and was taken away`;
    loss.error = new LockLostError(`${message}; raise leaseMs, or stop on guard.signal`, keys);
    loss.reject(loss.error);
  }

  toJSON(): object {
    return { keys: this.keys, held: this.live };
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return `Guard ${JSON.stringify(this)}`;
  }
}

interface Loss {
  /** Rejects when the hold is taken away. */
  promise: Promise<never>;
  reject(error: Error): void;
  error: Error | undefined;
}

// Compilers use the registered symbol for `using` where the runtime has none of its own.
for (const dispose of [Symbol.dispose, Symbol.for("Symbol.dispose")]) {
  if (dispose) Object.assign(Hold.prototype, { [dispose]: Hold.prototype.release });
}

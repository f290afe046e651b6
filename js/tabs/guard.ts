import { wrongType } from "../check.js";
import { LockLostError } from "../errors.js";
import { quoted } from "../report.js";
import type { Guard } from "../types.js";
import type { KeyHold, User } from "./key-hold.js";
import type { Origin } from "./origin.js";

/** Who is told how a hold ends. */
export interface Ending {
  onLost(): void;
  /** Resolves once other tabs can be granted. */
  onReleased(): Promise<void>;
}

/** A hold across tabs: a hold in this tab's own table, and for each key what keeps other tabs out. */
export class TabGuard implements Guard, User {
  readonly fence = null;
  #loss: LockLostError | undefined;
  #controller: AbortController | undefined;
  #released: Promise<void> | undefined;
  #local: Guard | undefined;
  readonly #holds = new Map<string, KeyHold>();
  readonly #limit: number;
  #within: TabGuard | undefined;
  readonly #ending: Ending;

  constructor(
    readonly keys: readonly string[],
    limit: number,
    within: TabGuard | undefined,
    ending: Ending,
  ) {
    this.#limit = limit;
    this.#within = within;
    this.#ending = ending;
  }

  get local(): Guard | undefined {
    return this.#local;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#loss) this.#controller.abort(this.#loss);
    return this.#controller.signal;
  }

  get lost(): boolean {
    return this.#loss !== undefined;
  }

  check(): void {
    if (this.#loss) throw this.#loss;
  }

  release(): void {
    void this.releaseAndWait();
  }

  /** Resolves once other tabs can be granted. */
  releaseAndWait(): Promise<void> {
    if (this.#released) return this.#released;
    // Set first, since a listener may release it again.
    this.#released = Promise.resolve();
    for (const hold of this.#holds.values()) hold.leave(this);
    this.#local?.release();
    this.#within = undefined;
    this.#released = this.#ending.onReleased();
    return this.#released;
  }

  /** Takes over the hold in this tab's own table, which may come just after the request gave up. */
  adopt(local: Guard): void {
    this.#local = local;
    if (this.#released) local.release();
  }

  countOn(key: string, hold: KeyHold): void {
    this.#holds.set(key, hold);
    hold.join(this);
    if (hold.isStolen) this.onStolen();
  }

  /** The hold on `key` that it would borrow, by the rule of this tab's own table. */
  lent(origin: Origin, key: string): KeyHold | undefined {
    for (let outer = this.#within; outer && !outer.#released; outer = outer.#within) {
      const hold = outer.#holds.get(key);
      if (hold?.origin === origin && outer.#limit <= this.#limit) return hold;
    }
    return undefined;
  }

  onStolen(): void {
    if (this.#loss) return;
    const message = `the hold on ${quoted(this.keys)} was lost: other code stole its Web Lock`;
    this.#loss = new LockLostError(message, this.keys);
    this.#controller?.abort(this.#loss);
    this.#ending.onLost();
  }

  declare [Symbol.dispose]: () => void;
  declare [Symbol.asyncDispose]: () => Promise<void>;
}

// Compilers use the registered symbols for `using` where the runtime has none of its own.
const { release, releaseAndWait } = TabGuard.prototype;
Object.assign(TabGuard.prototype, {
  [Symbol.dispose ?? Symbol.for("Symbol.dispose")]: release,
  [Symbol.asyncDispose ?? Symbol.for("Symbol.asyncDispose")]: releaseAndWait,
});

export function checkWithin(within: unknown): TabGuard | undefined {
  if (within === undefined || within instanceof TabGuard) return within;
  throw wrongType("within", "a guard of a table across tabs", within);
}

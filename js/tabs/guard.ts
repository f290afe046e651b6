// A hold across tabs: the hold in this tab's own table, and the claims that keep other tabs out.

import type { Guard } from "../types.js";
import type { OwnClaim } from "./list.js";

/** A claim that lasts until every guard that counts on it is released. */
export class SharedClaim {
  private users = 0;

  constructor(private readonly own: OwnClaim) {}

  /** Whether a request with this limit may re-enter it on `key`. */
  covers(key: string, limit: number): boolean {
    const { claim } = this.own;
    return (claim.limit ?? Infinity) <= limit && claim.keys.includes(key);
  }

  join(): void {
    this.users++;
  }

  async leave(): Promise<void> {
    this.users--;
    if (this.users === 0) await this.own.remove();
  }
}

export class TabGuard implements Guard {
  readonly fence = null;
  readonly lost = false;
  private readonly claims = new Set<SharedClaim>();

  constructor(
    readonly local: Guard,
    private readonly within: TabGuard | undefined,
  ) {}

  get keys(): readonly string[] {
    return this.local.keys;
  }

  get signal(): AbortSignal {
    return this.local.signal;
  }

  /** A hold across tabs ends only with its tab, so it cannot be lost. */
  check(): void {}

  release(): void {
    void this.releaseAndWait();
  }

  /** Resolves once other tabs can be granted. */
  async releaseAndWait(): Promise<void> {
    const left = this.leaveClaims();
    this.local.release();
    await left;
  }

  /** Lets other tabs in, and leaves the hold in this tab to its owner. */
  async leaveClaims(): Promise<void> {
    const claims = [...this.claims];
    this.claims.clear();
    await Promise.all(claims.map((claim) => claim.leave()));
  }

  countOn(claim: SharedClaim): void {
    if (!this.claims.has(claim)) claim.join();
    this.claims.add(claim);
  }

  /** A claim of this hold, or of one around it, that a request may re-enter. */
  claimOn(key: string, limit: number): SharedClaim | undefined {
    const own = [...this.claims].find((claim) => claim.covers(key, limit));
    return own ?? this.within?.claimOn(key, limit);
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

// The list of claims that all tabs and workers of an origin share.
//
// A claim is a Web Lock whose name describes it, as it is a locked file in a lock directory. The browser
// drops the lock when its tab closes or crashes. A claim is added under one more lock, which puts all
// claims in one order.

/** A claim, as its Web Lock's name has it. Every version of keylatch on an origin reads this. */
export interface Claim {
  /** Its place in the list. */
  ticket: number;
  /** The tab or worker that made it, and its number there. */
  tab: string;
  id: number;
  keys: readonly string[];
  /** The most holders that it accepts; `null` if it is shared. */
  limit: number | null;
  label: string | null;
  /** When it was made, as `Date.now()`. */
  since: number;
}

/** One of this tab's claims. */
export interface OwnClaim {
  claim: Claim;
  /** The earlier claims that can hold it up, in order. */
  ahead: Claim[];
  /** Resolves once the browser has dropped it. */
  remove(): Promise<void>;
}

export class ClaimList {
  readonly tab = crypto.randomUUID();
  private readonly prefix: string;
  /** The browser may list one of this tab's claims for a moment after it was removed. */
  private readonly ownIds = new Set<number>();
  private lastId = 0;

  constructor(
    private readonly manager: LockManager,
    name: string,
  ) {
    this.prefix = `keylatch ${JSON.stringify(name)} `;
  }

  /** Every live claim, in order. */
  async read(): Promise<Claim[]> {
    const { held = [] } = await this.manager.query();
    const claims: Claim[] = [];
    for (const { name, mode } of held) {
      // Those who wait for a claim to end hold its name in shared mode for a moment afterwards.
      if (mode !== "exclusive" || !name?.startsWith(`${this.prefix}{`)) continue;
      const claim = JSON.parse(name.slice(this.prefix.length)) as Claim;
      if (claim.tab !== this.tab || this.ownIds.has(claim.id)) claims.push(claim);
    }
    return claims.sort((one, other) => one.ticket - other.ticket);
  }

  /** Adds a claim to the end of the list. */
  add(request: Pick<Claim, "keys" | "limit" | "label">, signal: AbortSignal): Promise<OwnClaim> {
    return this.manager.request(`${this.prefix}list`, { signal }, async () => {
      const earlier = await this.read();
      const ticket = (earlier.at(-1)?.ticket ?? 0) + 1;
      this.lastId++;
      const claim = { ticket, tab: this.tab, id: this.lastId, ...request, since: Date.now() };
      const remove = await this.hold(claim);
      return { claim, ahead: thatCanHoldUp(claim, earlier), remove };
    });
  }

  /** Resolves when a claim has ended. */
  async ended(claim: Claim, signal: AbortSignal): Promise<void> {
    await this.manager.request(this.nameOf(claim), { mode: "shared", signal }, () => {});
  }

  /** Takes a claim's Web Lock. Resolves to the function that lets it go. */
  private hold(claim: Claim): Promise<() => Promise<void>> {
    return new Promise((onHeld, onFailure) => {
      const keep = (letGo: () => void): void => {
        this.ownIds.add(claim.id);
        onHeld(async () => {
          this.ownIds.delete(claim.id);
          letGo();
          await released;
        });
      };
      const released = this.manager.request(this.nameOf(claim), () => new Promise<void>(keep));
      released.catch(onFailure);
    });
  }

  private nameOf(claim: Claim): string {
    return this.prefix + JSON.stringify(claim);
  }
}

/** The earlier claims that share a key with `claim`, directly or through each other. */
function thatCanHoldUp(claim: Claim, earlier: readonly Claim[]): Claim[] {
  const keys = new Set(claim.keys);
  const found: Claim[] = [];
  for (const other of [...earlier].reverse()) {
    if (!other.keys.some((key) => keys.has(key))) continue;
    for (const key of other.keys) keys.add(key);
    found.push(other);
  }
  return found.reverse();
}

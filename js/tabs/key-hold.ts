// The Web Locks that keep other tabs out of one key.
//
// An exclusive or a shared hold is the key's own Web Lock, in that mode. A hold with a limit has that
// lock in shared mode, and a seat: a Web Lock with a name of its own, which states the limit.
//
// A request takes its seat first, and counts the seats afterwards. Of any holders, the one that counted
// last has seen all the others, so no limit is ever exceeded. A request that finds no room gives its seat
// back, and joins the key's line, where only the first keeps a seat while it waits.

import { emptyState, type KeyState, type Origin, type Seat } from "./origin.js";
import { BUSY, type Wait } from "./wait.js";
import type { WebLock } from "./web-lock.js";

/** A guard that counts on a hold. */
export interface User {
  onStolen(): void;
}

function fit(seats: readonly Seat[]): boolean {
  return seats.every(({ limit }) => seats.length <= limit);
}

/** It lasts until the guard that asked for it, and every guard that borrowed it, is released. */
export class KeyHold {
  isStolen = false;
  private readonly users = new Set<User>();
  private readonly locks = new Set<WebLock>();

  constructor(
    readonly origin: Origin,
    private readonly key: string,
    private readonly limit: number,
  ) {}

  join(user: User): void {
    this.users.add(user);
  }

  leave(user: User): void {
    this.users.delete(user);
    if (this.users.size > 0) return;
    for (const lock of this.locks) this.release(lock);
  }

  /** Joins the queue of the key's own Web Lock, during the call. That is all that it needs with no limit. */
  enqueue(): WebLock {
    return this.request(this.origin.keyName(this.key), this.mode);
  }

  /** Takes all that it needs. */
  async take(wait: Wait): Promise<void> {
    await this.waitFor(this.origin.keyName(this.key), this.mode, wait);
    if (this.limit > 1 && this.limit < Infinity) await this.takeSeat(wait);
  }

  private get mode(): LockMode {
    return this.limit === 1 ? "exclusive" : "shared";
  }

  private async takeSeat(wait: Wait): Promise<void> {
    const hopeful = this.request(this.origin.newSeatName(this.key, this.limit), "exclusive");
    await hopeful.granted;
    const { seats, line } = await this.read();
    if (line.length === 0 && fit(seats)) return;
    this.release(hopeful);

    const firstInLine = await this.waitFor(this.origin.lineName(this.key), "exclusive", wait);
    const ownSeat = this.origin.newSeatName(this.key, this.limit);
    await this.request(ownSeat, "exclusive").granted;
    for (let state = await this.read(); !fit(state.seats); state = await this.read()) {
      const others = state.seats.filter(({ name }) => name !== ownSeat);
      const watches = others.map(({ name }) => this.request(name, "shared"));
      await wait.for(Promise.race(watches.map(({ granted }) => granted)));
      for (const watch of watches) this.release(watch);
    }
    this.release(firstInLine);
  }

  private async read(): Promise<KeyState> {
    const states = await this.origin.read();
    return states.get(this.key) ?? emptyState();
  }

  private async waitFor(name: string, mode: LockMode, wait: Wait): Promise<WebLock> {
    const ifAvailable = wait.isOverdue;
    // A lock that this tab has just released must not look busy.
    if (ifAvailable) await this.origin.webLocks.released;
    const lock = this.request(name, mode, ifAvailable);
    const isGranted = await (ifAvailable ? lock.granted : wait.for(lock.granted));
    if (!isGranted) throw BUSY;
    return lock;
  }

  private request(name: string, mode: LockMode, ifAvailable = false): WebLock {
    const onStolen = (): void => {
      this.isStolen = true;
      for (const user of this.users) user.onStolen();
    };
    const lock = this.origin.webLocks.request(name, { mode, ifAvailable, onStolen });
    this.locks.add(lock);
    return lock;
  }

  private release(lock: WebLock): void {
    this.locks.delete(lock);
    lock.release();
  }
}

// One request across tabs. It needs its keys twice: in this tab's own table, where the core checks for
// deadlock and lets borrowers take turns, and in the browser, which keeps other tabs out.
//
// A request for one key with no limit joins both queues during the call, so the two agree on its place.
// Any other request goes in steps: its turn in this tab, and then each key's Web Lock, in sorted order.
// Those that come after it for one of its keys go in steps too. If one of them went ahead of it in the
// browser while behind it in this tab, each would wait for the other.

import { emit, inListener, type Subject } from "../events.js";
import { inOneLine } from "../report.js";
import type { KeyInfo, LockEvent, Locks, TryOptions } from "../types.js";
import { type Ending, TabGuard } from "./guard.js";
import { KeyHold } from "./key-hold.js";
import type { Origin } from "./origin.js";
import type { OwnRequest, Snapshots } from "./snapshot.js";
import { BUSY, Wait } from "./wait.js";

/** A borrower that waits this long has most likely been given the wrong guard. */
const BORROWER_WARNS_AFTER_MS = 3000;
const BORROWERS_TAKE_TURNS =
  "Borrowers of one hold take turns; if this request is inside another of them, pass that inner guard as within";
/** The most holders of a key that an error or a warning names. */
const MOST_NAMED = 8;

export interface Settings {
  warnAfterMs: number;
  onEvent: ((event: LockEvent) => void) | undefined;
}

/** What the requests of one table share. */
export interface Table {
  readonly local: Locks;
  readonly origin: Origin;
  readonly snapshots: Snapshots;
  readonly settings: Settings;
  /** For each key, how many requests go in steps and have not been granted yet. */
  readonly inSteps: Map<string, number>;
}

export interface Options {
  /** For this tab's own table, which checks them. */
  local: TryOptions;
  within: TabGuard | undefined;
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

export class Request implements OwnRequest, Ending {
  readonly label: string | null;
  readonly limit: number;
  isGranted = false;
  since = performance.now();
  private readonly guard: TabGuard;
  /** The keys that it does not borrow, in the order in which every tab takes them. */
  private readonly wanted = new Map<string, KeyHold>();
  /** Requests that a listener makes are never reported, or each report would cause the next. */
  private readonly isReported = !inListener();
  private leaveLocalQueue: AbortController | undefined;

  /** Throws, and holds nothing, if an argument is bad. */
  constructor(
    private readonly table: Table,
    readonly keys: readonly string[],
    private readonly options: Options,
  ) {
    const free = table.local.tryAcquire(keys, options.local);
    const { shared, limit = 1, label = null, reentrant } = options.local;
    this.label = label;
    this.limit = shared ? Infinity : limit;
    this.guard = new TabGuard(keys, this.limit, options.within, this);
    if (free) this.guard.adopt(free);
    for (const key of [...keys].sort()) {
      const lent = reentrant ? this.guard.lent(table.origin, key) : undefined;
      const hold = lent ?? new KeyHold(table.origin, key, this.limit);
      this.guard.countOn(key, hold);
      if (!lent) this.wanted.set(key, hold);
    }
    table.snapshots.own.add(this);
  }

  /** Resolves to its guard, or to `null` if its time is up and a key is busy. */
  async granted(): Promise<TabGuard | null> {
    const wait = this.startWait();
    try {
      const onlyHold = this.onlyHold(wait);
      await (onlyHold ? this.takeAtOnce(onlyHold, wait) : this.takeInSteps(wait));
      wait.throwIfFailed();
      this.guard.check();
    } catch (reason) {
      this.leaveLocalQueue?.abort();
      this.guard.release();
      if (reason === BUSY) return null;
      throw reason;
    } finally {
      wait.end();
    }
    const waited = performance.now() - this.since;
    this.since += waited;
    this.isGranted = true;
    this.tell("acquired", waited);
    return this.guard;
  }

  /** Who holds its keys now. */
  async inTheWay(): Promise<KeyInfo[]> {
    const infos = await this.table.snapshots.take();
    return this.keys.flatMap((key) => {
      const { holders = [], waiters = [] } = infos.get(key) ?? {};
      if (holders.length > 0) return { key, holders: holders.slice(0, MOST_NAMED), waiters: [] };
      return waiters.length > 0 ? { key, holders, waiters: waiters.slice(0, 1) } : [];
    });
  }

  onLost(): void {
    if (this.isGranted) this.tell("lost");
  }

  onReleased(): Promise<void> {
    this.table.snapshots.own.delete(this);
    if (!this.isGranted) this.tell("gaveUp");
    else if (!this.guard.lost) this.tell("released");
    return this.table.origin.webLocks.released;
  }

  /** Its one hold, if it may join the browser's queue during the call. */
  private onlyHold(wait: Wait): KeyHold | undefined {
    const [key] = this.keys;
    if (key === undefined || this.keys.length > 1) return undefined;
    if (this.limit > 1 && this.limit < Infinity) return undefined;
    if (wait.isOverdue || this.table.inSteps.has(key)) return undefined;
    return this.wanted.get(key);
  }

  private async takeAtOnce(hold: KeyHold, wait: Wait): Promise<void> {
    const lock = hold.enqueue();
    if (!this.guard.local) await this.takeLocal(wait);
    await wait.for(lock.granted);
  }

  private async takeInSteps(wait: Wait): Promise<void> {
    this.countInSteps(1);
    try {
      if (!this.guard.local) await this.takeLocal(wait);
      for (const hold of this.wanted.values()) await hold.take(wait);
    } finally {
      this.countInSteps(-1);
    }
  }

  private async takeLocal(wait: Wait): Promise<void> {
    if (wait.isOverdue) throw BUSY;
    const { local, timeoutMs, signal } = this.options;
    // To the core, a wait with a signal can end, and is no deadlock. So only such a wait gets one.
    if (signal || timeoutMs < Infinity) this.leaveLocalQueue = new AbortController();
    const options = { ...local, signal: this.leaveLocalQueue?.signal };
    const turn = this.table.local.acquire(this.keys, options);
    wait.reportBlocked();
    await wait.for(turn.then((guard) => this.guard.adopt(guard)));
  }

  private countInSteps(change: number): void {
    const { inSteps } = this.table;
    for (const key of this.wanted.keys()) {
      const count = (inSteps.get(key) ?? 0) + change;
      if (count > 0) inSteps.set(key, count);
      else inSteps.delete(key);
    }
  }

  private startWait(): Wait {
    const { origin, settings } = this.table;
    const { timeoutMs, signal } = this.options;
    const waitsToBorrow = !this.guard.local && this.wanted.size < this.keys.length;
    let warnAfterMs = this.isReported ? settings.warnAfterMs : Infinity;
    if (waitsToBorrow && warnAfterMs < Infinity) {
      warnAfterMs = Math.min(warnAfterMs, BORROWER_WARNS_AFTER_MS);
    }
    const isHeard = this.isReported && settings.onEvent !== undefined;
    return new Wait(origin.webLocks, {
      timeoutMs,
      signal,
      warnAfterMs,
      onSlow: () => void this.warn(waitsToBorrow),
      onBlocked: isHeard ? () => this.tell("waiting", 0) : undefined,
    });
  }

  private async warn(waitsToBorrow: boolean): Promise<void> {
    const ahead = await this.inTheWay().catch(() => []);
    if (this.isGranted || !this.table.snapshots.own.has(this)) return;
    let why = inOneLine(ahead, "the browser has not answered");
    if (waitsToBorrow) why += `. ${BORROWERS_TAKE_TURNS}`;
    emit(this.subject(), "slow", performance.now() - this.since, why);
  }

  private tell(type: LockEvent["type"], durationMs?: number): void {
    if (!this.isReported || !this.table.settings.onEvent) return;
    emit(this.subject(), type, durationMs ?? performance.now() - this.since);
  }

  private subject(): Subject {
    const table = { runtime: { platform: {} }, settings: this.table.settings };
    return { table, keys: this.keys, options: { label: this.label, callSite: "" } };
  }
}

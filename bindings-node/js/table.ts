import { type Ask, PLAIN } from "./ask.js";
import { BLOCKS, EXPLAIN, LABELLED, REENTRANT, SHORT_KEY, STEAL, TIMED, TRY } from "./engine.js";
import { emit, inListener } from "./events.js";
import { Hold } from "./hold.js";
import { refused } from "./report.js";
import type { Runtime } from "./runtime.js";
import type { LockEvent } from "./types.js";
import { Wait } from "./wait.js";
import { Watch } from "./watch.js";

const OUTERMOST: readonly Hold[] = [];

export interface Settings {
  /** NaN accepts whatever a named table has. */
  maxWaiters: number;
  warnAfterMs: number;
  onEvent: ((event: LockEvent) => void) | undefined;
}

/** One of the engine's tables, and the one way in to it. */
export class Table {
  /**
   * When a full collection finds no instance of a class, V8 forgets its shape, and throws away all
   * the code that was compiled for it. Holds and waits come and go, so one of each stays here.
   */
  static readonly specimen = new Wait(new Hold(undefined as never, 0, "", PLAIN, OUTERMOST), 0.5);

  readonly id: number;
  readonly spansThreads: boolean;
  readonly inDirectory: boolean;
  readonly warnAfterMs: number;
  readonly onEvent: Settings["onEvent"];
  readonly watch = new Watch(this);
  private hasLeases: boolean;

  constructor(
    readonly runtime: Runtime,
    { maxWaiters, warnAfterMs, onEvent }: Settings,
    /** A name, or the engine's number for a directory. */
    shared?: string | number,
  ) {
    const { engine, wire, platform } = runtime;
    if (shared !== undefined && platform.missingAddon) throw platform.missingAddon;
    this.warnAfterMs = warnAfterMs;
    this.onEvent = onEvent;
    this.inDirectory = typeof shared === "number";
    this.spansThreads = shared !== undefined && engine.threads !== undefined;
    // Another thread may have taken one.
    this.hasLeases = this.spansThreads && !this.inDirectory;
    if (typeof shared === "number") {
      this.id = shared;
    } else if (shared !== undefined && engine.threads) {
      this.id = engine.threads.openNamed(wire.key(shared), maxWaiters);
    } else {
      this.id = engine.open(Number.isNaN(maxWaiters) ? Infinity : maxWaiters);
      runtime.tables?.register(this, this.id);
    }
  }

  /** Takes a place in line. The hold has a `wait` if it is not granted yet; a failed try has none. */
  request(keys: string | string[], ask: Ask, mode: typeof TRY): Hold | null;
  request(keys: string | string[], ask: Ask, mode?: typeof BLOCKS | typeof STEAL): Hold;
  request(keys: string | string[], ask: Ask, mode = 0): Hold | null {
    const { runtime } = this;
    let id: number | undefined;
    let outer = OUTERMOST;
    if (ask === PLAIN && mode === 0 && isShort(keys)) {
      id = runtime.engine.take(this.id, keys, 1, runtime.wire);
    } else {
      if (ask.within?.live) outer = [ask.within, ...ask.within.outer];
      id = this.submit(keys, ask, mode, outer);
    }
    if (!id) return Number.isNaN(id) ? null : this.refuse(keys);

    const hold = new Hold(this, Math.abs(id), keys, ask, outer);
    if (ask !== PLAIN) this.prepareForLoss(hold);
    if (id < 0) this.startWaiting(hold);
    if (mode === STEAL) runtime.drain();
    if ((this.onEvent || runtime.platform.channel?.active()) && !inListener()) {
      hold.since = performance.now();
      emit(hold, id < 0 ? "waiting" : "acquired", 0);
    }
    return hold;
  }

  private submit(
    keys: string | string[],
    ask: Ask,
    mode: number,
    outer: readonly Hold[],
  ): number | undefined {
    const { runtime } = this;
    const { engine, wire } = runtime;
    const { timeoutMs, signal, leaseMs } = ask;
    if (signal?.aborted) throw signal.reason;
    if (leaseMs < Infinity && this.inDirectory) {
      throw new TypeError("leaseMs cannot take a hold from another process; leave it out");
    }
    let flags = mode;
    if (ask.reentrant) flags |= REENTRANT;
    if (ask.label !== null) flags |= LABELLED;
    if (timeoutMs === 0) flags |= TRY | EXPLAIN;
    // A signal cannot fire while the thread is blocked.
    if (timeoutMs < Infinity || (signal && mode !== BLOCKS)) flags |= TIMED;

    if ((flags & ~TIMED) === 0 && leaseMs === Infinity && outer === OUTERMOST && isShort(keys)) {
      return engine.take(this.id, keys, flags ? -ask.limit : ask.limit, wire);
    }
    const ids = outer.filter((hold) => hold.table.runtime === runtime).map((hold) => hold.id);
    const length = wire.request(typeof keys === "string" ? [keys] : keys, ask.label ?? "", ids);
    return engine.request(this.id, length, ask.limit, flags, leaseMs);
  }

  private refuse(keys: string | string[]): never {
    const distinct = typeof keys === "string" ? [keys] : [...new Set(keys)];
    throw refused(distinct, this.runtime.engine.refusal());
  }

  private startWaiting(hold: Hold): void {
    const { engine } = this.runtime;
    hold.wait = new Wait(hold, performance.now());
    hold.wait.start(
      this.hasLeases ? engine.expire(this.id, hold.id, false) : Infinity,
      inListener(),
    );
  }

  private prepareForLoss(hold: Hold): void {
    const hosts = hold.ask.reentrant ? hold.outer.filter((host) => host.loss) : OUTERMOST;
    if (hold.ask.leaseMs === Infinity && hosts.length === 0) return;
    this.hasLeases = true;
    hold.makeLosable();
    for (const host of hosts) {
      host.guests ??= new Set();
      host.guests.add(hold);
    }
  }
}

function isShort(keys: string | string[]): keys is string {
  return typeof keys === "string" && keys.length <= SHORT_KEY;
}

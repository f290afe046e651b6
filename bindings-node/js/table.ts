import type { Ask } from "./ask.js";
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
    const { engine, wire } = runtime;
    const { within, timeoutMs, signal, leaseMs } = ask;
    if (signal?.aborted) throw signal.reason;
    if (leaseMs < Infinity && this.inDirectory) {
      throw new TypeError("leaseMs cannot take a hold from another process; leave it out");
    }
    const outer = within?.live ? [within, ...within.outer] : OUTERMOST;

    let flags = mode;
    if (ask.reentrant) flags |= REENTRANT;
    if (ask.label !== null) flags |= LABELLED;
    if (timeoutMs === 0) flags |= TRY | EXPLAIN;
    // A signal cannot fire while the thread is blocked.
    if (timeoutMs < Infinity || (signal && mode !== BLOCKS)) flags |= TIMED;

    let id: number | undefined;
    const plain = flags === 0 && ask.limit === 1 && leaseMs === Infinity && outer === OUTERMOST;
    if (plain && typeof keys === "string" && keys.length <= SHORT_KEY) {
      id = engine.take(this.id, keys, wire);
    } else {
      const ids = outer.filter((hold) => hold.table.runtime === runtime).map((hold) => hold.id);
      const length = wire.request(typeof keys === "string" ? [keys] : keys, ask.label ?? "", ids);
      id = engine.request(this.id, length, ask.limit, flags, leaseMs);
    }
    if (!id) {
      if (Number.isNaN(id)) return null;
      throw refused(typeof keys === "string" ? [keys] : [...new Set(keys)], engine.refusal());
    }

    const hold = new Hold(this, Math.abs(id), keys, ask, outer);
    if (!plain) this.prepareForLoss(hold);
    if (id < 0) {
      const leaseAt = this.hasLeases ? engine.expire(this.id, hold.id, false) : Infinity;
      hold.wait = new Wait(hold, leaseAt, inListener());
    }
    if (mode === STEAL) runtime.drain();
    if ((this.onEvent || runtime.platform.channel?.active()) && !inListener()) {
      hold.since = performance.now();
      emit(hold, id < 0 ? "waiting" : "acquired", 0);
    }
    return hold;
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

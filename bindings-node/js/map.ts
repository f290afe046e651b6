import { offAbort, onAbort } from "./abort.js";
import { type Ask, checkAsk } from "./ask.js";
import {
  checkCount,
  checkFlag,
  checkFunction,
  checkKeys,
  checkOptions,
  wrongType,
} from "./check.js";
import { CLOSE, FINISHED, PUT_BACK, STARTED, TAKE } from "./engine.js";
import type { Hold } from "./hold.js";
import type { Table } from "./table.js";
import type { Guard, MapOptions, Outcome } from "./types.js";
import type { Wait } from "./wait.js";

const OPTIONS = ["key", "limit", "concurrency", "settled", "onProgress", "signal", "within"];

export async function map<Item, T>(
  table: Table,
  iterable: Iterable<Item>,
  body: (item: Item, index: number, guard: Guard) => T,
  options: MapOptions<Item>,
): Promise<unknown[]> {
  if (typeof iterable?.[Symbol.iterator] !== "function")
    throw wrongType("items", "iterable", iterable);
  checkFunction("body", body);
  checkOptions(options, OPTIONS);
  const { key, limit, concurrency = 10, onProgress, signal, within } = options;
  checkFunction("key", key);
  if (onProgress !== undefined) checkFunction("onProgress", onProgress);
  const settled = checkFlag("settled", options.settled);
  checkCount("concurrency", concurrency, 1);
  const ask = checkAsk({ limit, within, signal });

  const items = [...iterable];
  const keys = items.map((item, index) => checkKeys(key(item, index)));
  if (signal?.aborted) throw signal.reason;
  const job = { keys, ask, concurrency, settled, onProgress };
  const batch = new Batch(table, job, (index, guard) => body(items[index] as Item, index, guard));
  if (signal) onAbort(signal, batch);
  try {
    return await batch.run();
  } finally {
    if (signal) offAbort(signal, batch);
  }
}

interface Job {
  keys: (string | string[])[];
  ask: Ask;
  concurrency: number;
  settled: boolean;
  onProgress: MapOptions<unknown>["onProgress"];
}

/**
 * An item asks for its keys only while there is room to run it, and waits for them without taking
 * that room. If its grant comes when there is none, it gives the keys back: a running item might
 * need them.
 */
class Batch {
  private readonly plan: number;
  private readonly results: unknown[];
  private readonly waits = new Set<Wait>();
  private running = 0;
  private done = 0;
  private failure: { error: unknown } | undefined;
  private end: (() => void) | undefined;

  constructor(
    private readonly table: Table,
    private readonly job: Job,
    private readonly body: (index: number, guard: Guard) => unknown,
  ) {
    const { engine, wire } = table.runtime;
    const numbers = new Map<string, number>();
    const number = (key: string): number => {
      if (!numbers.has(key)) {
        wire.key(key); // One that is too long fails the batch before it starts.
        numbers.set(key, numbers.size);
      }
      return numbers.get(key) as number;
    };
    const items = job.keys.map((keys) => (typeof keys === "string" ? [keys] : keys).map(number));
    this.plan = engine.openPlan(wire.batch(items), job.ask.limit);
    this.results = items.map(() => undefined);
  }

  async run(): Promise<unknown[]> {
    await new Promise<void>((resolve) => {
      this.end = resolve;
      this.advance();
    });
    this.step(CLOSE);
    if (this.failure) throw this.failure.error;
    return this.results;
  }

  fail(error: unknown): void {
    this.failure ??= { error };
    for (const wait of this.waits) wait.fail(error);
  }

  private advance(): void {
    while (!this.failure && this.running < this.job.concurrency) {
      const index = this.step(TAKE);
      if (index < 0) break;
      try {
        const hold = this.table.request(this.job.keys[index] ?? [], this.job.ask);
        void (hold.wait ? this.waitFor(index, hold, hold.wait) : this.start(index, hold));
      } catch (reason) {
        this.step(STARTED, index);
        this.record(index, { status: "rejected", reason });
      }
    }
    if (this.running === 0 && this.waits.size === 0) this.end?.();
  }

  private async waitFor(index: number, hold: Hold, wait: Wait): Promise<void> {
    this.waits.add(wait);
    await wait.settled();
    this.waits.delete(wait);
    try {
      wait.finish();
    } catch (error) {
      this.fail(error);
    }
    if (!this.failure && this.running < this.job.concurrency) {
      void this.start(index, hold);
    } else {
      hold.release();
      this.step(PUT_BACK, index);
    }
    this.advance();
  }

  private async start(index: number, hold: Hold): Promise<void> {
    this.running++;
    this.step(STARTED, index);
    let outcome: Outcome<unknown>;
    let threw = true;
    try {
      const result = this.body(index, hold);
      threw = false;
      outcome = { status: "fulfilled", value: await result };
    } catch (reason) {
      outcome = { status: "rejected", reason };
      if (!this.job.settled) this.fail(reason);
      // This is still inside `advance`, and a long run of such items must not nest it.
      if (threw) await undefined;
    }
    hold.release();
    this.running--;
    this.record(index, outcome);
    this.advance();
  }

  private record(index: number, outcome: Outcome<unknown>): void {
    this.step(FINISHED, index);
    if (this.job.settled) this.results[index] = outcome;
    else if (outcome.status === "fulfilled") this.results[index] = outcome.value;
    else this.fail(outcome.reason);
    try {
      this.job.onProgress?.(++this.done, this.results.length);
    } catch (error) {
      this.fail(error);
    }
  }

  private step(step: number, item = 0): number {
    return this.table.runtime.engine.stepPlan(this.plan, step, item);
  }
}

// What `map` and `stream` share. The core's scheduler makes the decisions.

import { offAbort, onAbort } from "./abort.js";
import {
  asList,
  checkCount,
  checkFunction,
  checkHasWithin,
  checkKeys,
  checkString,
} from "./check.js";
import { BatchCall } from "./engine-interface.js";
import { Hold, type Options } from "./hold.js";
import { readOptions } from "./options.js";
import { quoted } from "./report.js";
import { request } from "./request.js";
import type { Table } from "./table.js";
import type { Guard, Outcome, StreamOptions } from "./types.js";
import type { Wait } from "./wait.js";

export const BATCH_OPTIONS = [
  "key",
  "limit",
  "concurrency",
  "timeoutMs",
  "label",
  "signal",
  "within",
  "reentrant",
];
export const MAP_OPTIONS = [...BATCH_OPTIONS, "settled", "onProgress"];

export type Body<Item> = (item: Item, index: number, guard: Guard) => unknown;

export interface Entry<Item> {
  item: Item;
  index: number;
  keys: string | string[];
  label: string | null;
}

export interface Listener<Item> {
  onOutcome(entry: Entry<Item>, outcome: Outcome<unknown>): void;
  /** The batch has done all that it can for now. */
  onIdle(): void;
}

/** The items of one `map` or `stream`, from when they are added until they have an outcome. */
export class Batch<Item> {
  /** What ended it early. */
  failure: { error: unknown } | undefined;
  count = 0;
  private readonly id: number;
  private readonly options: Options;
  private readonly signal: AbortSignal | undefined;
  private readonly entries = new Map<number, Entry<Item>>();
  private readonly waits = new Set<Wait>();
  private running = 0;
  private isAdvancing = false;

  constructor(
    private readonly table: Table,
    private readonly body: Body<Item>,
    private readonly given: StreamOptions<Item>,
    keepGoing: boolean,
    callSite: string,
    private readonly listener: Listener<Item>,
  ) {
    const { key, limit, concurrency = 10, timeoutMs, label, signal, within, reentrant } = given;
    checkFunction("body", body);
    checkFunction("key", key);
    checkCount("concurrency", concurrency, 1);
    const options = {
      limit,
      within,
      reentrant,
      timeoutMs,
      signal,
      label: typeof label === "function" ? undefined : label,
    };
    this.options = readOptions(options, callSite);
    if (reentrant) checkHasWithin(given);
    this.signal = signal;
    if (signal?.aborted) throw signal.reason;
    if (signal) onAbort(signal, this);
    this.id = table.runtime.engine.openBatch(this.options.limit, concurrency, keepGoing);
  }

  /** Whether any item is still to finish. Once it has stopped, only those that run or wait count. */
  get isBusy(): boolean {
    return this.running + this.waits.size > 0 || (this.entries.size > 0 && !this.failure);
  }

  /** Throws, and adds nothing, if the item's key or label is bad. */
  add(item: Item): void {
    const { key, label } = this.given;
    const index = this.count;
    const text = typeof label === "function" ? label(item, index) : label;
    const keys = checkKeys(key(item, index));
    this.addEntry({
      item,
      index,
      keys,
      label: text === undefined ? null : checkString("label", text),
    });
  }

  /** In a stream, an item with a bad key fails by itself. */
  addOrFail(item: Item): void {
    try {
      this.add(item);
    } catch (reason) {
      const entry = { item, index: this.count, keys: [], label: null };
      this.addEntry(entry);
      this.finish(entry, { status: "rejected", reason });
    }
  }

  prioritise(): void {
    this.call(BatchCall.prioritise);
  }

  wantsItem(unread: number): boolean {
    return this.call(BatchCall.wantsItem, unread) > 0;
  }

  /** Starts nothing more, and gives up every wait. */
  fail(error: unknown): void {
    if (this.failure) return;
    this.failure = { error };
    this.call(BatchCall.stop);
    // Newest first, so that a wait that leaves does not let in one that is about to.
    for (const wait of [...this.waits].reverse()) wait.fail(error);
    queueMicrotask(() => this.listener.onIdle());
  }

  /** Call once, when it is no longer busy. */
  close(): void {
    this.failure ??= { error: undefined };
    if (this.signal) offAbort(this.signal, this);
    this.call(BatchCall.close);
  }

  advance(): void {
    if (this.isAdvancing) return;
    this.isAdvancing = true;
    for (let entry = this.next(); entry; entry = this.next()) this.ask(entry);
    this.isAdvancing = false;
    this.listener.onIdle();
  }

  /** The item that should ask for its keys now, if there is one. */
  private next(): Entry<Item> | undefined {
    if (this.failure) return undefined;
    return this.entries.get(this.call(BatchCall.nextToAsk));
  }

  private addEntry(entry: Entry<Item>): void {
    const { engine, wire } = this.table.runtime;
    engine.addToBatch(this.id, wire.keys(asList(entry.keys)));
    this.entries.set(entry.index, entry);
    this.count++;
  }

  private ask(entry: Entry<Item>): void {
    try {
      const accepted = request(this.table, entry.keys, { ...this.options, label: entry.label });
      if (accepted instanceof Hold) void this.start(entry, accepted);
      else void this.waitFor(entry, accepted);
    } catch (reason) {
      this.finish(entry, { status: "rejected", reason });
    }
  }

  private async waitFor(entry: Entry<Item>, wait: Wait): Promise<void> {
    const onBusy = (): void => {
      this.call(BatchCall.waiting, entry.index);
      if (!this.isAdvancing) queueMicrotask(() => this.advance());
    };
    const isAnswered = this.table.runtime.engine.native?.isAnswered(wait.hold.id) ?? true;
    if (isAnswered) onBusy();
    else wait.onBusy = onBusy;
    this.waits.add(wait);
    if (this.failure) wait.fail(this.failure.error);
    await wait.settled();
    this.waits.delete(wait);
    try {
      wait.finish();
      void this.start(entry, wait.hold);
    } catch (reason) {
      if (!this.failure) this.finish(entry, { status: "rejected", reason });
    }
    this.advance();
  }

  private async start(entry: Entry<Item>, hold: Hold): Promise<void> {
    if (!this.call(BatchCall.granted, entry.index)) return hold.release();
    this.call(BatchCall.started, entry.index);
    this.running++;
    let outcome: Outcome<unknown>;
    try {
      outcome = { status: "fulfilled", value: await this.body(entry.item, entry.index, hold) };
    } catch (reason) {
      outcome = { status: "rejected", reason };
    }
    if (hold.lost) outcome = { status: "rejected", reason: hold.loss?.error };
    hold.release();
    this.running--;
    this.finish(entry, outcome);
    this.advance();
  }

  private finish(entry: Entry<Item>, outcome: Outcome<unknown>): void {
    const failed = outcome.status === "rejected";
    this.call(failed ? BatchCall.failed : BatchCall.succeeded, entry.index);
    this.entries.delete(entry.index);
    if (failed && !this.failure && this.call(BatchCall.isStopped)) {
      annotate(outcome.reason, entry);
      this.fail(outcome.reason);
    }
    this.listener.onOutcome(entry, outcome);
  }

  private call(method: number, argument = 0): number {
    return this.table.runtime.engine.callBatch(this.id, method, argument);
  }
}

/** Says which item it was, in the stack that logs show and in a property. The message stays as it is. */
function annotate(error: unknown, { item, index, keys }: Entry<unknown>): void {
  if (typeof error !== "object" || error === null) return;
  const list = asList(keys);
  Reflect.defineProperty(error, "keylatch", {
    value: { item, index, keys: list },
    configurable: true,
  });
  const { stack } = error as Error;
  const note = `keylatch: this was item ${index}, with the key ${quoted(list)}`;
  if (typeof stack === "string") Reflect.set(error, "stack", `${stack}\n${note}`);
}

// `map` and `stream` across tabs. A private table decides which item is next, and each item then makes
// an ordinary request.

import { offAbort, onAbort } from "../abort.js";
import { BATCH_OPTIONS, type Body, MAP_OPTIONS } from "../batch.js";
import {
  checkFlag,
  checkFunction,
  checkHasWithin,
  checkOptions,
  checkSignal,
  checkSpan,
  checkString,
} from "../check.js";
import type { Guard, Locks, MapOptions, StreamOptions } from "../types.js";
import { checkWithin } from "./guard.js";
import type { TabLocks } from "./types.js";

/** The requests of one batch's items. */
class Items<Item> {
  /** How many were still waiting for their keys when the batch stopped. */
  givenUp = 0;
  private readonly stopping = new AbortController();

  constructor(
    private readonly tabs: Pick<TabLocks, "run">,
    private readonly body: Body<Item>,
    private readonly options: StreamOptions<Item>,
  ) {
    const { timeoutMs, label, within } = options;
    checkFunction("body", body);
    checkSpan("timeoutMs", timeoutMs);
    checkWithin(within);
    if (checkFlag("reentrant", options.reentrant)) checkHasWithin(options);
    if (label !== undefined && typeof label !== "function") checkString("label", label);
    const signal = checkSignal(options.signal);
    if (signal) onAbort(signal, this);
  }

  readonly run: Body<Item> = async (item, index, turn) => {
    const { limit, timeoutMs, within, reentrant, label } = this.options;
    const text = typeof label === "function" ? label(item, index) : label;
    const { signal } = this.stopping;
    const options = { limit, timeoutMs, within, signal, label: text, reentrant };
    let hasStarted = false;
    const start = (guard: Guard): unknown => {
      hasStarted = true;
      return this.body(item, index, guard);
    };
    try {
      return await this.tabs.run(turn.keys, start, options);
    } finally {
      if (!hasStarted && signal.aborted) this.givenUp++;
    }
  };

  /** Ends every wait, so that no item starts after the batch has stopped. */
  fail(reason?: unknown): void {
    this.stopping.abort(reason);
  }

  close(): void {
    if (this.options.signal) offAbort(this.options.signal, this);
  }
}

/** The options that are about the order of the items, and not about their requests. */
function forScheduler<Item>(options: MapOptions<Item>): MapOptions<Item> {
  const {
    timeoutMs: _timeoutMs,
    label: _label,
    within: _within,
    reentrant: _reentrant,
    ...rest
  } = options;
  return rest;
}

export async function map<Item>(
  tabs: Pick<TabLocks, "run">,
  scheduler: Locks,
  input: Iterable<Item>,
  body: Body<Item>,
  options: MapOptions<Item>,
): Promise<unknown[]> {
  checkOptions(options, MAP_OPTIONS);
  if (options.onProgress !== undefined) checkFunction("onProgress", options.onProgress);
  const items = new Items(tabs, body, options);
  let hasFailed = false;
  let reported = 0;

  const run: Body<Item> = async (item, index, turn) => {
    try {
      return await items.run(item, index, turn);
    } catch (error) {
      hasFailed ||= !options.settled;
      throw error;
    }
  };
  // By now the scheduler knows which item failed first, so the waits that end here cannot hide it.
  const onProgress = (done: number, total: number): void => {
    if (hasFailed) items.fail();
    if (done - items.givenUp <= reported) return;
    reported++;
    try {
      options.onProgress?.(reported, total);
    } catch (error) {
      items.fail();
      throw error;
    }
  };
  try {
    const scheduling = { ...forScheduler(options), onProgress };
    return await scheduler.map(input, run, scheduling as MapOptions<Item> & { settled: true });
  } finally {
    items.close();
  }
}

export async function* stream<Item>(
  tabs: Pick<TabLocks, "run">,
  scheduler: Locks,
  input: Iterable<Item> | AsyncIterable<Item>,
  body: Body<Item>,
  options: StreamOptions<Item>,
): AsyncGenerator<unknown, void, undefined> {
  checkOptions(options, BATCH_OPTIONS);
  const items = new Items(tabs, body, options);
  const outcomes = scheduler.stream(input, items.run, forScheduler(options));
  try {
    // `yield*` would close the scheduler first, which waits for the items that still wait.
    for (let next = await outcomes.next(); !next.done; next = await outcomes.next()) {
      yield next.value;
    }
  } finally {
    items.fail();
    items.close();
    await outcomes.return();
  }
}

import { Batch, type Body, MAP_OPTIONS } from "./batch.js";
import { checkFlag, checkFunction, checkOptions, wrongType } from "./check.js";
import { releases } from "./errand.js";
import type { Table } from "./table.js";
import type { MapOptions } from "./types.js";

export async function map<Item>(
  table: Table,
  iterable: Iterable<Item>,
  body: Body<Item>,
  options: MapOptions<Item>,
  callSite: string,
): Promise<unknown[]> {
  if (typeof iterable?.[Symbol.iterator] !== "function") {
    throw wrongType("items", "iterable", iterable);
  }
  checkFunction("body", body);
  checkOptions(options, MAP_OPTIONS);
  const { onProgress } = options;
  if (onProgress !== undefined) checkFunction("onProgress", onProgress);
  const settled = checkFlag("settled", options.settled);

  const items = [...iterable];
  const results: unknown[] = items.map(() => undefined);
  let done = 0;
  let end = (): void => {};
  const batch: Batch<Item> = new Batch(table, body, options, settled, callSite, {
    onOutcome({ index }, outcome) {
      results[index] = settled || outcome.status === "rejected" ? outcome : outcome.value;
      done++;
      try {
        onProgress?.(done, results.length);
      } catch (error) {
        batch.fail(error);
      }
    },
    onIdle() {
      if (!batch.isBusy) end();
    },
  });
  try {
    for (const item of items) batch.add(item);
    batch.prioritise();
    await new Promise<void>((resolve) => {
      end = resolve;
      batch.advance();
    });
    if (batch.failure) throw batch.failure.error;
    return results;
  } finally {
    batch.close();
    if (table.reach === "store") await releases(table);
  }
}

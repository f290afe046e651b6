import { BATCH_OPTIONS, Batch, type Body } from "./batch.js";
import { checkOptions, wrongType } from "./check.js";
import { releases } from "./errand.js";
import type { Table } from "./table.js";
import type { StreamOptions, StreamOutcome } from "./types.js";

export async function* stream<Item>(
  table: Table,
  items: Iterable<Item> | AsyncIterable<Item>,
  body: Body<Item>,
  options: StreamOptions<Item>,
  callSite: string,
): AsyncGenerator<StreamOutcome<Item, unknown>, void, undefined> {
  const openAsync = (items as Partial<AsyncIterable<Item>> | null)?.[Symbol.asyncIterator];
  const open = openAsync ?? (items as Partial<Iterable<Item>> | null)?.[Symbol.iterator];
  if (typeof open !== "function") throw wrongType("items", "iterable", items);
  checkOptions(options, BATCH_OPTIONS);

  const outcomes: StreamOutcome<Item, unknown>[] = [];
  let wake = (): void => {};
  const change = (): Promise<void> =>
    new Promise((resolve) => {
      wake = resolve;
    });
  const batch = new Batch<Item>(table, body, options, true, callSite, {
    onOutcome: ({ item, index }, outcome) => outcomes.push({ item, index, ...outcome }),
    onIdle: () => wake(),
  });

  let input: Iterator<Item> | AsyncIterator<Item> | undefined;
  let inputFailure: { error: unknown } | undefined;
  let isReading = false;
  const receive = (next: IteratorResult<Item>): void => {
    isReading = false;
    if (next.done) input = undefined;
    else if (!batch.failure) batch.addOrFail(next.value);
    batch.advance();
  };
  const failInput = (error: unknown): void => {
    input = undefined;
    inputFailure = { error };
    wake();
  };

  try {
    input = (open as () => Iterator<Item>).call(items);
    while (!batch.failure) {
      // An outcome need not wait for slow input, nor input for a slow reader of outcomes.
      if (input && !isReading && batch.wantsItem(outcomes.length)) {
        isReading = true;
        try {
          const next = input.next();
          if (openAsync) Promise.resolve(next).then(receive).catch(failInput);
          else receive(next as IteratorResult<Item>);
        } catch (error) {
          failInput(error);
        }
      } else if (outcomes.length > 0) {
        yield outcomes.shift() as StreamOutcome<Item, unknown>;
      } else if (input || batch.isBusy) {
        await change();
      } else {
        break;
      }
    }
    const failure = batch.failure ?? inputFailure;
    if (failure) throw failure.error;
  } finally {
    batch.fail(new Error("the stream was closed"));
    while (batch.isBusy) await change();
    batch.close();
    if (table.reach === "store") await releases(table);
    // An async generator ends only after the read that it is in, which may be never.
    const closed = Promise.resolve(input?.return?.());
    if (isReading) closed.catch(() => {});
    else await closed;
  }
}

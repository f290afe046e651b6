// Questions to a directory or a store, which must not block the event loop.

import { LONGEST_TIMER } from "./platform.js";
import type { Table } from "./table.js";

/** Resolves to the engine's report. The backend answers within a bound, if only with an error. */
export function errand(table: Table, kind: "startSnapshot" | "startFlush"): Promise<string> {
  const { engine, expecting } = table.runtime;
  const { native } = engine;
  if (!native) throw new Error("only the native engine has a backend");
  const id = native[kind](table.id);
  // The answer comes from another thread, which does not keep this one alive.
  const keepAlive = setTimeout(() => {}, LONGEST_TIMER);
  return new Promise((resolve) => {
    const onNews = (): void => {
      if (!native.finishErrand(id)) return;
      clearTimeout(keepAlive);
      expecting.delete(id);
      resolve(engine.report());
    };
    expecting.set(id, { onNews });
  });
}

/** Resolves once the table's releases have reached its store. `undefined` if it has no store. */
export function releases(table: Table): Promise<unknown> | undefined {
  return table.reach === "store" ? errand(table, "startFlush") : undefined;
}

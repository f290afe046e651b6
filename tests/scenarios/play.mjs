// Plays one scenario. It uses nothing but the language, so every JavaScript runtime can run it.

const FAILURES = {
  LockTimeoutError: "timeout",
  QueueFullError: "queueFull",
  RangeError: "invalid",
  TypeError: "invalid",
};

export function same(actual, expected) {
  const [a, b] = [actual, expected].map((value) => JSON.stringify(value));
  if (a !== b) throw new Error(`expected ${b}, got ${a}`);
}

/** In a store, readers that are let in together get their grants in any order. */
function withSortedHolders([key, row]) {
  const [holders, waiters] = row.split("|");
  return [key, holders.split(" ").sort(), waiters];
}

/** Lets promises that are already settled reach their handlers, and no timer fire. */
export async function settle() {
  for (let turn = 0; turn < 20; turn++) await undefined;
}

/** A `sharedTable` has a backend, which answers in its own time. One across tabs has `untilListed`. */
export async function play({ Locks }, scenario, sharedTable, { untilListed } = {}) {
  const locks = sharedTable ?? new Locks({ maxWaiters: scenario.maxWaiters });
  const requests = new Map();
  for (const step of scenario.steps) {
    const label = step.request ?? step.try;
    if (label) {
      const abort = new AbortController();
      const options = { label, shared: step.shared, limit: step.limit };
      const ask = async () =>
        step.try
          ? locks[sharedTable ? "tryAcquireAsync" : "tryAcquire"](step.keys, options)
          : locks.acquire(step.keys, {
              ...options,
              timeoutMs: step.timeoutMs,
              signal: abort.signal,
            });
      const request = { abort };
      request.done = ask().then(
        (guard) => Object.assign(request, guard ? { guard } : { failure: "busy" }),
        (error) => Object.assign(request, { failure: FAILURES[error.name] ?? error }),
      );
      requests.set(label, request);
      await settle();
      if (sharedTable && step.fails) await request.done;
      // On a busy machine, a short timeout can have passed already. Its own step checks it.
      const timesOutLater = scenario.steps.some(({ timesOut }) => timesOut === label);
      if (!timesOutLater) same(request.failure, step.fails);
    }
    if (step.release && sharedTable) await requests.get(step.release).done;
    if (step.release) requests.get(step.release).guard.release();
    if (step.cancel) {
      requests.get(step.cancel).abort.abort("cancelled");
      same((await requests.get(step.cancel).done).failure, "cancelled");
    }
    if (step.timesOut) same((await requests.get(step.timesOut).done).failure, "timeout");
    await settle();
    await untilListed?.();
    if (step.expect) {
      const holders = (await sharedTable?.snapshotAsync())?.flatMap((entry) => entry.holders) ?? [];
      for (const { label } of holders) await requests.get(label).done;
      const snapshot = sharedTable ? await locks.snapshotAsync() : locks.snapshot();
      const table = snapshot.map(({ key, holders, waiters }) => {
        const [holding, waiting] = [holders, waiters].map((claims) => claims.map((c) => c.label));
        for (const name of holding) same(requests.get(name).guard.keys.includes(key), true);
        for (const name of waiting) same(requests.get(name).guard, undefined);
        if (!untilListed) same(locks.locked(key), holding.length > 0);
        return [key, [...holding, "|", ...waiting].join(" ")];
      });
      const expected = Object.entries(step.expect).sort(([a], [b]) => (a < b ? -1 : 1));
      if (sharedTable) same(table.map(withSortedHolders), expected.map(withSortedHolders));
      else same(table, expected);
    }
  }
  same(await locks.snapshotAsync(), []);
}

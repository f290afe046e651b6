// Run by Jest, in its node and jsdom environments.

describe.each(["keylatch", "keylatch/wasm"])("%s under fake timers", (entry) => {
  const { Locks, LockLostError, LockTimeoutError } = require(entry);
  beforeEach(() => jest.useFakeTimers());

  test("a lease follows the test's clock", async () => {
    const locks = new Locks({ warnAfterMs: null });
    const stuck = await locks.acquire("k", { leaseMs: 3_600_000 });
    const next = locks.acquire("k");
    await jest.advanceTimersByTimeAsync(3_599_000);
    expect(stuck.lost).toBe(false);
    await jest.advanceTimersByTimeAsync(2000);
    (await next).release();
    expect(stuck.signal.reason).toBeInstanceOf(LockLostError);
  });

  test("a warning and a timeout follow the test's clock", async () => {
    const events = [];
    const locks = new Locks({ onEvent: ({ type }) => events.push(type) });
    for (const [object, name] of [
      [console, "warn"],
      [process, "emitWarning"],
    ])
      jest.spyOn(object, name).mockImplementation(() => {});
    await locks.acquire("k");
    const late = locks.acquire("k", { timeoutMs: 600_000 }).catch((error) => error);
    await jest.advanceTimersByTimeAsync(59_000);
    expect(events).toEqual(["acquired", "waiting"]);
    await jest.advanceTimersByTimeAsync(540_000);
    expect(events).toEqual(["acquired", "waiting", "slow"]);
    await jest.advanceTimersByTimeAsync(2000);
    expect(await late).toBeInstanceOf(LockTimeoutError);
  });
});

test("Web Locks load and run", async () => {
  jest.useRealTimers();
  expect(await require("keylatch/web-locks").locks.request("k", (lock) => lock.name)).toBe("k");
});

// `acrossTabs` beside the browser's own Web Locks, in Chromium. $CHROMIUM is its path.

import { Browser } from "../runtimes/browser.mjs";

const ROUNDS = 9;

/** Runs in the tab. Returns the milliseconds that `count` requests take. */
async function timeInTab([who, workload, count]) {
  const run = {
    keylatch: (key, body, shared) => locks.run(key, body, { shared }),
    "navigator.locks": (key, body, shared) =>
      navigator.locks.request(key, { mode: shared ? "shared" : "exclusive" }, body),
  }[who];
  const numbers = Array.from({ length: count }, (_, number) => number);
  const allIn = Promise.withResolvers();
  let inside = 0;
  const stayForTheOthers = () => {
    if (++inside === count) allIn.resolve();
    return allIn.promise;
  };
  const workloads = {
    async free() {
      for (const number of numbers) await run(`key-${number}`, () => {});
    },
    keys: () => Promise.all(numbers.map((number) => run(`key-${number}`, stayForTheOthers))),
    waiters: () => Promise.all(numbers.map(() => run("key", () => {}))),
    "shared holds": () => Promise.all(numbers.map(() => run("key", stayForTheOthers, true))),
  };
  const start = performance.now();
  await workloads[workload]();
  // The browser has dealt with the last release only when it answers this.
  await navigator.locks.query();
  return performance.now() - start;
}

async function row(workload, unit, measure, targets) {
  if (!workload.includes(process.env.ONLY ?? "")) return;
  const order = ["keylatch", "navigator.locks"].filter((who) =>
    who.includes(process.env.WHO ?? ""),
  );
  const samples = Object.fromEntries(order.map((who) => [who, []]));
  // The first round warms up the compiler.
  for (let round = -1; round < ROUNDS; round++) {
    for (const who of order.reverse()) {
      const sample = await measure(who);
      if (round >= 0) samples[who].push(sample);
    }
  }
  const where = "Chromium, across tabs";
  console.log(JSON.stringify({ where, workload, unit, samples, targets, on_page: true }));
}

const browser = new Browser();
await browser.start();
try {
  const [tab] = await browser.openTabs(1);
  const time = (...args) => tab.evaluate(timeInTab, args);
  const microsEach = async (who) => (1000 * (await time(who, "free", 500))) / 500;
  await row("a free key", "µs", microsEach, { "navigator.locks": 1 / 1.5 });
  for (const what of ["keys", "waiters", "shared holds"]) {
    const growth = async (who) => (await time(who, what, 2000)) / (await time(who, what, 200));
    await row(`2,000 ${what}, against 200`, "times", growth, { "at most": 12 });
  }
} finally {
  await browser.stop();
}

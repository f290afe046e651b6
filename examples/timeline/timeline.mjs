import { acrossTabs } from "keylatch/tabs";
import { draw } from "./chart.mjs";

const GROUPS = ["sg-web", "sg-api", "sg-db", "sg-cache"];
const WORK_MS = [180, 260, 140, 220, 300];
const [form, output] = ["form", "output"].map((tag) => document.querySelector(tag));
const locks = acrossTabs("timeline");
/** Only for the picture: each tab tells the others which run it is in, and how its jobs stand. */
const channel = new BroadcastChannel("timeline");
const thisTab = crypto.randomUUID();

/** The latest run. Its times are from `Date.now()`, the one clock that all tabs share. */
let current;

async function addRule(run, job, index) {
  job.began = Date.now() - run.start;
  tellOtherTabs(run);
  const seen = run.rules.get(job.group);
  await sleep(WORK_MS[index % WORK_MS.length], run.stop.signal);
  run.rules.set(job.group, seen + 1);
  job.ended = Date.now() - run.start;
  tellOtherTabs(run);
}

function addRuleInTurn(run, job, index) {
  if (run.way === "none") return addRule(run, job, index);
  const key = run.way === "one" ? "everything" : job.group;
  return locks.run(key, () => addRule(run, job, index), { signal: run.stop.signal });
}

function sleep(ms, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, ms);
    signal.addEventListener("abort", resolve);
  });
}

function tellOtherTabs({ way, start, jobs }) {
  channel.postMessage({ way, start, jobs, tab: thisTab });
}

function begin(way, start) {
  current?.stop.abort();
  const run = {
    way,
    start,
    stop: new AbortController(),
    rules: new Map(GROUPS.map((group) => [group, 0])),
    jobs: GROUPS.flatMap((group) => [1, 2, 3, 4].map(() => ({ group }))),
    jobsOfOtherTabs: new Map(),
  };
  current = run;
  form.elements.way.value = way;
  tellOtherTabs(run);
  Promise.all(run.jobs.map((job, index) => addRuleInTurn(run, job, index))).catch((error) => {
    if (!run.stop.signal.aborted) throw error;
  });
  show();
}

let nextFrame;

function show() {
  const { start, rules, jobs, jobsOfOtherTabs } = current;
  const others = [...jobsOfOtherTabs.values()].flat();
  const all = [...jobs, ...others.map((job) => ({ ...job, isElsewhere: true }))];
  const isFinished = all.every((job) => job.ended !== undefined);
  const now = isFinished ? Math.max(...all.map((job) => job.ended)) : Date.now() - start;
  draw(GROUPS, all, now);

  const kept = [...rules.values()].reduce((sum, count) => sum + count);
  const result = isFinished ? `, ${kept} of ${jobs.length} rules kept in this tab` : "";
  output.textContent = `${(now / 1000).toFixed(2)} s${result}`;
  cancelAnimationFrame(nextFrame);
  if (!isFinished) nextFrame = requestAnimationFrame(show);
}

function restart(event) {
  event?.preventDefault();
  begin(form.elements.way.value, Date.now());
}

channel.addEventListener("message", ({ data: { way, start, jobs, tab } }) => {
  if (start < current.start) return;
  if (start > current.start) begin(way, start);
  current.jobsOfOtherTabs.set(tab, jobs);
  show();
});
// A tab that closes will never finish its other jobs.
addEventListener("pagehide", () => {
  tellOtherTabs({ ...current, jobs: current.jobs.filter((job) => job.ended !== undefined) });
});
form.addEventListener("change", restart);
form.addEventListener("submit", restart);
restart();

import { acrossTabs } from "keylatch/tabs";

const GROUPS = ["sg-web", "sg-api", "sg-db", "sg-cache"];
const WORK_MS = [180, 260, 140, 220, 300];
const [form, main, output] = ["form", "main", "output"].map((tag) => document.querySelector(tag));
const locks = acrossTabs("timeline");
/** Tells the other tabs to run as well, so that they can be seen to take turns. */
const otherTabs = new BroadcastChannel("timeline");

function element(parent, tag, className, text = "") {
  return parent.appendChild(
    Object.assign(document.createElement(tag), { className, textContent: text }),
  );
}

async function run(way) {
  const rules = new Map(GROUPS.map((group) => [group, 0]));
  const start = performance.now();
  const elapsed = () => performance.now() - start;

  main.replaceChildren();
  const jobs = GROUPS.flatMap((group) => {
    const lane = element(main, "section", "");
    element(lane, "span", "key", group);
    return [1, 2, 3, 4].map(() => {
      const row = element(lane, "div", "job");
      const bars = ["waiting", "holding"].map((kind) => element(row, "div", kind));
      return { group, bars, began: undefined, ended: undefined };
    });
  });

  async function addRule(job, index) {
    job.began = elapsed();
    const rivals = jobs.filter(
      (other) => other.group === job.group && other.began >= 0 && !other.ended,
    );
    if (rivals.length > 1) for (const rival of rivals) rival.bars[1].className = "racing";
    const seen = rules.get(job.group);
    await new Promise((resolve) => setTimeout(resolve, WORK_MS[index % WORK_MS.length]));
    rules.set(job.group, seen + 1);
    job.ended = elapsed();
  }

  function draw() {
    // A newer run has replaced this one.
    if (!jobs[0].bars[0].isConnected) return;
    const finished = jobs.every((job) => job.ended);
    const now = finished ? Math.max(...jobs.map((job) => job.ended)) : elapsed();
    const width = (ms) => `${(100 * ms) / Math.max(now, 1000)}%`;
    for (const { bars, began = now, ended = now } of jobs) {
      bars[0].style.width = width(began);
      bars[1].style.width = width(ended - began);
    }
    const kept = [...rules.values()].reduce((sum, count) => sum + count);
    const result = finished ? `, ${kept} of ${jobs.length} rules kept` : "";
    output.textContent = `${(now / 1000).toFixed(2)} s${result}`;
    if (!finished) requestAnimationFrame(draw);
  }

  draw();
  await Promise.all(
    jobs.map((job, index) => {
      if (way === "none") return addRule(job, index);
      return locks.run(way === "one" ? "everything" : job.group, () => addRule(job, index));
    }),
  );
}

function restart(event) {
  event?.preventDefault();
  otherTabs.postMessage(form.elements.way.value);
  run(form.elements.way.value);
}

otherTabs.addEventListener("message", ({ data: way }) => {
  form.elements.way.value = way;
  run(way);
});
form.addEventListener("change", restart);
form.addEventListener("submit", restart);
restart();

// Draws the jobs of all tabs on one time axis.

const MOST_TICKS = 8;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** The time between ticks: 250 ms, doubled until few enough cover `ms`. */
function tickFor(ms) {
  let tick = 250;
  while (ms > MOST_TICKS * tick) tick *= 2;
  return tick;
}

/** Each job has `group`, and `began` and `ended` once it has. All times are in ms from the start. */
export function draw(groups, jobs, now) {
  const tick = tickFor(now);
  const span = Math.max(1000, tick * Math.ceil(now / tick));
  const share = (ms) => `${(100 * ms) / span}%`;
  const bars = jobs.map((job) => ({ ...job, began: job.began ?? now, ended: job.ended ?? now }));

  function bar(className, ms) {
    const made = element("div", className);
    made.style.width = share(ms);
    return made;
  }

  function row(job, rivals) {
    const overlaps = (other) => other !== job && other.began < job.ended && job.began < other.ended;
    const kind = rivals.some(overlaps) ? "racing" : "holding";
    const held = bar(job.isElsewhere ? `${kind} elsewhere` : kind, job.ended - job.began);
    return element("div", "job", bar("waiting", job.began), held);
  }

  function lane(group) {
    const rivals = bars.filter((job) => job.group === group);
    rivals.sort((one, other) => one.began - other.began);
    const rows = element("div", "rows", ...rivals.map((job) => row(job, rivals)));
    rows.style.backgroundSize = share(tick);
    return element("section", "", element("span", "key", group), rows);
  }

  const ticks = element("div", "ticks");
  for (let ms = 0; ms <= span; ms += tick) {
    const label = element("span", "", `${ms / 1000} s`);
    label.style.left = share(ms);
    ticks.append(label);
  }
  const axis = element("section", "axis", element("span", "", "time"), ticks);
  document.querySelector("main").replaceChildren(...groups.map(lane), axis);
}

// What runs, what is reserved, and when each waiting job should start.

import { address, remember } from "../address.js";
import { isExport } from "../api.js";
import { fill, h, percent } from "../dom.js";
import { follow } from "../follow.js";
import { badge, empty, field, heading, legend, longList, select, workloadLink } from "../parts.js";
import { clock, counted, DAY, number, sentence, span } from "../words.js";

const [MINUTE, HOUR, DAY_SECONDS] = [60, 3600, 86400];
const HORIZONS = [
  ["", "To fit"],
  ["1", "1 hour"],
  ["6", "6 hours"],
  ["24", "1 day"],
  ["168", "1 week"],
];
const STEPS = [
  5 * MINUTE,
  15 * MINUTE,
  30 * MINUTE,
  HOUR,
  2 * HOUR,
  3 * HOUR,
  6 * HOUR,
  12 * HOUR,
  DAY_SECONDS,
  2 * DAY_SECONDS,
  7 * DAY_SECONDS,
];
const WORDS = {
  running: "Running",
  backfilled: "Backfilled",
  reserved: "Reserved",
  waiting: "Waiting",
  aside: "Not in line",
};
const [FIRST_ROWS, MOST_TICKS, PAST] = [20, 10, 0.2];

export function queues(query, signal) {
  const content = h("div");
  const horizon = select(HORIZONS, query.hours, { name: "hours" });
  const rooms = new Map();
  let redraw = () => {};

  function room(key) {
    return rooms.get(key) ?? rooms.set(key, {}).get(key);
  }

  function draw(timeline, now) {
    redraw = () => draw(timeline, now);
    const scale = scaleOf(timeline.lanes, now, Number(horizon.value) * HOUR);
    fill(
      content,
      timeline.lanes.length
        ? [key(), timeline.lanes.map((each) => lane(each, scale, room))]
        : noQueues(timeline.ifNone),
    );
  }

  horizon.addEventListener("change", () => {
    remember({ hours: horizon.value });
    redraw();
  });
  return [heading("Queues", field("Look ahead", horizon)), follow("queues", {}, { signal, content, draw })];
}

function scaleOf(lanes, now, chosen) {
  // An unknown end needs some room to be seen as one.
  const end = ({ start, seconds }) => (start ?? 0) + (seconds ?? Math.max(0, start - now) / 4);
  const last = lanes.flatMap((each) => each.spans).reduce((latest, each) => Math.max(latest, end(each)), 0);
  const ahead = chosen || Math.min(14 * DAY_SECONDS, Math.max(HOUR, 1.05 * (last - now)));
  const length = ahead / (1 - PAST);
  const from = now - PAST * length;
  const step = STEPS.find((each) => length / each <= MOST_TICKS) ?? STEPS.at(-1);
  const offset = -new Date(now * 1000).getTimezoneOffset() * MINUTE;
  const ticks = [];
  for (let tick = Math.ceil((from + offset) / step) * step - offset; tick < from + length; tick += step)
    ticks.push(tick);
  const label = (tick) =>
    (tick + offset) % DAY_SECONDS ? clock(tick) : new Date(tick * 1000).toLocaleDateString(undefined, DAY);
  return { now, ticks, label, at: (time) => Math.min(1, Math.max(0, (time - from) / length)) };
}

function lane({ queue, spans }, scale, room) {
  const parts = Map.groupBy(spans, (each) =>
    each.job.released ? "released" : each.state === "aside" ? "aside" : "line",
  );
  const rows = [...parts].map(([part, members]) =>
    longList(
      members,
      room(`${queue.name}/${part}`),
      (shown) => shown.map((each) => row(each, scale)),
      FIRST_ROWS,
    ),
  );
  const counts = `${number(queue.running)} running, ${number(queue.waiting)} waiting`;
  return h(
    "section.panel.lane",
    h(".line", h("h2", queue.name, h("span.dim", counts)), h(".flags", terms(queue.settings))),
    queue.fault && h("p.note.bad", sentence(queue.fault)),
    spans.length
      ? h(".chart", axis(scale), rows)
      : h(
          "p.dim",
          queue.running + queue.waiting ? "None of its jobs is yours." : "No job runs or waits here.",
        ),
  );
}

function terms(settings) {
  if (!settings) return [];
  const { order, whenBlocked, priority, maxRunningJobs, maxRuntime, learnRuntimes, paused } = settings;
  const words = [
    `order: ${order}`,
    `when blocked: ${whenBlocked}`,
    priority && `priority ${priority}`,
    maxRunningJobs !== null && `at most ${maxRunningJobs} at once`,
    maxRuntime && `runs of at most ${maxRuntime}`,
    learnRuntimes && "learns run times",
  ];
  return [paused && badge("Paused", "warn"), words.filter(Boolean).map((word) => badge(word, "plain"))];
}

function axis({ ticks, label, at, now }) {
  const mark = (classes, time, text) =>
    h(`span.tick${classes}`, { style: { left: percent(at(time)) } }, h("span", text));
  const hasRoom = (tick) => Math.abs(at(tick) - at(now)) > 0.045 && at(tick) < 0.98;
  return h(
    ".axis",
    { "aria-hidden": "true" },
    ticks.map((tick) => mark("", tick, hasRoom(tick) && label(tick))),
    mark(".now", now, "now"),
  );
}

function row(each, scale) {
  const { job } = each;
  const [kind, name] = job.job.split("/");
  const link =
    job.job.split("/").length === 2
      ? workloadLink(kind, job.namespace, name)
      : workloadLink("PodGroup", job.namespace, job.podGroup, job.job);
  const size = [
    job.namespace,
    job.minMember && counted(job.minMember, "pod"),
    job.held && `room held for ${job.held}`,
  ];
  return h(
    ".span",
    h(".who", h("span.place", job.position), h("div", link, h(".dim", size.filter(Boolean).join(" · ")))),
    h(".track", { title: `${job.reason}: ${job.message}` }, bars(each, scale)),
    h(
      ".when",
      h("div", timing(each, scale.now)),
      h(".dim", { title: job.message }, job.released ? job.message : job.reason),
    ),
  );
}

function bars({ job, state, start, seconds }, { now, at }) {
  const bar = (classes, from, to, text) =>
    h(
      `span.bar.${classes}`,
      { style: { left: percent(at(from)), width: percent(at(to) - at(from)) } },
      text && h("span", text),
    );
  if (start === null) return bar(`undated.${state}`, now, Infinity, job.message || job.reason);
  const word = WORDS[state];
  if (at(start) === 1) return h("span.beyond", `${word} →`);
  const end = start + seconds;
  if (seconds !== null && (end > now || !job.released)) return bar(state, start, end, word);
  const known = Math.max(start, now);
  return [
    job.released && bar(`${state}.cut`, start, known, word),
    bar(
      `${state}.open`,
      known,
      Infinity,
      job.released || state === "waiting" ? "end unknown" : `${word}, end unknown`,
    ),
  ];
}

function timing({ job, state, start, seconds }, now) {
  if (state === "aside") return WORDS.aside;
  if (!job.released) {
    if (start === null) return "Start unknown";
    return (
      (start - now >= 1 ? `Should start in ${span(start - now)}` : "Due now") +
      (job.estimateIsPrediction ? " (predicted)" : "")
    );
  }
  if (start === null || seconds === null) return "End unknown";
  const left = start + seconds - now;
  return left >= 0 ? `${span(left)} left` : `Overdue by ${span(-left)}`;
}

function key() {
  const sample = (classes) => h(`span.bar.sample.${classes}`);
  return legend(
    [sample("running"), "Running"],
    [sample("backfilled"), "Backfilled: went ahead"],
    [sample("reserved"), "Reserved for the head"],
    [sample("waiting"), "Estimated"],
    [sample("running.open"), "End unknown"],
    [sample("undated"), "Start unknown"],
  );
}

function noQueues(text) {
  const form = h("a", { href: address("new-job") }, "New job");
  return empty(
    text,
    [
      "Once an administrator has made a JobQueue, a job joins it with the label ",
      h("code", "berth.dev/queue"),
      ".",
    ],
    !isExport && [form, " writes such a job for you."],
  );
}

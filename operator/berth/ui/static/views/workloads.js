// A namespace's waiting, running and ended work.

import { address, remember } from "../address.js";
import { about, ask } from "../api.js";
import { fill, h } from "../dom.js";
import { follow } from "../follow.js";
import { badge, empty, field, heading, table, workloadLink } from "../parts.js";
import { counted, seconds, some, span } from "../words.js";

const HEADINGS = ["Workload", "State", "Queue", ">GPUs", "Place", ">Waited", ">Ran", ">Left", "Detail"];
const NAMESPACES_LISTED = 40;

export function workloads(query, signal) {
  const namespace = query.namespace ?? about.namespace;
  const content = h("div");
  const room = {};
  const search = h("input", { type: "search", value: query.search, placeholder: "Name, state or queue" });
  const [chooser, known] = namespaceInput(namespace, signal);
  let jobs = null;
  let now = 0;

  function draw() {
    const text = search.value.trim().toLowerCase();
    const shown = jobs.filter((job) =>
      `${job.kind}/${job.name} ${job.state} ${job.queue ?? ""}`.toLowerCase().includes(text),
    );
    fill(
      content,
      shown.length
        ? h(
            "section.panel",
            table(HEADINGS, shown, (job) => cells(job, now), room),
          )
        : nothing(namespace, jobs.length),
    );
  }

  chooser.addEventListener(
    "change",
    () => (location.hash = address("workloads", { namespace: chooser.value.trim() })),
  );
  search.addEventListener("input", () => {
    remember({ search: search.value });
    if (jobs) draw();
  });
  const take = (report, asOf) => {
    [jobs, now] = [report.jobs, asOf];
    draw();
  };
  const region = follow("workloads", { namespace }, { signal, content, draw: take });
  return [
    heading("Workloads", field("Namespace", chooser), known, field("Search", search)),
    others(namespace, signal),
    region,
  ];
}

/** A few namespaces are quicker to click than to type. */
function others(shown, signal) {
  const links = h("nav.chips.namespaces", { "aria-label": "Namespaces" });
  const link = (namespace) =>
    h(
      "a",
      { href: address("workloads", { namespace }), "aria-current": namespace === shown && "page" },
      namespace,
    );
  const draw = ({ report }) =>
    fill(links, report.length > 1 && report.length <= NAMESPACES_LISTED && report.map(link));
  ask("namespaces", {}, { signal }).then(draw, () => {});
  return links;
}

/** It takes any name, since a user may have rights in namespaces that they can't list. */
export function namespaceInput(value, signal) {
  return [
    h("input", { name: "namespace", list: "namespaces", value, autocomplete: "off", spellcheck: "false" }),
    suggestions("namespaces", signal),
  ];
}

export function suggestions(name, signal) {
  const list = h("datalist", { id: name });
  ask(name, {}, { signal }).then(
    ({ report }) =>
      fill(
        list,
        report.map((value) => h("option", { value })),
      ),
    () => {},
  );
  return list;
}

export function gpusOf({ gpus, shares }) {
  return gpus === null ? "?" : [gpus, shares && counted(shares, "share")].filter(Boolean).join(" + ") || "0";
}

export function timeOf(seconds) {
  return seconds === null ? "–" : seconds < 0 ? "overdue" : span(seconds);
}

export function startOf({ estimatedStart }, now) {
  if (!estimatedStart) return "unknown";
  const ahead = seconds(estimatedStart) - now;
  return ahead >= 1 ? `in ${span(ahead)}` : "now";
}

function cells(job, now) {
  return [
    [workloadLink(job.kind, job.namespace, job.name), h(".dim", job.kind)],
    badge(job.state),
    job.queue ?? "–",
    gpusOf(job),
    h(".place", some(job.nodes, 2) || "–"),
    ...[job.waitedSeconds, job.ranSeconds, job.leftSeconds].map(timeOf),
    h(".detail", job.estimatedStart && `should start ${startOf(job, now)}; `, job.detail),
  ];
}

function nothing(namespace, hidden) {
  if (hidden) return empty("No workload matches", "Change the search.");
  const form = h("a", { href: address("new-job", { namespace }) }, "write a new job");
  return empty(`Nothing runs or waits in ${namespace}`, ["Choose another namespace above, or ", form, "."]);
}

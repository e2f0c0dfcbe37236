// One workload: why it waits and what would start it, its members, and its history.

import { address } from "../address.js";
import { about } from "../api.js";
import { fill, h } from "../dom.js";
import { follow } from "../follow.js";
import { badge, copyable, nodeLink, panel, stat, table, workloadLink } from "../parts.js";
import { clock, moment, seconds, span } from "../words.js";
import { gpusOf, startOf, timeOf } from "./workloads.js";

// Each answer runs the scheduler on a copy of the whole cluster.
const WHY_PAUSE_SECONDS = 30;

export function workload({ namespace = about.namespace, kind = "Pod", name = "" }, signal) {
  const subject = { namespace, kind, name };
  const [state, related, facts, why, details] = [h("span"), h("span"), h("div"), h("div"), h("div")];
  const room = {};
  let asking = null;
  let known = null;

  function askWhy() {
    asking?.abort();
    asking = new AbortController();
    const content = h("div");
    const draw = (report, asOf) =>
      fill(content, h("p.dim", `As of ${clock(asOf, { second: "2-digit" })}`), explanation(name, report));
    const options = {
      signal: AbortSignal.any([signal, asking.signal]),
      content,
      draw,
      pause: WHY_PAUSE_SECONDS,
      minor: true,
    };
    fill(why, follow("why", subject, options));
  }

  function draw(report, now) {
    const { job } = report;
    // The state is Running while any pod runs. A pod's every change would ask too often for a sweep.
    const pending = report.pods.filter((pod) => pod.phase === "Pending");
    const kinds = [pending.some((pod) => pod.node), pending.some((pod) => !pod.node)];
    const standing = [job?.state, kinds, report.history.at(-1)?.time].join();
    if (known && known !== standing) askWhy();
    known = standing;
    fill(state, job && badge(job.state));
    fill(
      related,
      report.related.map(([each, called]) => [
        " · ",
        workloadLink(each, namespace, called, `${each} ${called}`),
      ]),
    );
    fill(facts, job && figures(job, now));
    fill(details, members(report.pods, namespace, now, room), history(report.history), terms(report.terms));
  }

  function gone() {
    for (const each of [state, related, facts]) fill(each);
    known = "Deleted";
    askWhy();
  }

  askWhy();
  const again = about.mode === "live" && h("button.quiet", { type: "button", onclick: askWhy }, "Ask again");
  return [
    h(
      ".heading",
      h(
        "div",
        h("h1", name, state),
        h("p.dim", `${kind} in `, h("a", { href: address("workloads", { namespace }) }, namespace), related),
      ),
    ),
    facts,
    h(
      ".columns",
      h("section.panel.why", h(".line", h("h2", "Why"), again), why),
      follow("workload", subject, { signal, content: details, draw, gone }),
    ),
  ];
}

function figures(job, now) {
  return h(
    ".stats.row",
    stat("GPUs", gpusOf(job)),
    stat("Queue", job.queue ?? "–"),
    stat("Waited", timeOf(job.waitedSeconds)),
    job.state === "Waiting"
      ? stat("Should start", startOf(job, now))
      : [stat("Ran", timeOf(job.ranSeconds)), stat("Left", timeOf(job.leftSeconds))],
  );
}

function explanation(name, { summary, blockers, suggestions, rest }) {
  const sections = (lines) =>
    lines.map((line) => (line.under.length ? [h("h3", line.text), outline(line.under)] : h("p", line.text)));
  return [
    h("p.summary", h("b", name), ` ${summary}`),
    h(".warn", sections(blockers)),
    h(".good", sections(suggestions)),
    sections(rest),
  ];
}

function outline(lines) {
  const item = ({ text, command, under }) =>
    h("li", command ? copyable(text, "the command") : h("span", text), under.length > 0 && outline(under));
  return h("ul.outline", lines.map(item));
}

function members(pods, namespace, now, room) {
  const row = ({ name, phase, node, role, created }) => [
    [workloadLink("Pod", namespace, name), role && h(".dim", role)],
    badge(phase),
    node ? nodeLink(node) : "–",
    created ? span(now - seconds(created)) : "–",
  ];
  return panel(
    "Members",
    pods.length
      ? table(["Pod", "Phase", "Node", ">Age"], pods, row, room)
      : h("p.dim", "It has no pods. A queued job gets them when it is released."),
  );
}

function history(entries) {
  const item = ({ time, event, cause, message }) =>
    h("li", h("b", event), ` ${cause}`, h(".dim", moment(seconds(time)), message && ` · ${message}`));
  return panel(
    "History",
    entries.length
      ? h("ol.history", entries.toReversed().map(item))
      : h("p.dim", "No release, restart or requeue is on record."),
  );
}

function terms(marks) {
  const entries = Object.entries(marks);
  return (
    entries.length > 0 &&
    panel(
      "Labels and annotations",
      h(
        "dl.terms",
        entries.map(([key, text]) => [h("dt", key), h("dd", text)]),
      ),
    )
  );
}

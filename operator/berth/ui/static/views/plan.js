// A plan: what would start, wait and be evicted.

import { about, ask, Failure } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, failurePanel, loading, longList, stat } from "../parts.js";
import { counted, moment, number, some, span } from "../words.js";

/** Fills `region` with the plan, unless `signal` ends it first. */
export async function showPlan(region, yaml, query, signal) {
  fill(region, loading("Running the scheduler on a copy of the cluster…"));
  try {
    const body = new Blob([yaml]);
    if (body.size > about.maxPasteBytes) {
      throw new Failure(
        "refused",
        `the YAML is over the limit of ${about.maxPasteBytes / 2 ** 20} MiB; give it to berth plan -f`,
      );
    }
    const { report, asOf } = await ask("plan", query, { signal, body });
    fill(region, plan(report, asOf));
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Failure)) throw error;
    fill(region, failurePanel(error));
  }
}

function plan(
  { changes, starts, waiting, evictions, stops, warnings, notModelled, problems, alreadyWaiting },
  asOf,
) {
  const pods = (entries) => entries.reduce((all, each) => all + (each.pods.length ?? each.pods), 0);
  const figure = (label, entries, tone) =>
    stat(label, number(pods(entries)), pods(entries) === 1 ? "pod" : "pods", entries.length ? tone : "plain");
  const message = (each) => [title(each), each.message];
  return h(
    ".plan",
    section("Left out, so the plan is incomplete", "bad", problems, problem),
    // Four zeros would say that input which was never read is harmless.
    changes.some((each) => each.action !== "skipped") &&
      h(
        ".stats.row",
        figure("Start", starts, "good"),
        figure("Wait", waiting, "warn"),
        figure("Evicted", evictions, "bad"),
        figure("Stop", stops, "plain"),
      ),
    section("Would start", "good", starts, (each) => [title(each), seats(each.pods)]),
    section("Would wait", "warn", waiting, (each) => [
      title(each),
      `${counted(each.pods, "pod")}: ${each.message}`,
      estimate(each),
    ]),
    section("Would be evicted", "bad", evictions, stopping),
    section("Would stop", "plain", stops, stopping),
    section("Warnings", "warn", warnings, message),
    section("Not modelled", "plain", notModelled, message),
    section("The change", "plain", changes, change),
    h(
      "p.dim",
      `Planned on the cluster as of ${moment(asOf)}. `,
      alreadyWaiting > 0 && `Waiting already: ${counted(alreadyWaiting, "workload")}. `,
      "Nothing was changed.",
    ),
  );
}

function section(heading, tone, entries, lines) {
  const item = (entry) =>
    h(
      "li",
      lines(entry)
        .filter(Boolean)
        .map((line) => h("div", [line])),
    );
  return (
    entries.length > 0 &&
    h(
      `section.outcome.${tone}`,
      h("h3", heading),
      longList(entries, {}, (shown) => h("ul", shown.map(item))),
    )
  );
}

function title({ kind, namespace, name }) {
  return name && [h("span.dim", `${kind} `), h("b", namespace ? `${namespace}/${name}` : name)];
}

function change(each) {
  // Such a kind is applied like any other, and only the plan passes over it.
  return [[title(each), " ", badge(each.action === "skipped" ? "not planned" : each.action, "plain")]];
}

function seats(pods) {
  const places = [...Map.groupBy(pods, (pod) => pod.node)].map(([node, seated]) => {
    const cards = [...new Set(seated.flatMap((pod) => pod.gpus))].sort((a, b) => a - b);
    const devices = seated.flatMap((pod) => pod.devices).map((device) => device.split("/").at(-1));
    return `${counted(seated.length, "pod")} on ${node}${cards.length ? ` (GPU ${cards.join(", ")})` : ""}${devices.length ? ` (${some(devices)})` : ""}`;
  });
  return some(places, 6) + delay(pods);
}

function delay(pods) {
  const seconds = pods.reduce((latest, pod) => Math.max(latest, pod.afterSeconds), 0);
  return seconds >= 5 ? `, after about ${seconds} s` : "";
}

function estimate({ estimatedSeconds, estimateIsPrediction }) {
  return (
    estimatedSeconds !== null &&
    `${estimateIsPrediction ? "Predicted" : "Estimated"} to start in ${span(estimatedSeconds)}`
  );
}

function stopping(each) {
  const { pods, cause, beneficiary } = each;
  const winner = beneficiary && !cause.includes(beneficiary) ? ` (${beneficiary})` : "";
  return [
    title(each),
    `${some(
      pods.map((pod) => `${pod.name} on ${pod.node}`),
      6,
    )}, ${cause}${winner}${delay(pods)}`,
  ];
}

function problem({ file, line, object, field, cause }) {
  const place = line ? `Line ${line}` : file === "--drain" ? "The drain" : "The YAML";
  return [h("b", [place, object].filter(Boolean).join(", ")), [field, cause].filter(Boolean).join(": ")];
}

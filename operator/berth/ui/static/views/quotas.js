// The tree of quotas: guarantee, use, borrowing, what waits, and past use.

import { address } from "../address.js";
import { isExport } from "../api.js";
import { fill, h, percent } from "../dom.js";
import { follow } from "../follow.js";
import { empty, heading, legend, table } from "../parts.js";
import { number, sentence } from "../words.js";

const HEADINGS = [
  "Quota",
  "Resource",
  "",
  ">Guaranteed",
  ">Max",
  ">Used",
  ">Borrowed",
  ">Waiting",
  ">Borrowed lately",
];
const NAMESPACES_LISTED = 3;
const IN_BYTES = /memory$|storage$|^hugepages-/;

export function quotas(query, signal) {
  const content = h("div");
  const room = { rows: 300 };

  function draw({ roots, namespace, numbers }) {
    if (!roots.length) {
      fill(content, noQuotas(namespace));
      return;
    }
    const lines = roots.flatMap((root) => linesOf(root, 0));
    fill(
      content,
      key(),
      h(
        "section.panel.quotas",
        table(HEADINGS, lines, (line) => cells(line, numbers), room),
      ),
      footnote(),
    );
  }

  return [heading("Quotas"), follow("quotas", {}, { signal, content, draw })];
}

function linesOf(branch, depth) {
  const resources = Object.keys(branch.resources);
  const own = (resources.length ? resources : [""]).map((resource, place) => ({
    branch,
    depth,
    resource,
    first: !place,
  }));
  return [...own, ...branch.children.flatMap((child) => linesOf(child, depth + 1))];
}

function cells({ branch, depth, resource, first }, numbers) {
  const name = first && title(branch, depth);
  if (!resource) return [name, h("span.dim", "no limits"), ...HEADINGS.slice(2).map(() => "")];
  const figures = branch.resources[resource];
  const amount = (text, tone) =>
    text === null || text === "0" ? h("span.dim", text ?? "–") : h(tone ? `b.${tone}` : "span", text);
  const aside = (text) => h(".dim", text);
  const lent = branch.lendingLimit[resource];
  return [
    name,
    resource,
    bar(figures, numbers),
    [amount(figures.guaranteed), lent && aside(`lends ${lent}`)],
    amount(figures.max),
    [amount(figures.used), numbers[figures.held] > 0 && aside(`+${figures.held} held`)],
    amount(figures.borrowed, "borrowed"),
    amount(figures.waiting, "waits"),
    past(resource, branch.pastBorrowedHours?.[resource]),
  ];
}

function title({ name, namespaces, weight, fault, current }, depth) {
  const link = (namespace) =>
    isExport ? namespace : h("a", { href: address("workloads", { namespace }) }, namespace);
  const rest = namespaces.length - NAMESPACES_LISTED;
  return h(
    depth ? ".quota.child" : ".quota",
    { style: { "--depth": depth } },
    h("b", name),
    weight !== 1 && h("span.dim", ` weight ${weight}`),
    h(
      ".dim",
      namespaces.length > 0 && "in ",
      namespaces.slice(0, NAMESPACES_LISTED).map((each, place) => [place > 0 && ", ", link(each)]),
      rest > 0 && ` and ${rest} more`,
    ),
    fault && h(".fault", sentence(fault)),
    !current && h(".fault", "The operator has not seen this version of it."),
  );
}

function bar(figures, numbers) {
  const { guaranteed, max, used, borrowed, waiting, held } = Object.fromEntries(
    Object.entries(figures).map(([name, text]) => [name, numbers[text] ?? 0]),
  );
  const whole = Math.max(guaranteed, max, used + held + waiting) || 1;
  // Held room counts as borrowed too, and is drawn apart.
  const lent = Math.max(0, borrowed - held);
  const piece = (kind, size) => size > 0 && h(`i.piece.${kind}`, { style: { width: percent(size / whole) } });
  const mark = (kind, size) => h(`i.limit.${kind}`, { style: { left: percent(size / whole) } });
  return h(
    ".usage",
    { "aria-hidden": "true" },
    [piece("own", used - lent), piece("lent", lent), piece("kept", held), piece("asked", waiting)],
    guaranteed > 0 && mark("least", guaranteed),
    figures.max !== null && mark("most", max),
  );
}

function past(resource, hours) {
  if (typeof hours !== "number") return h("span.dim", "–");
  const [amount, unit] = IN_BYTES.test(resource) ? [number(hours / 2 ** 30), "GiB-h"] : [number(hours), "h"];
  return amount === "0" ? h("span.dim", amount) : `${amount} ${unit}`;
}

function key() {
  const sample = (classes) => h("span.usage.sample", h(`i.${classes}`));
  return legend(
    [sample("piece.own"), "Used"],
    [sample("piece.lent"), "Borrowed"],
    [sample("piece.kept"), "Held for pods to come"],
    [sample("piece.asked"), "Waiting"],
    [sample("limit.least"), "Guarantee"],
    [sample("limit.most"), "Max"],
  );
}

function footnote() {
  return h(
    "p.dim",
    "What is borrowed can be reclaimed. Past borrowing is in resource-hours that fade; ",
    h("code", "berth usage"),
    " has GPU-hours for any period.",
  );
}

function noQuotas(namespace) {
  return empty(
    namespace ? `No ElasticQuota lists ${namespace}` : "There is no ElasticQuota",
    "Work runs wherever there is room, and has no guarantee.",
    "An administrator gives a team one with an ElasticQuota that lists its namespaces, with min and max.",
  );
}

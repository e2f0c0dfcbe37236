// Every node and card, by team.

import { address, remember } from "../address.js";
import { isExport } from "../api.js";
import { fill, h, percent } from "../dom.js";
import { follow } from "../follow.js";
import { empty, field, heading, legend, panel, select, stat, table } from "../parts.js";
import { teamMark, teams } from "../teams.js";
import { Windowed } from "../windowed.js";
import { counted, number } from "../words.js";
import { boxHeight, isClosed, isHeld, isIdle, nodeBox, nodeDetails, partsOf, tileBox } from "./node.js";

const GPU = "nvidia.com/gpu";
const GROUPINGS = [
  ["", "Nothing"],
  ["zone", "Zone"],
  ["rack", "Rack"],
  ["model", "Model"],
  ["tier", "Tier"],
];
const FILTERS = [
  ["", "All nodes", () => true],
  [
    "free",
    "With a free card",
    (node) => !isClosed(node) && node.tiles.some((tile) => !tile.parts && !tile.fault),
  ],
  ["idle", "With idle cards", (node) => node.tiles.flatMap(partsOf).some(isIdle)],
  ["held", "With held room", (node) => node.held],
  ["faults", "With faults", (node) => node.down || node.problems || node.tiles.some((tile) => tile.fault)],
  ["maintenance", "Cordoned or with maintenance", (node) => node.cordoned || node.maintenance],
];
const [BOX_PIXELS, TITLE_PIXELS, TEAMS_LISTED] = [272, 44, 12];
const byName = new Intl.Collator("en", { numeric: true }).compare;

export function cluster(query, signal) {
  const state = { group: "", show: "", search: "", node: "", ...query };
  const [summary, key, nothing, count] = [
    h("div"),
    h(".key"),
    h("div"),
    h("span.dim.count", { role: "status" }),
  ];
  const details = h("aside.details", { tabindex: -1, "aria-label": "The chosen node", hidden: true });
  const grid = new Windowed(signal);
  const search = h("input", {
    type: "search",
    value: state.search,
    placeholder: "Node, pod, team or model",
    oninput: () => change({ search: search.value }),
  });
  const chooser = (name, options) =>
    select(options, state[name], { name, onchange: (event) => change({ [name]: event.target.value }) });
  const map = h(
    "div",
    h(
      ".toolbar",
      field("Search", search),
      field("Group by", chooser("group", GROUPINGS)),
      field("Show", chooser("show", FILTERS)),
      count,
    ),
    key,
    h(".split", h(".grow", nothing, grid.element), details),
  );
  let nodes = null;
  let rows = [];
  let columns = 0;

  function change(changes) {
    Object.assign(state, changes);
    remember(changes);
    arrange();
  }

  function choose(name) {
    const previous = state.node;
    change({ node: name === previous ? "" : name });
    reveal(name || previous);
    (state.node ? details : grid.find(previous))?.focus({ preventScroll: true });
  }

  function reveal(name) {
    const index = rows.findIndex((row) => row.nodes?.some((node) => node.name === name));
    if (index >= 0) grid.reveal(index);
  }

  const columnsThatFit = () => Math.max(1, Math.floor(grid.element.clientWidth / BOX_PIXELS));

  function arrange() {
    const chosen = nodes.find((node) => node.name === state.node);
    details.hidden = !chosen;
    fill(details, chosen && nodeDetails(chosen, () => choose("")));
    const { shown, matters } = filtered(nodes, state);
    const box = (node) =>
      nodeBox(node, { chosen: node === chosen, choose, matters: (part) => matters(node, part) });
    columns = columnsThatFit();
    rows = rowsOf(shown, state.group, columns, box);
    count.textContent =
      shown.length < nodes.length ? `${number(shown.length)} of ${counted(nodes.length, "node")}` : "";
    fill(
      nothing,
      state.node && !chosen && h("p.note", `There is no node ${state.node}.`),
      !shown.length && empty("No node matches", "Change the search, or show all nodes."),
    );
    grid.setRows(rows);
  }

  function draw(fleet) {
    map.hidden = !fleet.nodes.length;
    if (map.hidden) {
      fill(summary, fleet.sumsOnly ? sums(fleet) : noNodes());
      return;
    }
    const first = !nodes;
    const shared = {
      name: "Reached from several nodes",
      shared: true,
      pods: 0,
      tiles: fleet.shared,
      zone: "",
      rack: "",
      model: "",
      tier: "",
    };
    nodes = [
      ...fleet.nodes.sort((a, b) => !a.tiles.length - !b.tiles.length || byName(a.name, b.name)),
      ...(fleet.shared.length ? [shared] : []),
    ];
    const use = useByTeam(fleet);
    fill(summary, h(".overview", figures(fleet), freeByModel(fleet.models)));
    fill(
      key,
      teamList(use, (name) => change({ search: (search.value = search.value === name ? "" : name) })),
      states(),
    );
    arrange();
    if (first) reveal(state.node);
  }

  addEventListener("resize", () => nodes && columns !== columnsThatFit() && arrange(), { signal });
  addEventListener("keydown", (event) => event.key === "Escape" && nodes && state.node && choose(""), {
    signal,
  });
  return [heading("Cluster"), follow("cluster", {}, { signal, content: [summary, map], draw })];
}

function filtered(nodes, { search, show }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const ofNode = (node) => `${node.name} ${node.model} ${node.zone} ${node.rack} ${node.tier}`.toLowerCase();
  const ofPart = (part) => `${part.namespace}/${part.name} ${teams.of(part.namespace).name}`.toLowerCase();
  const has = (text) => words.every((word) => text.includes(word));
  const matters = (node, part) => !words.length || has(`${ofNode(node)} ${ofPart(part)}`);
  const found = (node) =>
    has(ofNode(node)) || node.tiles.some((tile) => partsOf(tile).some((part) => matters(node, part)));
  const wanted = (FILTERS.find(([name]) => name === show) ?? FILTERS[0])[2];
  return { shown: nodes.filter((node) => wanted(node) && (!words.length || found(node))), matters };
}

function rowsOf(nodes, grouping, columns, box) {
  const grouped = GROUPINGS.some(([name]) => name && name === grouping);
  const groups = [...Map.groupBy(nodes, (node) => (grouped ? node[grouping] : ""))];
  const rows = [];
  for (const [value, members] of groups.sort(([a], [b]) => !a - !b || byName(a, b))) {
    const title = () =>
      h("h2.group", value || `No ${grouping}`, h("span.dim", counted(members.length, "node")));
    if (grouped) rows.push({ height: TITLE_PIXELS, draw: title });
    for (let start = 0; start < members.length; start += columns) {
      const row = members.slice(start, start + columns);
      const draw = () => h(".nodes", { style: { "--columns": columns } }, row.map(box));
      rows.push({ nodes: row, height: Math.max(...row.map(boxHeight)), draw });
    }
  }
  return rows;
}

/** The teams that hold anything, those with the most first. */
function useByTeam(fleet) {
  const byNamespace = new Map();
  for (const tile of [...fleet.nodes.flatMap((node) => node.tiles), ...fleet.shared]) {
    for (const { namespace, size } of partsOf(tile))
      byNamespace.set(namespace, (byNamespace.get(namespace) ?? 0) + size);
  }
  teams.learn(fleet.teams, byNamespace.keys());
  const use = new Map();
  for (const [namespace, size] of byNamespace)
    use.set(teams.of(namespace), (use.get(teams.of(namespace)) ?? 0) + size);
  return [...use.keys()]
    .filter((team) => team.name)
    .sort((a, b) => use.get(b) - use.get(a) || byName(a.name, b.name));
}

function teamList(listed, pick) {
  const chip = (team) =>
    h("button.chip", { type: "button", onclick: () => pick(team.name) }, teamMark(team), team.name);
  const rest = listed.length - TEAMS_LISTED;
  return h(
    ".chips",
    listed.slice(0, TEAMS_LISTED).map(chip),
    rest > 0 && h("span.dim", `and ${number(rest)} more`),
  );
}

function states() {
  const sample = (more, part) =>
    tileBox({
      kind: "card",
      label: "",
      model: "",
      parts: part && [{ size: 1, namespace: "", ...part }],
      ...more,
    });
  return legend(
    [sample(), "Free"],
    [sample({}, { size: 0.5 }), "Share"],
    [sample({ kind: "mig" }, {}), "MIG"],
    [sample({ kind: "device" }, {}), "Other device"],
    [sample({}, { kind: "PodGroup" }), "Held"],
    [sample({}, { idleSeconds: 0 }), "Idle"],
    [sample({ fault: "failed" }), "Out of service"],
  );
}

function booked({ totals }) {
  const { total = 0, used = 0 } = totals[GPU] ?? {};
  const value = [number(used), h("small", ` of ${number(total)}`)];
  return stat(
    "GPUs booked",
    value,
    h(".meter", h("i", { style: { width: percent(total && Math.min(1, used / total)) } })),
  );
}

function figures(fleet) {
  const { nodes, totals, gpusHeld, idlePods } = fleet;
  const failed = totals[GPU]?.unhealthy ?? 0;
  const others = Object.entries(totals).filter(([name]) => name !== GPU);
  const closed = nodes.filter(isClosed).length;
  const rooms = nodes.flatMap((node) => node.tiles.flatMap(partsOf)).filter(isHeld);
  return h(
    ".stats",
    booked(fleet),
    stat("Nodes", number(nodes.length), closed ? `${number(closed)} out of service` : "all in service"),
    stat(
      "Other devices booked",
      number(sum(others, "used")),
      others.length ? `of ${number(sum(others, "total"))}` : "there are none",
    ),
    stat(
      "GPUs held",
      number(gpusHeld),
      `for ${counted(new Set(rooms.map((part) => `${part.namespace}/${part.name}`)).size, "gang")}`,
    ),
    stat("Idle pods", number(idlePods), "where an agent measures", idlePods ? "warn" : "plain"),
    stat("Failed GPUs", number(failed), "or disabled", failed ? "bad" : "plain"),
  );
}

function sum(totals, figure) {
  return totals.reduce((all, [, total]) => all + total[figure], 0);
}

function freeByModel(models) {
  const row = ({ model, free, total, mostOnANode, largestShareMiB }) => [
    h("b", model),
    h(".meter.free", h("i", { style: { width: percent(total && free / total) } })),
    `${number(free)} of ${number(total)}`,
    number(mostOnANode),
    largestShareMiB ? `${number(largestShareMiB / 1024)}Gi` : "–",
  ];
  const headings = ["Model", "", ">Free", ">Most on a node", ">Largest share"];
  return h(
    "section.panel.models",
    { tabindex: 0, "aria-label": "Free GPUs by model" },
    models.length ? table(headings, models, row) : h("p.dim", "No node has a GPU."),
    models
      .filter((each) => each.byClaim)
      .map(({ model, byClaim, total }) =>
        h(".dim", `${model}: DRA offers ${number(byClaim)} of ${number(total)}, which may take a claim`),
      ),
  );
}

function sums(fleet) {
  const own = h("a", { href: address("workloads") }, "Workloads");
  return [
    h(
      ".overview",
      h(".stats.few", booked(fleet), stat("GPUs held", number(fleet.gpusHeld), "for pods to come")),
      freeByModel(fleet.models),
    ),
    panel(
      "You see the sums",
      h(
        "p",
        "Nodes and other teams' pods take the ClusterRole berth-reader.",
        !isExport && [" Your own work is under ", own, "."],
      ),
    ),
  ];
}

function noNodes() {
  return empty(
    "The cluster has no nodes",
    "Each node shows here as it joins, with its cards and who holds them.",
    ["For a cluster to try Berth on, run ", h("code", "berth sandbox up"), "."],
  );
}

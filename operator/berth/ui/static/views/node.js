// One node: as a box of tiles, and in full.

import { address } from "../address.js";
import { isExport } from "../api.js";
import { h, percent } from "../dom.js";
import { badge, workloadLink } from "../parts.js";
import { teams } from "../teams.js";
import { clock, counted, DAY, moment, number, seconds, sentence, shortened, span } from "../words.js";

const TILES_IN_A_LINE = 8;
// As in cluster.css.
const [FRAME_PIXELS, LINE_PIXELS] = [74, 44];
// What fits in a box. The name is in larger letters than the model.
const [LINE_LETTERS, NAME_LETTERS] = [35, 21];
// A smaller part has no room for letters.
const LETTERED = 0.24;

export const partsOf = (tile) => tile.parts ?? [];
export const isHeld = (part) => part.kind === "PodGroup";
export const isIdle = (part) => part.idleSeconds !== undefined;
export const isClosed = (node) => Boolean(node.down || node.cordoned || node.maintenance?.begun);

export function boxHeight(node) {
  return FRAME_PIXELS + LINE_PIXELS * Math.max(1, Math.ceil(node.tiles.length / TILES_IN_A_LINE));
}

/** `matters(part)` is false for the parts that a search leaves pale. */
export function nodeBox(node, { chosen, choose, matters }) {
  const kinds = [
    node.tiles.some((tile) => tile.kind === "mig") && "MIG",
    node.tiles.some((tile) => tile.dra) && "DRA",
  ];
  const holders = new Set(node.tiles.flatMap(partsOf).map((part) => teams.of(part.namespace).name));
  const failed = node.tiles.filter((tile) => tile.fault).length;
  const label = [
    node.name,
    node.model,
    counted(node.pods, "pod"),
    ...holders,
    failed && `${failed} out of service`,
  ];
  const flags = flagsOf(node);
  const name = node.shared ? node.name : shortened(node.name, NAME_LETTERS);
  return h(
    isClosed(node) ? "button.node.closed" : "button.node",
    {
      type: "button",
      "data-key": node.name,
      "aria-pressed": String(chosen),
      "aria-label": [...label, ...flags.map((flag) => flag.textContent)].filter(Boolean).join(", "),
      onclick: () => choose(node.name),
    },
    h(
      "span.line",
      { title: `${node.name} ${node.model}` },
      h("b", name),
      h("span.dim", shortened(node.model, LINE_LETTERS - 1.25 * name.length)),
    ),
    node.tiles.length
      ? h(
          "span.tiles",
          node.tiles.map((tile) => tileBox(tile, matters)),
        )
      : h("span.bare", "No accelerators"),
    h(
      "span.line.foot",
      h("span.dim", [!node.shared && counted(node.pods, "pod"), ...kinds].filter(Boolean).join(" · ")),
      h("span.flags", flags),
    ),
  );
}

function flagsOf({ down, cordoned, maintenance, problems }) {
  return [
    down && badge("Down", "bad"),
    problems && badge(counted(problems.length, "problem"), "bad"),
    cordoned && badge("Cordoned", "warn"),
    maintenance &&
      badge(
        maintenance.begun ? "In maintenance" : `Maintenance ${clock(seconds(maintenance.start), DAY)}`,
        "warn",
      ),
  ].filter(Boolean);
}

export function tileBox(tile, matters = () => true) {
  const lines = [
    `${tile.label} ${tile.model}`,
    tile.fault,
    ...partsOf(tile).map((part) => `${holderName(part)} ${aboutPart(part)}`),
  ];
  const full = partsOf(tile).reduce((all, part) => all + part.size, 0) > 0.9;
  return h(
    `span.tile.${tile.kind}${tile.fault ? ".failed" : ""}${full ? ".full" : ""}`,
    { title: lines.filter(Boolean).join("\n") },
    partsOf(tile).map((part) => {
      const team = teams.of(part.namespace);
      const looks = [
        isHeld(part) && ".held",
        isIdle(part) && ".idle",
        !matters(part) && ".pale",
        part.size < 0.45 && ".thin",
      ];
      const style = { "--team": team.colour, height: percent(part.size) };
      return h(
        `span.part${looks.filter(Boolean).join("")}`,
        { style },
        part.size >= LETTERED && team.letters,
      );
    }),
  );
}

function holderName({ kind, namespace, name }) {
  return kind ? `${kind === "Pod" ? "" : `${kind} `}${namespace}/${name}` : "";
}

function aboutPart(part) {
  const facts = [
    part.note,
    isHeld(part) && "held for pods to come",
    isIdle(part) && `idle for ${span(part.idleSeconds)}`,
  ];
  return facts.filter(Boolean).join(", ");
}

export function nodeDetails(node, close) {
  const { maintenance, problems = [], held = [] } = node;
  const pods = node.tiles.flatMap(partsOf).filter((part) => part.kind === "Pod");
  const listed = new Set(pods.map(holderName));
  const place = [node.model, node.zone, node.rack, node.tier, !node.shared && counted(node.pods, "pod")];
  return [
    h(".line", h("h2", node.name), h("button.quiet", { type: "button", onclick: close }, "Close")),
    h("p.dim", place.filter(Boolean).join(" · ")),
    h(".flags", flagsOf(node)),
    maintenance &&
      h(
        "p.note",
        `Maintenance from ${moment(seconds(maintenance.start))} until ${moment(seconds(maintenance.end))}.`,
      ),
    problems.map((problem) => h("p.note.bad", sentence(problem))),
    held.map((room) =>
      h(
        "p.note",
        `${room.gpus ? `${number(room.gpus)} GPU` : "Room"} held for ${counted(room.pods, "pod")} to come of `,
        workloadLink("PodGroup", room.namespace, room.podGroup),
        ".",
      ),
    ),
    h("ul.holders", node.tiles.map(tileRow)),
    node.pods > listed.size && h("p.dim", "Pods without an accelerator are not listed."),
    !isExport &&
      !node.shared &&
      h("a.button", { href: address("what-if", { drain: node.name }) }, "What if it is drained?"),
  ];
}

function tileRow(tile) {
  const holders = partsOf(tile).map((part) => {
    const name = holderName(part);
    const linked = ["Pod", "PodGroup"].includes(part.kind)
      ? workloadLink(part.kind, part.namespace, part.name, name)
      : name;
    return h("div", linked, " ", h("span.dim", aboutPart(part)));
  });
  const title = h("div", h("b", tile.label), " ", h("span.dim", tile.model, tile.dra && " · DRA"));
  return h(
    "li",
    tileBox(tile),
    h(
      "div",
      title,
      tile.fault && h(".fault", `Out of service: ${tile.fault}`),
      holders,
      !holders.length && !tile.fault && h(".dim", "Free"),
    ),
  );
}

// What several views are made of.

import { address } from "./address.js";
import { isExport } from "./api.js";
import { fill, h } from "./dom.js";
import { number, sentence } from "./words.js";

const FAILURES = {
  locked: ["This page is locked", "Open the address that berth ui printed, with its token."],
  forbidden: [
    "You may not see this",
    "Ask an administrator for that right, or for a file of berth snapshot to open with berth ui --snapshot.",
  ],
  unreachable: ["The cluster is out of reach", "Check your network and your login."],
  stopped: ["berth ui has stopped", "Start it again, and open the address that it prints."],
};
const TONES = {
  Running: "good",
  Succeeded: "plain",
  Finished: "plain",
  Starting: "good",
  Waiting: "warn",
  Pending: "warn",
  Refused: "bad",
  Failed: "bad",
  Evicted: "bad",
};
const PAGE_OF_ROWS = 100;

export function advice(failure) {
  return FAILURES[failure.kind][1];
}

export function failurePanel(failure) {
  if (failure.kind === "refused") return h("p.note.bad", sentence(failure.message));
  const [title, remedy] = FAILURES[failure.kind];
  return empty(title, sentence(failure.message), remedy);
}

export function empty(title, ...paragraphs) {
  return h(
    ".empty",
    h("h2", title),
    paragraphs.filter(Boolean).map((each) => h(".para", each)),
  );
}

export function loading(text = "Reading…") {
  return h("p.loading", { role: "status" }, text);
}

export function heading(title, ...controls) {
  return h(".heading", h("h1", title), controls);
}

export function panel(title, ...children) {
  return h("section.panel", h("h2", title), children);
}

export function badge(text, tone = TONES[text] ?? "plain") {
  return h(`span.badge.${tone}`, text);
}

export function stat(label, value, more, tone = "plain") {
  return h(`.stat.${tone}`, h(".label", label), h(".value", value), more && h(".more", more));
}

/** An export has no page for a workload. */
export function workloadLink(kind, namespace, name, text = name) {
  return isExport ? h("span", text) : h("a", { href: address("workload", { namespace, kind, name }) }, text);
}

export function nodeLink(node) {
  return h("a", { href: address("cluster", { node }) }, node);
}

export function field(label, control, hint) {
  return h("label.field", h("span", label), control, hint && h("small", hint));
}

/** `options` are pairs of a value and its text. */
export function select(options, chosen, props = {}) {
  return h(
    "select",
    props,
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export function copyable(text, label) {
  const button = h(
    "button.quiet",
    { type: "button", "aria-label": `Copy ${label}`, "data-key": text },
    "Copy",
  );
  button.addEventListener("click", async () => {
    button.textContent = await navigator.clipboard.writeText(text).then(
      () => "Copied",
      () => "Select it to copy",
    );
  });
  return h(".copyable", h("pre", { tabindex: 0 }, text), button);
}

/** A heading that begins with ">" is for numbers. `room.rows` keeps the length through a redraw. */
export function table(headings, items, row, room = {}) {
  const cell = (tag, column, child) => h(headings[column].startsWith(">") ? `${tag}.number` : tag, [child]);
  const titles = headings.map((each, column) => cell("th", column, each.replace(">", "")));
  return longList(items, room, (shown) =>
    h(
      "table",
      h("thead", h("tr", titles)),
      h(
        "tbody",
        shown.map((item) =>
          h(
            "tr",
            row(item).map((each, column) => cell("td", column, each)),
          ),
        ),
      ),
    ),
  );
}

/** The first items, and a button for more. */
export function longList(items, room, draw, first = PAGE_OF_ROWS) {
  const list = h(".list");
  function show() {
    const rows = room.rows ?? first;
    const more = () => {
      room.rows = rows + PAGE_OF_ROWS;
      show();
    };
    const button = h(
      "button.quiet.rest",
      { type: "button", "data-key": "more", onclick: more },
      `Show more (${number(items.length - rows)} left)`,
    );
    fill(list, draw(items.slice(0, rows)), items.length > rows && button);
  }
  show();
  return list;
}

/** Each entry is a sample and what it stands for. */
export function legend(...entries) {
  return h(
    "ul.legend",
    entries.map(([sample, text]) => h("li", h("span", { "aria-hidden": "true" }, sample), text)),
  );
}

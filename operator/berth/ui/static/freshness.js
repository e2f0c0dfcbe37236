// The age of what is shown: in the header, and in a banner once it matters.

import { about } from "./api.js";
import { advice } from "./parts.js";
import { moment, sentence, span } from "./words.js";

const STALE_SECONDS = 30;

const pill = document.getElementById("freshness");
const banner = document.getElementById("banner");
let asOf = null;
let lost = null;

/** `failure` is why there is nothing newer than `time`. */
export function setFreshness(time, failure = null) {
  [asOf, lost] = [time, failure];
  draw();
}

function draw() {
  const [state, word, warning = ""] = standing();
  pill.className = state;
  pill.textContent = word;
  // A screen reader says an alert again whenever it is written.
  if (banner.textContent !== warning) banner.textContent = warning;
  banner.hidden = !warning;
  banner.className = state;
}

function standing() {
  const shown = asOf ? ` You see the cluster as it was at ${moment(asOf)}.` : "";
  if (lost)
    return [
      "lost",
      "Out of reach",
      asOf ? `${sentence(lost.message)}${shown} ${advice(lost)} The page keeps trying.` : "",
    ];
  if (!asOf) return ["", ""];
  if (about.mode !== "live") return ["saved", `As of ${moment(asOf)}`];
  const age = Date.now() / 1000 - asOf;
  if (age < STALE_SECONDS) return ["live", "Live"];
  return ["stale", `${span(age)} old`, `This is stale, and a new reading is on its way.${shown}`];
}

setInterval(draw, 1000);

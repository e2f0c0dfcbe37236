// Keeping part of a view up to date.

import { about, ask, Failure } from "./api.js";
import { fill, h } from "./dom.js";
import { setFreshness } from "./freshness.js";
import { failurePanel, loading } from "./parts.js";
import { sentence } from "./words.js";

const LEAST_PAUSE_SECONDS = 2;
// A view counts down from the time of its answer.
const REDRAW_SECONDS = 20;
const PASSING = ["unreachable", "stopped", "locked"];

/**
 * Asks until `signal` ends it, and calls `draw(report, asOf)` with what is new. `draw` fills `content`.
 * The last answer stays while the cluster is out of reach; if it is withdrawn, `gone()` is called.
 * A `minor` part leaves the banner to another.
 */
export function follow(name, query, { signal, content, draw, gone, pause = LEAST_PAUSE_SECONDS, minor }) {
  const notes = h(".notes");
  const region = h(".region", loading());
  const tell = minor ? () => {} : setFreshness;
  let shown = null;

  async function once() {
    const { report, asOf, notes: caveats, freshFor } = await ask(name, query, { signal });
    signal.throwIfAborted();
    const text = about.mode === "live" ? JSON.stringify(report) : "";
    fill(
      notes,
      caveats.map((each) => h("p.note", sentence(each))),
    );
    if (!shown) fill(region, notes, content);
    if (!shown || asOf - shown.drawn > REDRAW_SECONDS || (text !== shown.text && !isInUse(region))) {
      draw(report, asOf);
      shown = { text, drawn: asOf };
    }
    shown.asOf = asOf;
    tell(asOf);
    return freshFor;
  }

  function failed(error) {
    const passing = PASSING.includes(error.kind);
    if (!(passing && shown)) {
      if (shown) gone?.();
      shown = null;
      fill(region, failurePanel(error));
    }
    tell(shown?.asOf, passing ? error : null);
    return passing;
  }

  async function run() {
    for (let again = true; again && !signal.aborted;) {
      let rest = 0;
      again = about.mode === "live";
      try {
        rest = await once();
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof Failure)) throw error;
        again = failed(error) || again;
      }
      await sleep(Math.max(pause, rest));
    }
  }

  // Once the caller has put the region into the page.
  queueMicrotask(run);
  return region;
}

/** Drawing again would lose a click that has begun, or text that is about to be copied. */
function isInUse(region) {
  const selection = getSelection();
  return region.matches(":active") || (!selection.isCollapsed && region.contains(selection.anchorNode));
}

/** A hidden page draws no frames, and so asks nothing of the cluster. */
function sleep(seconds) {
  return new Promise((resolve) => setTimeout(() => requestAnimationFrame(resolve), 1000 * seconds));
}

// The frame: tabs, theme, and which view the address names.

import { address, current } from "./address.js";
import { about, isExport, loadAbout, takeToken } from "./api.js";
import { fill, h } from "./dom.js";
import { setFreshness } from "./freshness.js";
import { empty, failurePanel } from "./parts.js";
import { cluster } from "./views/cluster.js";
import { newJob } from "./views/new-job.js";
import { queues } from "./views/queues.js";
import { quotas } from "./views/quotas.js";
import { whatIf } from "./views/what-if.js";
import { workload } from "./views/workload.js";
import { workloads } from "./views/workloads.js";

const VIEWS = [
  { name: "cluster", title: "Cluster", open: cluster, exported: true },
  { name: "queues", title: "Queues", open: queues, exported: true },
  { name: "quotas", title: "Quotas", open: quotas, exported: true },
  { name: "workloads", title: "Workloads", open: workloads },
  { name: "workload", title: "Workload", open: workload, tab: "workloads" },
  { name: "what-if", title: "What if", open: whatIf },
  { name: "new-job", title: "New job", open: newJob },
].filter((view) => view.exported || !isExport);

const main = document.getElementById("view");
let visit = new AbortController();

async function show(event) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  setFreshness(null);
  try {
    if (takeToken(event?.oldURL) || event?.type === "storage" || !about.mode) await loadAbout();
  } catch (failure) {
    fill(main, failurePanel(failure));
    return;
  }
  if (signal.aborted) return;
  const { view: name, query } = current();
  const view = VIEWS.find((each) => each.name === name);
  document.title = `${query.name ?? view?.title ?? "No such view"} · Berth`;
  document.getElementById("source").textContent = about.name;
  fill(
    document.getElementById("tabs"),
    VIEWS.filter((each) => !each.tab).map((each) => tab(each, view)),
  );
  fill(main, view ? view.open(query, signal) : empty("There is no such view", "Choose one of those above."));
  scrollTo(0, 0);
  if (event) main.focus({ preventScroll: true });
}

function tab({ name, title }, shown) {
  return h(
    "a",
    { href: address(name), "aria-current": name === (shown?.tab ?? shown?.name) && "page" },
    title,
  );
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement.dataset;
  const preferred = () => (system.matches ? "dark" : "light");
  // A mail program may show an export without any storage.
  const storage = isExport ? null : localStorage;
  const apply = () => (root.theme = storage?.getItem("theme") ?? preferred());
  document.getElementById("theme").addEventListener("click", () => {
    root.theme = root.theme === "dark" ? "light" : "dark";
    if (root.theme === preferred()) storage?.removeItem("theme");
    else storage?.setItem("theme", root.theme);
  });
  system.addEventListener("change", apply);
  apply();
}

addEventListener("hashchange", show);
// Another tab was given a new run's token, and that run may show another cluster.
addEventListener("storage", (event) => event.key === "token" && !isExport && show(event));
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
setUpTheme();
show();

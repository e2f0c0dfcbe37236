// Paste YAML or pick a node to drain, and see what would come of it.

import { remember } from "../address.js";
import { about } from "../api.js";
import { h } from "../dom.js";
import { empty, field, heading } from "../parts.js";
import { showPlan } from "./plan.js";
import { namespaceInput, suggestions } from "./workloads.js";

const EXAMPLE = `apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 4
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: example.com/inference:1
          resources:
            limits: {nvidia.com/gpu: 1}
`;

// It outlasts a visit to another view. It may hold secrets, so it goes into no address and no storage.
let pasted = "";

export function whatIf(query, signal) {
  const yaml = h("textarea", {
    name: "yaml",
    rows: 20,
    spellcheck: "false",
    wrap: "off",
    placeholder: "What you would give to kubectl apply",
  });
  const drain = h("input", {
    name: "drain",
    list: "nodes",
    value: query.drain,
    placeholder: "None",
    autocomplete: "off",
    spellcheck: "false",
  });
  const [namespace, known] = namespaceInput(query.namespace ?? about.namespace, signal);
  const result = h(
    ".result",
    { "aria-live": "polite" },
    empty(
      "Nothing is planned yet",
      "Paste manifests, pick a node to drain, or do both. Berth runs its scheduler on a copy of the cluster, and changes nothing.",
    ),
  );
  let running = null;

  function run(event) {
    event?.preventDefault();
    running?.abort();
    running = new AbortController();
    const asked = { drain: drain.value.trim(), namespace: namespace.value.trim() };
    remember(asked);
    history.replaceState({ withYaml: Boolean(yaml.value) }, "");
    showPlan(result, yaml.value, asked, AbortSignal.any([signal, running.signal]));
  }

  // A link to a drain asks about that alone, while Back returns to all that was asked.
  yaml.value = query.drain && !history.state?.withYaml ? "" : pasted;
  yaml.addEventListener("input", () => (pasted = yaml.value));
  yaml.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run(event),
  );
  if (query.drain) run();
  const example = h(
    "button.quiet",
    { type: "button", onclick: () => (pasted = yaml.value = EXAMPLE) },
    "Use an example",
  );
  const form = h(
    "form.panel",
    { onsubmit: run },
    field("Apply this YAML", yaml),
    h(".pair", field("Default namespace", namespace), field("Drain this node", drain)),
    [known, suggestions("nodes", signal)],
    h(".actions", h("button.primary", { type: "submit" }, "Show the plan"), example),
  );
  return [heading("What if"), h(".columns.form", form, result)];
}

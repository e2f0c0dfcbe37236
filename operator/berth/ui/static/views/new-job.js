// A form for a job. It gives the plan, the command and the YAML, and submits nothing.

import { remember } from "../address.js";
import { about, ask, Failure } from "../api.js";
import { fill, h } from "../dom.js";
import { copyable, failurePanel, field, heading, loading, panel, select } from "../parts.js";
import { number, sentence } from "../words.js";
import { showPlan } from "./plan.js";
import { namespaceInput } from "./workloads.js";

const SIZES = [
  ["0", "No GPU"],
  ["25%", "A quarter of a GPU"],
  ["50%", "Half a GPU"],
  ["1", "1 GPU"],
  ["2", "2 GPUs"],
  ["4", "4 GPUs"],
  ["8", "8 GPUs"],
];
const DEFAULTS = { name: "train", image: "example.com/train:1", workers: "1", size: "1" };
const KUBERNETES = "default-scheduler";
const TYPING_MILLISECONDS = 400;

export function newJob(query, signal) {
  const page = h("div", loading());
  const none = { report: { schedulers: ["berth"], queues: [], models: [] } };
  ask("choices", {}, { signal })
    .catch((failure) => ({ ...none, notes: [failure.message] }))
    .then(({ report, notes }) => {
      if (!signal.aborted)
        fill(
          page,
          notes.map((each) => h("p.note", sentence(each))),
          editor(report, query, signal),
        );
    });
  return [heading("New job"), page];
}

function editor(choices, query, signal) {
  const form = jobForm(choices, { ...DEFAULTS, namespace: about.namespace, ...query }, signal);
  const result = h(".result");
  let running = null;
  let timer = null;

  function update() {
    running?.abort();
    running = new AbortController();
    showDraft(result, Object.fromEntries(new FormData(form)), AbortSignal.any([signal, running.signal]));
  }

  function changed({ target }) {
    remember({ [target.name]: target.value });
    clearTimeout(timer);
    timer = setTimeout(update, TYPING_MILLISECONDS);
  }

  form.addEventListener("input", (event) => event.target.matches("input") && changed(event));
  form.addEventListener("change", (event) => event.target.matches("select") && changed(event));
  update();
  return h(".columns.form", form, result);
}

function jobForm({ schedulers, queues, models }, given, signal) {
  const input = (name, props) =>
    h("input", { name, value: given[name], autocomplete: "off", spellcheck: "false", ...props });
  const menu = (name, options) => select(options, given[name], { name });
  const plainly = (values) => [...new Set(values)].map((value) => [value, value]);
  const [namespace, known] = namespaceInput(given.namespace, signal);
  const offered = models.map(({ model, free, total }) => [
    model,
    `${model} (${number(free)} of ${number(total)} free)`,
  ]);
  return h(
    "form.panel",
    { onsubmit: (event) => event.preventDefault() },
    h(".pair", field("Name", input("name")), field("Namespace", namespace), known),
    field("Image", input("image")),
    field("Command", input("command", { placeholder: "The image's own" })),
    h(
      ".pair",
      field("Scheduler", menu("scheduler", plainly([...schedulers, KUBERNETES]))),
      field("Queue", menu("queue", [["", "None"], ...plainly(queues)])),
    ),
    h(
      ".pair",
      field("Model", menu("gpu-model", [["", "Any"], ...offered])),
      field("Size of each pod", menu("size", SIZES)),
    ),
    h(
      ".pair",
      field("Workers", input("workers", { type: "number", min: 1 }), "They start together."),
      field("Run time", input("runtime", { placeholder: "Such as 2h" }), "With one, it can be backfilled."),
    ),
    h(
      ".pair",
      field("CPU of each pod", input("cpu", { placeholder: "Such as 8" })),
      field("Memory of each pod", input("memory", { placeholder: "Such as 64Gi" })),
    ),
  );
}

async function showDraft(result, { size, ...form }, signal) {
  const cards = size.endsWith("%") ? { "gpu-percent": parseInt(size) } : { gpus: Number(size) || "" };
  try {
    const { yaml, command } = await ask("draft", { ...form, ...cards }, { signal });
    const plan = h("div", { "aria-live": "polite" });
    fill(
      result,
      panel("If you submit it now", plan),
      panel("To submit it", command ? copyable(command, "the command") : byHand(form.scheduler)),
      panel("YAML", copyable(yaml, "the YAML")),
    );
    showPlan(plan, yaml, { namespace: form.namespace.trim() }, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Failure)) throw error;
    fill(result, failurePanel(error));
  }
}

function byHand(scheduler) {
  return [
    h(
      "p",
      h("code", "berth submit"),
      " always names the scheduler berth. Save the YAML, and give it to ",
      h("code", "kubectl create -f"),
      ".",
    ),
    scheduler === KUBERNETES &&
      h("p.note", `${KUBERNETES} knows nothing of Berth's gangs, models and shares.`),
  ];
}

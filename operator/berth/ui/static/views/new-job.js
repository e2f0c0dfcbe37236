// A form for a job. It gives the plan, the command and the YAML, and submits nothing.

import { remember } from "../address.js";
import { about, ask, Failure } from "../api.js";
import { fill, h } from "../dom.js";
import { copyable, failurePanel, field, heading, loading, panel, select, workloadLink } from "../parts.js";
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
  // An address may name what is not on offer. Dropping that would give a job that nobody asked for.
  const menu = (name, options) => {
    const chosen = given[name];
    const extra = chosen && !options.some(([value]) => value === chosen) ? [[chosen, chosen]] : [];
    return select([...options, ...extra], chosen, { name });
  };
  const plainly = (values) => [...new Set(values)].map((value) => [value, value]);
  const [namespace, known] = namespaceInput(given.namespace, signal);
  const offered = models.map(({ model, free, total, byClaim }) => [
    model,
    `${model} (${number(free)} of ${number(total)} free${byClaim ? "; DRA, may take a claim" : ""})`,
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
  const cards = size.endsWith("%")
    ? { "gpu-percent": size.slice(0, -1) }
    : { gpus: size === "0" ? "" : size };
  try {
    const { yaml, command } = await ask("draft", { ...form, ...cards }, { signal });
    const plan = h("div", { "aria-live": "polite" }, loading());
    fill(
      result,
      panel("If you submit it now", plan),
      panel("To submit it", command ? copyable(command, "the command") : byHand(form.scheduler)),
      panel("YAML", copyable(yaml, "the YAML")),
    );
    const [namespace, name] = [form.namespace.trim(), form.name.trim()];
    // A plan would apply the YAML to that Job, whereas submitting creates one or fails.
    const taken = await ask("workload", { namespace, kind: "Job", name }, { signal }).catch(() => null);
    if (taken) fill(plan, nameTaken(namespace, name));
    else showPlan(plan, yaml, { namespace }, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Failure)) throw error;
    fill(result, failurePanel(error));
  }
}

function nameTaken(namespace, name) {
  const link = workloadLink("Job", namespace, name, `Job ${name}`);
  return h("p.note.bad", link, " exists already. Choose another name, or delete that Job first.");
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

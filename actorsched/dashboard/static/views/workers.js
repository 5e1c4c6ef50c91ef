import { workerButtons } from "../actions.js";
import { h } from "../dom.js";
import { duration, number, percent, size } from "../format.js";
import { badge, empty, head, meter, pager, search, stateChoice, table } from "../parts.js";

export const title = "Workers";

const STATES = ["ready", "starting", "paused", "draining", "drained", "lost"];

export function render({ totals, workers, next }) {
  const none = Object.keys(totals.states).length
    ? empty("No worker matches")
    : empty(
        "No workers yet",
        "Start one with `actorsched worker`, or have them started with `actorsched alloc add`.",
      );
  const hasGpus = workers.some((it) => it.gpus.length);
  const ifPresent = (cell) => (it) => it.state !== "lost" && cell(it);
  const columns = [
    ["Worker", name, "name"],
    ["State", (it) => [badge(it.state), it.reason && h("small.reason", it.reason)], "roomy"],
    [
      "Slots",
      ifPresent((it) => meter(it.slots_used / it.slots, `${number(it.slots_used)} / ${number(it.slots)}`)),
    ],
    [
      "CPU",
      ifPresent(({ load }) => meter(load.cpu_percent / 100, `${Math.round(load.cpu_percent)}%`)),
      "extra",
    ],
    ["Memory", ifPresent(({ load }) => load.memory_total > 0 && memory(load)), "extra"],
    hasGpus && ["GPUs", (it) => h("div.gpus", it.gpus.map(gpu)), "extra"],
    ["", workerButtons, "buttons"],
  ];
  return [
    head(title, search("Search by name, host or label")),
    stateChoice(totals.states, STATES),
    h(
      "section.card.workers",
      { "aria-label": "List" },
      workers.length ? table(columns, workers, (it) => `${it.name} ${it.pid}`) : none,
    ),
    hasGpus &&
      h(
        "p.footnote.extra",
        "A GPU is blue while jobs hold it, amber while someone else's process does, and red when drained. It fills with its load.",
      ),
    pager(next),
  ];
}

function name({ name, host, labels, allocation, time_left }) {
  const notes = [
    host !== name && host,
    allocation && `Slurm job ${allocation}`,
    time_left != null && `${duration(time_left)} left`,
  ];
  return [
    h(
      "span.clipped",
      { title: name },
      h("b", name),
      labels.map((it) => h("span.tag", it)),
    ),
    h("small.clipped", notes.filter(Boolean).join(" · ")),
  ];
}

function memory({ memory_used, memory_total }) {
  return meter(memory_used / memory_total, `${size(memory_used)} / ${size(memory_total)}`);
}

function gpu({ gpu, state, reason, reserved, load }) {
  const facts = [
    `GPU ${gpu.index}`,
    gpu.model,
    reason ? `${state}: ${reason}` : reserved ? `${Math.round(100 * reserved)}% given to jobs` : "free",
    load?.percent != null && `${Math.round(load.percent)}% load`,
    load?.memory_used != null && gpu.memory && `${size(load.memory_used)} of ${size(gpu.memory)}`,
  ]
    .filter(Boolean)
    .join(", ");
  const look = { drained: "failed", busy: "drained" }[state] ?? (reserved ? "running" : "queued");
  const style = `--load: ${percent((load?.percent ?? 0) / 100)}`;
  return h(
    "span.gpu",
    { "data-state": look, style, title: facts, role: "img", "aria-label": facts },
    gpu.index,
  );
}

import { jobButtons } from "../actions.js";
import { address, changed, get } from "../api.js";
import { h } from "../dom.js";
import { duration, moment, plural, runTime, size } from "../format.js";
import { follow, logText } from "../log.js";
import {
  badge,
  card,
  choice,
  clipped,
  describe,
  empty,
  facts,
  head,
  jobLink,
  pager,
  prose,
} from "../parts.js";
import { stack, stateChoice, table, workerLink } from "../parts.js";
import { failureList } from "./jobs.js";

export const tab = "jobs";

const SHOW_OPTION = {
  time: duration,
  grace: duration,
  memory: size,
  labels: (all) => all.join(" "),
  once: () => "",
};

export async function load(query) {
  const job = await get("job", query);
  const attempt = Number(query.attempt) || job.attempts?.at(-1)?.attempt;
  return { ...job, log: attempt && (await follow(job.id, attempt)) };
}

export function render(job, query) {
  const [array, index] = job.id.split(".");
  const name = [h("span.muted", index ? [jobLink(array), `.${index}`] : job.id), " ", job.name];
  const buttons = jobButtons(job.id, job.counts ?? { [job.state]: 1 });
  return [head(name, buttons), job.is_array ? members(job) : attempts(job, query)];
}

function about(job, state) {
  const options = Object.entries(job.options).map(([name, value]) =>
    h("span.tag", `${name.replace("_", " ")} ${(SHOW_OPTION[name] ?? String)(value)}`),
  );
  const link = (ids) => [
    ids.includes("-") ? h("a", { href: address("jobs", { q: ids }) }, ids) : jobLink(ids),
    " ",
  ];
  const code = (text) => text && h("code", text);
  return facts({
    State: state,
    Command: code(job.command),
    Call: code(job.call),
    Function: job.python && `Python ${job.python}`,
    Parameters: code(job.parameters),
    Folder: code(job.cwd),
    Options: options.length && options,
    After: job.after.length && job.after.map(link),
    "After any": job.after_any.length && job.after_any.map(link),
    Stdout: code(job.output),
    Stderr: code(job.error),
    Submitted: moment(job.submitted),
  });
}

function members(array) {
  const columns = [
    ["ID", (it) => jobLink(it.id, it.span), "id"],
    ["State", (it) => badge(it.state)],
    ["Worker", (it) => workerLink(it.worker), "extra"],
    array.members.some((it) => it.parameters) && [
      "Parameters",
      (it) => h("code", clipped(it.parameters)),
      "name extra",
    ],
    [
      "Details",
      (it) => clipped([it.count > 1 && plural(it.count, "job"), it.reason].filter(Boolean).join(" · ")),
      "wide muted",
    ],
    ["Time", (it) => duration(it.run_time), "figure extra"],
    ["", (it) => it.count === 1 && jobButtons(it.id, { [it.state]: 1 }), "buttons extra"],
  ];
  const list = array.members.length
    ? table(columns, array.members, (it) => it.id)
    : empty("No member matches");
  return [
    about(array, [stack(array.counts), [describe(array.counts), array.reason].filter(Boolean).join(" · ")]),
    array.failures && card("Failures by cause", null, failureList(array.failures)),
    card("Members", stateChoice(array.counts), list),
    pager(array.next),
  ];
}

function attempts(job, query) {
  const state = [badge(job.state), " ", job.reason];
  if (!job.attempts.length) return [about(job, state), card("Attempts", null, empty("It has not started"))];
  const select = ({ attempt }) =>
    h(
      "a",
      {
        href: changed({ attempt }),
        "aria-current": attempt === job.log.attempt && "true",
        title: "Show its output",
      },
      `#${attempt}`,
    );
  const columns = [
    ["Attempt", select, "id"],
    ["Outcome", (it) => badge(it.outcome ?? "running")],
    [
      "Worker",
      (it) => [
        workerLink(it.worker),
        it.gpus && h("small", ` GPU ${it.gpus}`),
        it.allocation && h("small", ` Slurm job ${it.allocation}`),
      ],
    ],
    ["Reason", (it) => clipped(it.reason), "wide muted extra"],
    ["Started", (it) => moment(it.started), "figure extra"],
    ["Time", runTime, "figure"],
    ["CPU", (it) => duration(it.cpu_time), "figure extra"],
    [
      "Memory",
      (it) =>
        it.peak_memory ? size(it.peak_memory) : it.peak_memory_below && `< ${size(it.peak_memory_below)}`,
      "figure extra",
    ],
  ];
  const streams = choice("Stream", "stream", [
    ["both", ""],
    ["stdout", "stdout"],
    ["stderr", "stderr"],
  ]);
  const elsewhere = job.output || job.error ? "It is written to the files named above." : null;
  const text = logText(job.log, query.stream);
  return [
    about(job, state),
    card(
      "Attempts",
      null,
      table(columns, job.attempts, (it) => it.attempt),
    ),
    card(`Output of attempt ${job.log.attempt}`, streams, text || empty("No output", elsewhere)),
    text &&
      h(
        "p.footnote",
        prose(
          `\`actorsched logs ${job.id} --attempt ${job.log.attempt}\` prints all of stdout, byte for byte.`,
        ),
      ),
  ];
}

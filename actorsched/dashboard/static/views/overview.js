import { address } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { duration, moment, number, plural, sum } from "../format.js";
import { badge, card, empty, head, total, windowChoice, workerLink } from "../parts.js";
import { failureList, submissionTable } from "./jobs.js";

export const title = "Overview";

const BARS = 60;
const EVENT_STATES = {
  lost: "lost",
  drained: "drained",
  workflow_failed: "failed",
  workflow_succeeded: "succeeded",
};

export function render({ counts, totals, troubled, history, submissions, failures, events }, query) {
  const end = history.moments.at(-1).at;
  const period = { start: end - (query.window ?? 600), end };
  const more = (view, settings) => h("a", { href: address(view, settings) }, "See all");
  return [
    head(title, windowChoice()),
    tiles(counts, totals, history),
    troubled.length > 0 &&
      h("section.card.troubled", { "aria-label": "Workers that need attention" }, troubled.map(trouble)),
    h("div.pair", throughput(history, period), queue(history, period)),
    card("Latest jobs", submissions.length > 0 && more("jobs"), submissionTable(submissions)),
    h(
      "div.pair",
      card(
        "Failures by cause",
        failures && more("jobs", { state: "failed" }),
        failures ? failureList(failures) : empty("No job has failed"),
      ),
      card(
        "Events",
        null,
        events.length ? h("ul.rows", events.map(event)) : empty("Nothing has happened yet"),
      ),
    ),
  ];
}

function tile(label, value, note, href, state) {
  const name = h("span", state && h("i.dot", { "data-state": state }), label);
  return h("a.card.tile", { href }, name, h("strong", value), h("small", note));
}

function tiles(counts, totals, history) {
  const ofJobs = (label, note) => {
    const state = label.toLowerCase();
    return tile(label, number(counts[state]), note, address("jobs", { state }), state);
  };
  const others = (...states) =>
    states.filter((it) => counts[it]).map((it) => `${number(counts[it])}\u00a0${it}`);
  const left = timeLeft(counts, history);
  const finished = counts.succeeded + counts.failed;
  const share =
    finished &&
    `${((100 * counts.failed) / finished).toLocaleString("en-US", { maximumSignificantDigits: 2 })}% of those that ran`;
  const away = Object.entries(totals.states)
    .filter(([state]) => state !== "ready")
    .map(([state, n]) => `${number(n)} ${state}`);
  const gpuNote = totals.gpus_drained ? `${number(totals.gpus_drained)} drained` : "none drained";
  return h(
    "div.tiles",
    ofJobs("Running", `${number(totals.slots_used)} of ${plural(totals.slots, "slot")} in use`),
    ofJobs(
      "Queued",
      [left && `about ${duration(left)} left`, ...others("waiting", "held")].filter(Boolean).join(" · "),
    ),
    ofJobs("Succeeded", total(counts) ? `of ${plural(total(counts), "job")}` : ""),
    ofJobs("Failed", [counts.failed && share, ...others("skipped", "cancelled")].filter(Boolean).join(" · ")),
    tile(
      "Workers",
      number(totals.present),
      away.join(" · ") || (totals.present ? "all ready" : "none has joined"),
      address("workers"),
    ),
    totals.gpus + totals.gpus_drained > 0 &&
      tile("GPUs in use", `${number(totals.gpus_used)} / ${number(totals.gpus)}`, gpuNote, address("workers")),
  );
}

// At the pace of the latest steps, since the queue was last empty.
function timeLeft(counts, { moments }) {
  const latest = moments.slice(moments.findLastIndex((it) => !it.pending) + 1).slice(-60);
  const done = sum(latest.slice(1).map((it) => it.succeeded + it.failed));
  if (!counts.queued || !counts.running || done < 5) return null;
  const seconds = ((counts.queued + counts.running) * (latest.at(-1).at - latest[0].at)) / done;
  const unit = seconds < 60 ? 10 : 60;
  return Math.ceil(seconds / unit) * unit;
}

function throughput({ moments, step }, period) {
  const width = Math.max(1, Math.round((period.end - period.start) / BARS / step)) * step;
  const bins = new Map(); // On fixed boundaries, so that bars slide rather than flicker.
  moments.forEach((it, at) => {
    const from = at ? moments[at - 1].at : it.at - step;
    const key = Math.floor(from / width);
    const bin = bins.get(key) ?? { from, succeeded: 0, failed: 0 };
    bins.set(key, {
      from: bin.from,
      to: it.at,
      succeeded: bin.succeeded + it.succeeded,
      failed: bin.failed + it.failed,
    });
  });
  const whole = [...bins.values()].filter((it) => it.to - it.from >= Math.min(width / 2, step));
  const isQuick = whole.some((it) => it.succeeded + it.failed >= 2 * (it.to - it.from));
  const points = whole.map((it) => {
    const factor = (isQuick ? 1 : 60) / (it.to - it.from);
    return { ...it, succeeded: it.succeeded * factor, failed: it.failed * factor };
  });
  const series = ["succeeded", "failed"].map((state) => [state, state, state]);
  return card(
    "Throughput",
    h("small", isQuick ? "jobs a second" : "jobs a minute"),
    chart({ points, series, ...period, bars: true }),
  );
}

function queue({ moments }, period) {
  const points = moments.map((it) => ({ ...it, from: it.at, to: it.at }));
  const series = [
    ["running", "running", "running"],
    ["pending", "not started", "queued"],
  ];
  return card("Queue length", h("small", "jobs"), chart({ points, series, ...period }));
}

function trouble({ name, state, reason }) {
  return h(
    "p",
    state === "ready" ? badge("drained", "warning") : badge(state),
    workerLink(name),
    h("span.clipped", { title: reason }, reason),
  );
}

function event({ number: key, at, kind, text }) {
  const dot = h("i.dot", { "data-state": EVENT_STATES[kind] ?? "queued" });
  return h("li.event", { key }, h("time", moment(at)), dot, h("span.clipped", { title: text }, text));
}

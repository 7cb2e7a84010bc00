// Throughput, latency and the queue: each as a figure for now, above a plot of the last minutes.

import { byId, html, show, svg } from "./dom.js";
import { ago, compact, duration, number } from "./format.js";

const SPANS = [60, 120, 300]; // seconds; the shortest that holds the history is used
const [HEIGHT, TOP, FOOT] = [96, 16, 18];

const PLOTS = [
  { title: "Throughput", value: (each) => each.tokens_per_second, figure: number, unit: "tokens/s", tick: compact },
  { title: "First token", value: (each) => each.first_token_ms, figure: duration, tick: duration, dots: true },
  { title: "Between tokens", value: (each) => each.token_gap_ms, figure: duration, tick: duration },
  {
    title: "Requests",
    value: (each) => each.running + each.waiting,
    figure: number,
    note: (each) => `${number(each.running)} running, ${number(each.waiting)} waiting`,
    tick: compact,
  },
];

const holder = byId("plots");
let latest;
let pointer = null; // how far along a plot, from 0 to 1

export function drawPlots(snapshot) {
  const { at, history } = (latest = snapshot);
  const span = SPANS.find((seconds) => at - (history[0]?.at ?? at) <= seconds) ?? SPANS.at(-1);
  const along = (time) => 1 - (at - time) / span;
  const distance = (each) => Math.abs(along(each.at) - pointer);
  const pointed = pointer == null ? null : history.toSorted((one, other) => distance(one) - distance(other))[0];
  const shown = pointed ?? snapshot.traffic;
  const cards = PLOTS.map((plot) =>
    html(
      "figure",
      { class: "card" },
      html(
        "figcaption",
        {},
        html("h2", {}, plot.title),
        html("strong", {}, plot.figure(plot.value(shown)), plot.unit && html("small", {}, ` ${plot.unit}`)),
        html("small", {}, pointed ? ago(at - pointed.at) : (plot.note?.(shown) ?? "mean of the last 10 s")),
      ),
      chart(plot, snapshot, span, along, pointed),
    ),
  );
  show(holder, cards);
}

// Across, it is drawn in percent, so that it fits a card of any width.
function chart(plot, { history, recoveries }, span, along, pointed) {
  const points = history.filter((each) => along(each.at) >= 0 && plot.value(each) != null);
  const peak = Math.max(0, ...points.map(plot.value));
  const top = roundUp(peak);
  const base = HEIGHT - FOOT;
  const x = (each) => 100 * along(each.at);
  const y = (each) => base - ((base - TOP) * plot.value(each)) / top;
  const runs = plot.dots ? points.map((each) => [each]) : runsOf(history, points);
  const line = (run) => run.map((each) => `${x(each)},${y(each)}`).join(" ");
  const rule = (each, kind) => svg("line", { x1: `${x(each)}%`, x2: `${x(each)}%`, y1: TOP, y2: base, class: kind });
  const dot = (each, r) => svg("circle", { cx: `${x(each)}%`, cy: y(each), r });
  const label = `${plot.title} over the last ${span / 60} min, at most ${plot.figure(peak)} ${plot.unit ?? ""}`;
  return svg(
    "svg",
    { width: "100%", height: HEIGHT, class: "chart", role: "img", "aria-label": label },
    [TOP, (TOP + base) / 2, base].map((y) => svg("line", { x2: "100%", y1: y, y2: y, class: "grid" })),
    svg("text", { y: TOP - 4 }, peak && plot.tick(top)),
    svg("text", { y: HEIGHT - 3 }, ago(span)),
    svg("text", { x: "100%", y: HEIGHT - 3, "text-anchor": "end" }, "now"),
    svg(
      "svg",
      { viewBox: `0 0 100 ${HEIGHT}`, preserveAspectRatio: "none" },
      runs.filter((run) => run.length > 1).map((run) => [
        svg("polygon", { points: `${x(run[0])},${base} ${line(run)} ${x(run.at(-1))},${base}` }),
        svg("polyline", { points: line(run) }),
      ]),
    ),
    runs.filter((run) => run.length === 1).map(([each]) => dot(each, points.length > 30 ? 1.5 : 2.5)),
    recoveries.filter((each) => along(each.at) >= 0).map((each) => rule(each, "loss")),
    pointed && [rule(pointed, "pointer"), points.includes(pointed) && dot(pointed, 3.5)],
  );
}

// A line is broken where there was nothing to time.
function runsOf(history, points) {
  const runs = [[]];
  const drawn = new Set(points);
  for (const each of history) drawn.has(each) ? runs.at(-1).push(each) : runs.push([]);
  return runs.filter((run) => run.length);
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

function point(event) {
  const box = event.type === "pointermove" && event.target.closest(".chart")?.getBoundingClientRect();
  pointer = box ? (event.clientX - box.left) / box.width : null;
  if (latest) drawPlots(latest);
}

holder.addEventListener("pointermove", point);
holder.addEventListener("pointerleave", point);

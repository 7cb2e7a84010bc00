// The pipeline as a picture: across the page where it fits, and down it where it does not.

import { byId, html, show, svg } from "./dom.js";
import { duration, layers, oneWay, percent, share, shorten, stateOf, toneOf } from "./format.js";

const SCHEDULER = { width: 104, height: 56 };
const STAGE = { least: 140, most: 260, head: 62, pad: 12 };
const REPLICA_HEIGHT = 88;
const MOST_REPLICAS = 4; // the table has them all
const GAP = 68; // for an arrow and its label
const RETURN = 26; // for the way back to the scheduler
const TOP = 11; // for the badge
const LETTER = 7.3; // the width of one in a name

export function drawPipeline(snapshot) {
  const holder = byId("pipeline");
  const { decode, prefill } = Object.groupBy(snapshot.stages, (stage) => stage.role);
  const width = Math.max(holder.clientWidth, 1.5 * STAGE.least);
  const pictures = (stages) => chainsOf(stages).map((chain) => picture(chain, snapshot, width));
  show(
    holder,
    decode ? pictures(decode) : html("p", { class: "faint" }, "No stage yet."),
    prefill && html("h3", {}, "Prefill, for long prompts"),
    prefill && pictures(prefill),
  );
}

// There are several while executors hold different splits of the model.
function chainsOf(stages) {
  const chains = [];
  for (const stage of stages) {
    const chain = chains.find((each) => each.at(-1).layers[1] + 1 === stage.layers[0]);
    chain ? chain.push(stage) : chains.push([stage]);
  }
  return chains;
}

function picture(stages, snapshot, width) {
  const room = (width - 4 - SCHEDULER.width) / stages.length - GAP;
  const { boxes, arrows, height } = (room >= STAGE.least ? across : down)(stages, width, room);
  // The scheduler stands before the first stage and after the last.
  const ends = [[null], ...stages.map((stage) => stage.replicas.map((each) => each.name)), [null]];
  const isWhole = stages.every((stage) => stage.replicas.some((each) => !each.loading));
  const isFlowing = isWhole && stages.some((stage) => stage.replicas.some((each) => each.requests));
  const linksAt = (index) =>
    snapshot.links.filter((link) => ends[index].includes(link.sender) && ends[index + 1].includes(link.receiver));
  const [begins, finishes] = [stages[0].layers[0] === 0, stages.at(-1).layers[1] === snapshot.layer_count - 1];
  const isDrawn = (index) => (index > 0 || begins) && (index < stages.length || finishes);
  return svg(
    "svg",
    { width, height, role: "img", "aria-label": stages.map(describe).join(" "), class: isFlowing ? "flowing" : "" },
    arrows.map((arrow, index) => isDrawn(index) && drawArrow(arrow, linksAt(index))),
    drawScheduler(boxes[0], snapshot),
    stages.map((stage, index) => drawStage(stage, boxes[index + 1], snapshot.layer_count)),
  );
}

function across(stages, width, room) {
  const stageWidth = Math.min(room, STAGE.most);
  const gap = Math.min(2 * GAP, GAP + room - stageWidth);
  const left = (width - SCHEDULER.width - stages.length * (stageWidth + gap)) / 2;
  const tallest = Math.max(...stages.map(heightOf));
  const middle = TOP + tallest / 2;
  const boxes = [
    { x: left, y: middle - SCHEDULER.height / 2, ...SCHEDULER },
    ...stages.map((stage, index) => ({
      x: left + SCHEDULER.width + gap + index * (stageWidth + gap),
      y: middle - heightOf(stage) / 2,
      width: stageWidth,
      height: heightOf(stage),
    })),
  ];
  const arrows = boxes.slice(1).map(({ x }) => ({
    path: `M${x - gap} ${middle}H${x - 2}`,
    tip: [x - 2, middle, 0],
    label: [x - gap / 2, middle - 10, "middle"],
  }));
  const [from, to] = [boxes.at(-1), boxes[0]].map((box) => [box.x + box.width / 2, box.y + box.height]);
  const low = TOP + tallest + RETURN;
  arrows.push({
    path: `M${from}V${low - 10}q0 10 -10 10H${to[0] + 10}q-10 0 -10 -10V${to[1] + 2}`,
    tip: [to[0], to[1] + 2, -90],
    label: [(from[0] + to[0]) / 2, low + 17, "middle"],
  });
  return { boxes, arrows, height: low + 22 };
}

function down(stages, width) {
  const stageWidth = Math.min(width - 2 - 2 * RETURN, 1.5 * STAGE.most);
  const [middle, gap] = [width / 2, GAP / 2];
  const boxes = [{ x: middle - SCHEDULER.width / 2, y: 1, ...SCHEDULER }];
  for (const stage of stages) {
    const y = boxes.at(-1).y + boxes.at(-1).height + gap;
    boxes.push({ x: middle - stageWidth / 2, y, width: stageWidth, height: heightOf(stage) });
  }
  const arrows = boxes.slice(1).map(({ y }) => ({
    path: `M${middle} ${y - gap}V${y - 2}`,
    tip: [middle, y - 2, 90],
    label: [middle + 12, y - gap / 2 + 4, "start"],
  }));
  const [from, to] = [boxes.at(-1), boxes[0]].map((box) => [box.x + box.width, box.y + box.height / 2]);
  const side = from[0] + RETURN - 4;
  arrows.push({
    path: `M${from}H${side - 10}q10 0 10 -10V${to[1] + 10}q0 -10 -10 -10H${to[0] + 2}`,
    tip: [to[0] + 2, to[1], 180],
    label: [(side + to[0]) / 2, to[1] - 9, "middle"],
  });
  return { boxes, arrows, height: boxes.at(-1).y + boxes.at(-1).height + 2 };
}

function heightOf({ replicas }) {
  const rows = Math.max(1, Math.min(replicas.length, MOST_REPLICAS));
  return STAGE.head + rows * REPLICA_HEIGHT + (replicas.length > MOST_REPLICAS ? 24 : 0);
}

// One arrow stands for all the links between two stages, and gives the slowest one's time.
function drawArrow({ path, tip, label }, links) {
  const [slowest] = links.filter((link) => link.source).sort((one, other) => other.one_way_ms - one.one_way_ms);
  const tone = links.some((link) => link.degraded) ? "bad" : links.some((link) => link.source === "probes") ? "far" : "";
  return svg(
    "g",
    { class: `arrow ${tone}` },
    svg("path", { d: path, class: "wire" }),
    svg("path", { d: path, class: "flow" }),
    svg("path", { d: "M0 0l-8 -4.5v9z", class: "tip", transform: `translate(${tip[0]} ${tip[1]}) rotate(${tip[2]})` }),
    svg("text", { x: label[0], y: label[1], "text-anchor": label[2] }, slowest && oneWay(slowest)),
  );
}

function drawScheduler({ x, y, width, height }, { site, queue }) {
  const line = (y, kind, text) => svg("text", { x: width / 2, y, "text-anchor": "middle", class: kind }, text);
  return svg(
    "g",
    { class: "scheduler", transform: `translate(${x} ${y})` },
    svg("title", {}, site ? `The scheduler, at ${site}` : "The scheduler"),
    svg("rect", { width, height, rx: 12, class: "box" }),
    line(24, "title", "Scheduler"),
    line(42, "faint", queue.waiting ? `${queue.waiting} waiting` : `${queue.running} running`),
  );
}

function drawStage(stage, { x, y, width, height }, layerCount) {
  const inner = width - 2 * STAGE.pad;
  const [start, end] = stage.layers;
  const further = stage.replicas.length - MOST_REPLICAS;
  const kind = stage.slowest ? "slowest" : stage.replicas.length ? "" : "missing";
  return svg(
    "g",
    { class: `stage ${kind}`, transform: `translate(${x} ${y})` },
    svg("rect", { width, height, rx: 12, class: "box" }),
    svg(
      "g",
      { transform: `translate(${STAGE.pad} 0)` },
      svg("text", { y: 22, class: "faint" }, `${start === end ? "Layer" : "Layers"} ${layers(stage.layers)}`),
      svg(
        "text",
        { y: 44, class: "figure" },
        stage.replicas.length ? duration(stage.step_ms) : "Missing",
        stage.step_ms != null && inner > 130 && svg("tspan", { class: "faint" }, " a step"),
      ),
      stage.slowest && svg("rect", { x: inner - 60, y: -10, width: 60, height: 19, rx: 9.5, class: "badge" }),
      stage.slowest && svg("text", { x: inner - 30, y: 3.5, "text-anchor": "middle", class: "badge" }, "slowest"),
      bar(0, 54, inner, start / layerCount, (end + 1 - start) / layerCount),
      stage.replicas.slice(0, MOST_REPLICAS).map((each, index) => drawReplica(each, index, inner)),
      !stage.replicas.length && svg("text", { y: STAGE.head + 20, class: "faint" }, "No executor"),
      further > 0 && svg("text", { y: height - 12, class: "faint" }, `and ${further} more`),
    ),
  );
}

function drawReplica(executor, index, width) {
  const { name, node, site, ranks, state, loading } = executor;
  const place = [node, site, ranks > 1 && `${ranks} ranks`].filter(Boolean).join(" · ");
  const letters = Math.floor((width - 14) / LETTER);
  const gauge = (y, label, fraction) => [
    svg("text", { y, class: "faint" }, label),
    bar(36, y - 6, width - 74, 0, fraction),
    svg("text", { x: width, y, "text-anchor": "end" }, percent(fraction)),
  ];
  return svg(
    "g",
    { transform: `translate(0 ${STAGE.head + index * REPLICA_HEIGHT})` },
    svg("title", {}, `${name} on ${place}: ${stateOf(executor)}`),
    index && svg("line", { x2: width, y1: -1, y2: -1, class: "grid" }),
    svg("circle", { cx: 4, cy: 14, r: 4, class: toneOf(state) }),
    svg("text", { x: 14, y: 18, class: "name" }, shorten(name, letters)),
    svg("text", { x: 14, y: 35, class: "faint" }, shorten(place, letters)),
    state === "ready"
      ? gauge(56, "Busy", executor.busy)
      : svg("text", { y: 56, class: toneOf(state) }, shorten(stateOf(executor), letters)),
    loading
      ? bar(0, 68, width, 0, share(loading.done, loading.total))
      : gauge(74, "KV", share(executor.kv_used_tokens, executor.kv_tokens)),
  );
}

const bar = (x, y, width, from, fraction) => [
  svg("rect", { x, y, width, height: 4, rx: 2, class: "track" }),
  svg("rect", { x: x + from * width, y, width: fraction && Math.max(4, fraction * width), height: 4, rx: 2, class: "fill" }),
];

function describe(stage) {
  const time = stage.step_ms == null ? "" : `, ${duration(stage.step_ms)} a step`;
  const holders = stage.replicas.map((each) => each.name).join(", ") || "no executor";
  return `Layers ${layers(stage.layers)} on ${holders}${time}${stage.slowest ? ", the slowest" : ""}.`;
}

// The period step by step: the charts of cost and calls, and the small line under each outcome.

import { svgElement } from "../../shared/dom.js";
import { count, counted, exact, fixed, moment, money } from "../../shared/format.js";
import { BOTTOM, LEFT, RIGHT, TOP, emptyChart, label, picture, trace, verticalScale } from "../chart.js";

export const STEPS = 48;
const FEWEST_SLOTS = 12;
// A mark that is nearer than this to the last one with a label gets none.
const LABEL_WIDTH = 72;

const brief = new Intl.NumberFormat(undefined, { notation: "compact" }).format;

/** Lays the series out in slots, which run up to now, so that traffic is seen to have stopped. */
export function timelineOf({ points, step_seconds: seconds }, policies) {
  const length = 1000 * seconds;
  const start = Date.parse(points[0]?.start);
  const slotOf = (time) => Math.floor((new Date(time) - start) / length);
  const steps = points.map((point) => ({ slot: slotOf(point.start), ...point.figures }));
  const marks = new Map();
  const mark = (slot, text) => marks.set(slot, [...(marks.get(slot) ?? []), text]);
  let earlier = points[0]?.model_versions.slice(0, 1);
  for (const { start: time, model_versions: versions } of points.filter((point) => point.model_versions.length)) {
    for (const version of versions) if (!earlier.includes(version)) mark(slotOf(time), `Model ${version}`);
    earlier = versions;
  }
  for (const { version, changed_at: time } of policies.toReversed()) if (version > 1 && slotOf(time) >= 0) mark(slotOf(time), `Policy ${version}`);
  return { steps, marks, start, length, slots: 1 + Math.max(slotOf(Date.now()), steps.at(-1)?.slot, ...marks.keys()) };
}

/** Draws a chart over time. `shapes(x, y, pitch)` returns its data's shapes, and `describe(step)` a step's tooltip. */
function overTime({ steps, marks, start, length, slots: used }, size, { name, largest, format, shapes, describe }) {
  if (!steps.length) return emptyChart("No requests in this period.");
  const slots = Math.max(used, FEWEST_SLOTS);
  const pitch = (size.width - LEFT - RIGHT) / slots;
  const x = (slot) => LEFT + (slot + 0.5) * pitch;
  const { y, grid } = verticalScale(largest, size, format);
  let labelled = -Infinity;
  const marked = [...marks].sort(([one], [other]) => one - other).flatMap(([slot, texts]) => {
    const at = Math.min(Math.max(x(slot), LABEL_WIDTH / 2), size.width - LABEL_WIDTH / 2);
    const text = at - labelled >= LABEL_WIDTH ? label((labelled = at), TOP - 10, texts.findLast((each) => each.startsWith("Model")) ?? texts.at(-1), "middle", "mark") : "";
    return [svgElement("line", { class: "mark", x1: x(slot), x2: x(slot), y1: TOP - 6, y2: y(0) }), text];
  });
  const stepAt = new Map(steps.map((step) => [step.slot, step]));
  const tips = [...new Set([...stepAt.keys(), ...marks.keys()])].map((slot) => {
    const lines = [moment(start + slot * length), ...(stepAt.has(slot) ? describe(stepAt.get(slot)) : []), marks.get(slot)?.slice(-4).join(", ")];
    return svgElement("rect", { class: "target", x: x(slot) - pitch / 2, y: TOP, width: pitch, height: y(0) - TOP, "data-tip": lines.filter(Boolean).join("\n") });
  });
  const foot = size.height - BOTTOM + 17;
  const ends = [label(LEFT, foot, moment(start)), label(size.width - RIGHT, foot, moment(start + slots * length), "end")];
  return picture(size, name, ...grid, ...marked, ...shapes(x, y, pitch), ...ends, ...tips);
}

/** Returns [slot, value] for each step that has the measure. */
const known = (steps, measure) => steps.map((step) => [step.slot, measure(step)]).filter(([, value]) => value != null);

export function drawCost(timeline, size) {
  const lines = Object.entries({ expected: (step) => step.system_cost.expected, realised: (step) => step.system_cost.realized?.value })
    .map(([kind, measure]) => [kind, known(timeline.steps, measure)])
    .filter(([, values]) => values.length);
  return overTime(timeline, size, {
    name: "System cost over time",
    largest: Math.max(0, ...lines.flatMap(([, values]) => values.map(([, value]) => value))),
    format: exact,
    shapes: (x, y) =>
      lines.flatMap(([kind, values]) => {
        const pairs = values.map(([slot, value]) => [x(slot), y(value)]);
        return [trace(kind, pairs), svgElement("circle", { class: kind, cx: pairs.at(-1)[0], cy: pairs.at(-1)[1], r: 3 })];
      }),
    describe: ({ system_cost: { expected, realized } }) => [realized && `${fixed(realized.value)} realised`, `${fixed(expected)} expected`],
  });
}

export const drawCalls = (timeline, size) =>
  overTime(timeline, size, {
    name: "Requests and deferrals over time",
    // Even, so that the middle of the scale is a whole number.
    largest: 2 * Math.ceil(Math.max(0, ...timeline.steps.map((step) => step.requests)) / 2),
    format: brief,
    shapes: (x, y, pitch) =>
      timeline.steps.flatMap((step) =>
        ["requests", "deferred"].map((kind) => svgElement("rect", { class: kind, x: x(step.slot) - 0.36 * pitch, width: 0.72 * pitch, y: y(step[kind]), height: y(0) - y(step[kind]), rx: 1.5 })),
      ),
    describe: ({ requests, deferred, money: { spent } }) => [`${counted(requests, "request")}, ${count(deferred)} deferred`, spent > 0 && `${money(spent)} spent`],
  });

/** Returns a small line of a measure's running total. */
export function runningTotal({ steps, slots }, measure) {
  let total = 0;
  const values = known(steps, measure).flatMap(([slot, value]) => [[slot, total], [slot + 1, (total += value)]]);
  return sparkline(values.length ? [...values, [slots, total]] : [], slots, 0, "Running total");
}

/** Returns a small line of a share at each step, against any goal. */
export function shareTrend({ steps, slots }, measure, goal) {
  const values = known(steps, measure).map(([slot, value]) => [slot + 0.5, value]);
  const ends = values.length ? [[values[0][0] - 0.5, values[0][1]], ...values, [values.at(-1)[0] + 0.5, values.at(-1)[1]]] : [];
  // On a scale of its own, a tenth of a point would look like a collapse.
  return sparkline(ends, slots, goal, goal ? "Trend, against the goal" : "Trend", 0.1);
}

function sparkline(values, slots, reference, name, leastRange = 1e-9) {
  if (!values.length) return null;
  const heights = [...values.map(([, value]) => value), reference].filter((value) => value != null);
  const [low, high] = [Math.min(...heights), Math.max(...heights)];
  const y = (value) => 18 - (30 * (value - (low + high) / 2)) / Math.max(high - low, leastRange);
  const pairs = values.map(([slot, value]) => [slot, y(value)]);
  const floor = reference === 0 ? y(0) : 40;
  return svgElement(
    "svg",
    { class: "sparkline", viewBox: `0 0 ${slots} 40`, preserveAspectRatio: "none", role: "img" },
    svgElement("title", {}, name),
    svgElement("polygon", { points: [[pairs[0][0], floor], ...pairs, [pairs.at(-1)[0], floor]].join(" ") }),
    reference == null ? "" : svgElement("line", { x2: slots, y1: y(reference), y2: y(reference) }),
    trace("", pairs),
  );
}

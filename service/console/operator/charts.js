// The console's charts: deferrals and cost against c0, and traffic over time.

import { element, svgElement } from "../shared/dom.js";
import { count, counted, exact, exactPercent, moment, money } from "../shared/format.js";

// console.css lines the slider up with these.
const [LEFT, RIGHT] = [44, 12];
const CURVE_HEIGHT = 300;
const RATE = (point) => point.deferral_rate;
const ERROR = (point) => 100 * point.expected_error;
const COST = (point) => 100 * (point.expected_error + point.c0 * point.deferral_rate);
const TRAFFIC_HEIGHT = 150;
const [FEWEST_BARS, MOST_BARS] = [30, 60];

/**
 * Returns a function that draws a chart of new data, at its real size.
 * `draw(data, width)` also runs whenever the width changes.
 */
export function chart(place, draw) {
  let latest;
  const redraw = () => latest && place.clientWidth && place.replaceChildren(...draw(latest, place.clientWidth));
  new ResizeObserver(redraw).observe(place);
  return (data) => {
    latest = data;
    redraw();
  };
}

const label = (x, y, text, anchor = "start", kind = "") => svgElement("text", { x, y, "text-anchor": anchor, class: kind }, text);

/** Returns a scale from zero at `bottom` to a round number of at least `largest` at `top`. */
function verticalScale(largest, { top, bottom, width }, format) {
  const half = (largest || 1) / 2;
  const power = 10 ** Math.floor(Math.log10(half));
  const step = power * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * power >= half * 0.999);
  const y = (value) => bottom - ((bottom - top) * value) / (2 * step);
  const grid = [0, step, 2 * step].flatMap((value) => [
    svgElement("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    label(LEFT - 8, y(value) + 4, format(value), "end"),
  ]);
  return { y, grid };
}

/**
 * Draws deferrals and cost against c0, and marks the current and the proposed c0 unless they are null.
 * `mistakes` names the error. `reshaped` says that these aren't the current policy's curves, so its c0 gets no points on them.
 */
export function drawCurve({ curve, current, proposed, target, mistakes, reshaped }, width) {
  if (!curve.length) return [element("p", { class: "empty" }, "The curve appears with the first requests.")];
  const reach = curve.at(-1).c0;
  const x = (c0) => LEFT + Math.min(1, c0 / reach) * (width - LEFT - RIGHT);
  const rates = verticalScale(Math.max(target, ...curve.map(RATE)), { top: 26, bottom: 126, width }, exactPercent);
  const costs = verticalScale(Math.max(...curve.map(COST)), { top: 172, bottom: 278, width }, exact);
  const series = [["error-line", ERROR, costs], ["cost-line", COST, costs], ["rate-line", RATE, rates]];

  const trace = (measure, { y }) => curve.map((point) => `${x(point.c0)},${y(measure(point))}`).join(" ");
  const mark = (c0, kind, on) => [
    ...[[26, 126], [172, 278]].map(([y1, y2]) => svgElement("line", { class: kind, x1: x(c0), x2: x(c0), y1, y2 })),
    ...on.map(([, measure, { y }]) => svgElement("circle", { class: kind, cx: x(c0), cy: y(interpolate(curve, c0, measure)), r: 4.5 })),
  ];
  const targetLine = () => [
    svgElement("line", { class: "target", x1: LEFT, x2: x(reach), y1: rates.y(target), y2: rates.y(target) }),
    label(x(reach), rates.y(target) - 5, `target ${exactPercent(target)}`, "end"),
  ];
  return [
    svgElement(
      "svg",
      { width, height: CURVE_HEIGHT, role: "img", "aria-label": `Deferral rate, system cost and ${mistakes.toLowerCase()}, for c0 from 0 to ${reach}` },
      label(LEFT, 14, "Deferral rate", "start", "title rate-name"),
      label(LEFT, 160, "System cost", "start", "title cost-name"),
      label(LEFT + 96, 160, `${mistakes}, per 100`, "start", "title"),
      ...rates.grid,
      ...costs.grid,
      ...[0, 0.2, 0.4, 0.6, 0.8, 1].map((share) => label(x(share * reach), 296, exact(share * reach), "middle")),
      svgElement("polygon", { class: "rate-area", points: `${x(0)},${rates.y(0)} ${trace(RATE, rates)} ${x(reach)},${rates.y(0)}` }),
      ...(target === null ? [] : targetLine()),
      ...series.map(([kind, measure, scale]) => svgElement("polyline", { class: kind, points: trace(measure, scale) })),
      ...(current === null ? [] : mark(current, "current", reshaped ? [] : series)),
      ...(proposed === null || (proposed === current && !reshaped) ? [] : mark(proposed, "proposed", series)),
    ),
  ];
}

/** Interpolates a measure at c0. The points are evenly spaced from 0, and no gain lies beyond. */
function interpolate(curve, c0, measure) {
  const position = Math.min(1, Math.max(0, c0 / curve.at(-1).c0)) * (curve.length - 1);
  const [below, above] = [Math.floor(position), Math.ceil(position)].map((index) => measure(curve[index]));
  return below + (above - below) * (position % 1);
}

/** Draws requests over time, with the deferred ones at the foot of each bar. */
export function drawTraffic({ points, step_seconds: seconds }, width) {
  if (!points.length) return [element("p", { class: "empty" }, "No requests in this window.")];
  const { bars, start, step, slots } = groupIntoBars(points, 1000 * seconds);
  // Even, so that the middle of the scale is a whole number.
  const largest = 2 * Math.ceil(Math.max(...bars.map((bar) => bar.requests)) / 2);
  const { y, grid } = verticalScale(largest, { top: 10, bottom: TRAFFIC_HEIGHT - 24, width }, brief);
  const pitch = (width - LEFT - RIGHT) / slots;
  const block = (kind, slot, value) =>
    svgElement("rect", { class: kind, x: LEFT + (slot + 0.12) * pitch, width: 0.76 * pitch, y: y(value), height: y(0) - y(value) });
  const drawn = bars.map(({ slot, requests, deferred, spent }) => {
    const text = `${moment(start + slot * step)}: ${counted(requests, "request")}, ${count(deferred)} deferred${spent ? `, ${money(spent)} spent` : ""}`;
    return svgElement("g", {}, svgElement("title", {}, text), block("requests", slot, requests), block("deferred", slot, deferred));
  });
  const ends = [label(LEFT, TRAFFIC_HEIGHT - 4, moment(start)), label(width - RIGHT, TRAFFIC_HEIGHT - 4, moment(start + slots * step), "end")];
  return [svgElement("svg", { width, height: TRAFFIC_HEIGHT, role: "img", "aria-label": "Requests over time" }, ...grid, ...drawn, ...ends)];
}

const brief = new Intl.NumberFormat(undefined, { notation: "compact" }).format;

/** Joins neighbouring steps until the bars fit. They run up to now, so that traffic is seen to have stopped. */
function groupIntoBars(points, shortestStep) {
  const times = points.map((point) => Date.parse(point.start));
  const span = Math.max(Date.now(), times.at(-1)) - times[0];
  const step = shortestStep * Math.max(1, Math.ceil(span / shortestStep / MOST_BARS));
  const needed = Math.floor(span / step) + 1;
  const slots = Math.max(FEWEST_BARS, needed);
  const start = times[0] - (slots - needed) * step;
  const bars = new Map();
  points.forEach((point, index) => {
    const slot = Math.floor((times[index] - start) / step);
    if (!bars.has(slot)) bars.set(slot, { slot, requests: 0, deferred: 0, spent: 0 });
    for (const name of ["requests", "deferred", "spent"]) bars.get(slot)[name] += point[name];
  });
  return { bars: [...bars.values()], start, step, slots };
}

// Requests over time, with the deferred ones at the foot of each bar.

import { element, shape } from "./dom.js";
import { count, counted, moment, money } from "./format.js";
import { LEFT, RIGHT, label, verticalScale } from "./plot.js";

const HEIGHT = 150;
const [FEWEST_BARS, MOST_BARS] = [30, 60];

export function drawTraffic({ points, step_seconds: seconds }, width) {
  if (!points.length) return [element("p", { class: "empty" }, "No requests in this window.")];
  const { bars, start, step, slots } = gather(points, 1000 * seconds);
  // Even, so that the middle of the scale is a whole number.
  const largest = 2 * Math.ceil(Math.max(...bars.map((bar) => bar.requests)) / 2);
  const { y, grid } = verticalScale(largest, { top: 10, bottom: HEIGHT - 24, width }, brief);
  const pitch = (width - LEFT - RIGHT) / slots;
  const block = (kind, slot, value) =>
    shape("rect", { class: kind, x: LEFT + (slot + 0.12) * pitch, width: 0.76 * pitch, y: y(value), height: y(0) - y(value) });
  const drawn = bars.map(({ slot, requests, deferred, spent }) => {
    const text = `${moment(start + slot * step)}: ${counted(requests, "request")}, ${count(deferred)} deferred, ${money(spent)} spent`;
    return shape("g", {}, shape("title", {}, text), block("requests", slot, requests), block("deferred", slot, deferred));
  });
  const ends = [label(LEFT, HEIGHT - 4, moment(start)), label(width - RIGHT, HEIGHT - 4, moment(start + slots * step), "end")];
  return [shape("svg", { width, height: HEIGHT, role: "img", "aria-label": "Requests over time" }, ...grid, ...drawn, ...ends)];
}

const brief = new Intl.NumberFormat(undefined, { notation: "compact" }).format;

/** Joins neighbouring steps until the bars fit. They run up to now, so that traffic is seen to have stopped. */
function gather(points, shortestStep) {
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

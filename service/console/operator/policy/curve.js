// The preview's chart: how mistakes fall as more is deferred, and where each policy stands.

import { svgElement } from "../../shared/dom.js";
import { exact, exactPercent, fine, fixed, percent } from "../../shared/format.js";
import { BOTTOM, LEFT, RIGHT, TOP, emptyChart, label, picture, roundStep, trace, verticalScale } from "../chart.js";

const TICKS = 4;

/** Draws the curve, with a dot for each of `policies`, which are the table's rows. `mistakes` names the error. */
export function drawCurve({ curve, policies, mistakes }, size) {
  if (!curve.length) return emptyChart("The curve appears with the first requests.");
  const all = [...curve, ...policies.map(([, effect]) => effect)];
  const tick = Math.min(roundStep(Math.max(...all.map((each) => each.deferral_rate)), TICKS), 1 / TICKS);
  const x = (rate) => LEFT + (rate / (TICKS * tick)) * (size.width - LEFT - RIGHT);
  const { y, grid } = verticalScale(100 * Math.max(...all.map((each) => each.expected_error)), size, exact);
  const place = (point) => [x(point.deferral_rate), y(100 * point.expected_error)];
  const dot = (kind, point, more) => svgElement("circle", { class: kind, cx: place(point)[0], cy: place(point)[1], ...more });
  const tip = (point) => `c0 ${fine(point.c0)}\n${percent(point.deferral_rate)} deferred\n${fixed(100 * point.expected_error)} per 100`;
  const names = policies.map(([name, effect], index) => {
    const [left, top] = place(effect);
    // One above and one below, so that the two never meet. At an edge, both take the side that has room.
    const height = top < TOP + 24 ? top + 20 + 13 * index : index && top < y(0) - 24 ? top + 20 : top - 11 - 13 * index;
    return label(Math.min(Math.max(left, LEFT + 32), size.width - 32), height, name, "middle", name.toLowerCase());
  });
  const ticks = Array.from({ length: TICKS + 1 }, (_, index) =>
    label(x(index * tick), size.height - BOTTOM + 17, `${exactPercent(index * tick)}${index === TICKS ? " deferred" : ""}`, index === TICKS ? "end" : "middle"),
  );
  return picture(
    size,
    `${mistakes} against the deferral rate`,
    label(0, TOP - 12, `${mistakes}, per 100 requests`, "start", "title"),
    ...grid,
    // The last is wide, and on a phone would meet the one before.
    ...(size.width < 480 ? ticks.filter((_, index) => index % 2 === 0) : ticks),
    trace("trade-off", curve.map(place)),
    ...policies.map(([name, effect]) => dot(name.toLowerCase(), effect, { r: 5 })),
    ...names,
    ...curve.map((point) => dot("target", point, { r: 8, "data-tip": tip(point) })),
  );
}

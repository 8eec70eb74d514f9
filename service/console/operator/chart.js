// What the console's charts share: drawing at their real size, a vertical scale, and a tooltip.

import { element, setChildren, svgElement } from "../shared/dom.js";

export const [LEFT, RIGHT, TOP, BOTTOM] = [40, 8, 22, 22];

/**
 * Returns a function that draws a chart of new data. `draw(data, {width, height})` also runs whenever the size changes.
 * A shape's `data-tip` is shown while it is pointed at.
 */
export function chart(place, draw) {
  const [canvas, tip] = [element("div"), element("p", { class: "tip", hidden: "" })];
  place.append(canvas, tip);
  for (const kind of ["pointermove", "pointerdown"]) {
    place.addEventListener(kind, ({ target, clientX }) => {
      Object.assign(tip, { hidden: !target.dataset.tip, textContent: target.dataset.tip });
      tip.classList.toggle("on-left", clientX - place.getBoundingClientRect().left > place.clientWidth / 2);
    });
  }
  // A finger leaves as it lifts, which is when its owner starts to read.
  place.addEventListener("pointerleave", ({ pointerType }) => (tip.hidden ||= pointerType !== "touch"));
  let latest;
  const redraw = () => latest && place.clientWidth && setChildren(canvas, draw(latest, { width: place.clientWidth, height: place.clientHeight }));
  new ResizeObserver(redraw).observe(place);
  return (data) => {
    latest = data;
    redraw();
  };
}

export const picture = (size, name, ...shapes) => svgElement("svg", { ...size, role: "img", "aria-label": name }, ...shapes);
export const label = (x, y, text, anchor = "start", kind = "") => svgElement("text", { x, y, "text-anchor": anchor, class: kind }, text);
export const emptyChart = (text) => element("p", { class: "empty" }, text);
/** Returns a line through [x, y] pairs. */
export const trace = (kind, pairs) => svgElement("polyline", { class: kind, points: pairs.join(" ") });

/** Returns a round number, of which `parts` make at least `largest`. */
export function roundStep(largest, parts) {
  const least = (largest || 1) / parts;
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * power >= least * 0.999);
}

/** Returns a scale from zero to a round number of at least `largest`, and its grid. */
export function verticalScale(largest, { width, height }, format) {
  const step = roundStep(largest, 2);
  const y = (value) => height - BOTTOM - ((height - BOTTOM - TOP) * value) / (2 * step);
  const grid = [0, step, 2 * step].flatMap((value) => [
    svgElement("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    label(LEFT - 8, y(value) + 4, format(value), "end"),
  ]);
  return { y, grid };
}

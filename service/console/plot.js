// What the console's charts share: they are drawn at their real size, over a scale with round numbers.

import { shape } from "./dom.js";

// console.css lines the slider up with these.
export const [LEFT, RIGHT] = [44, 12];

/** Gives a function that takes new data. `draw(data, width)` also runs whenever the width changes. */
export function chart(place, draw) {
  let latest;
  const redraw = () => latest && place.clientWidth && place.replaceChildren(...draw(latest, place.clientWidth));
  new ResizeObserver(redraw).observe(place);
  return (data) => {
    latest = data;
    redraw();
  };
}

export const label = (x, y, text, anchor = "start", kind = "") => shape("text", { x, y, "text-anchor": anchor, class: kind }, text);

/** From zero at `bottom` to a round number of at least `largest` at `top`. */
export function verticalScale(largest, { top, bottom, width }, format) {
  const half = (largest || 1) / 2;
  const power = 10 ** Math.floor(Math.log10(half));
  const step = power * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * power >= half * 0.999);
  const y = (value) => bottom - ((bottom - top) * value) / (2 * step);
  const grid = [0, step, 2 * step].flatMap((value) => [
    shape("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    label(LEFT - 8, y(value) + 4, format(value), "end"),
  ]);
  return { y, grid };
}

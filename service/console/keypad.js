// Choosing among a few classes: a button and a number key for each.

import { element } from "./dom.js";

const DIGITS = [..."1234567890"];
const SHORT_NAME = 5;

export const fitsKeypad = (classes) => classes.length <= DIGITS.length;

/** Returns a picker: {node, reset, press}. */
export function keypad(classes, choose) {
  // A class that is called "3" must be on key 3, wherever it stands in the list.
  const spare = DIGITS.filter((digit) => !classes.includes(digit));
  const labels = new Map(classes.map((label) => [DIGITS.includes(label) ? label : spare.shift(), label]));
  const buttons = [...labels].map(([key, label]) =>
    element(
      "button",
      { type: "button", "aria-keyshortcuts": key, click: () => choose(label) },
      element("kbd", { "aria-hidden": "true" }, key),
      element("span", {}, label),
    ),
  );
  const short = classes.length > 4 && classes.every((label) => label.length <= SHORT_NAME);
  return {
    node: element("div", { class: short ? "keypad short" : "keypad" }, ...buttons),
    reset() {},
    press: (key) => labels.has(key) && choose(labels.get(key)),
  };
}

// The policy's fields: how each is read from the form, written to it, and put in words.

import { count, exact, exactPercent } from "./format.js";

// Or 7% would come back as 7.000000000000001.
const tidy = (number) => Number(number.toPrecision(12));

function numeric(title, { scale = 1, blank = null, describe = exact }) {
  return {
    title,
    read: (controls, name) => (controls[name].value === "" ? blank : tidy(controls[name].valueAsNumber / scale)),
    write: (controls, name, value) => (controls[name].value = value === blank ? "" : tidy(value * scale)),
    describe: (value) => (value === null ? "none" : describe(value)),
  };
}

export const FIELDS = {
  c0: numeric("c0", {}),
  price: numeric("Price", { blank: 0 }),
  max_deferral_rate: numeric("Target rate", { scale: 100, describe: exactPercent }),
  max_consultations: {
    title: "Budget",
    read: ({ max_consultations: cap, per, pace }) =>
      cap.value === "" ? null : { count: cap.valueAsNumber, per: per.value, pace: pace.checked ? "even" : "none" },
    write({ max_consultations: cap, per, pace }, _, value) {
      [cap.value, per.value, pace.checked] = [value?.count ?? "", value?.per ?? "month", value?.pace !== "none"];
    },
    describe: (cap) => (cap ? `${count(cap.count)} per ${cap.per}${cap.pace === "even" ? ", paced" : ""}` : "none"),
  },
  audit_rate: numeric("Audit rate", { scale: 100, blank: 0, describe: exactPercent }),
};

export function same(one, other) {
  if (typeof one === "number" && typeof other === "number") return tidy(one) === tidy(other);
  return one && other ? Object.keys(one).every((key) => one[key] === other[key]) : one === other;
}

/** In words, for each field that `after` has and that differs. */
export function differences(before, after) {
  return Object.entries(FIELDS)
    .filter(([name]) => name in after && !same(before[name], after[name]))
    .map(([name, { title, describe }]) => `${title}: ${describe(before[name])} → ${describe(after[name])}`);
}

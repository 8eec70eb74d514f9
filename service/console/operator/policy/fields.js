// The policy's fields: how each is read from its controls and written to them.
// A field is {name, control, read, write}, with `expert` if it is one expert's, and `same` if it has its own equality.
// One with several parts has `merge(before, edited, now)`, which writes `now` with the parts that were edited since `before`.

import { byId } from "../../shared/dom.js";
import { asFieldText, numberIn } from "../number-input.js";
import { USUAL_CONFIDENCE, expertSettings, ownValue, roundOff } from "./changes.js";

export const numberField = (name, control, { scale = 1, blank = null } = {}) => ({
  name,
  control,
  read: () => (numberIn(control) === null ? blank : roundOff(numberIn(control) / scale)),
  write: (value) => (control.value = value === blank ? "" : asFieldText(roundOff(value * scale))),
});

export const switchField = (name, control) => ({
  name,
  control,
  read: () => control.checked,
  write: (value) => (control.checked = value),
});

export function capField(control, per, pace, name = "max_consultations", size = "count") {
  const enable = () => (per.disabled = pace.disabled = numberIn(control) === null);
  const sizeOf = (cap) => (cap ? asFieldText(cap[size]) : "");
  control.addEventListener("input", enable);
  return {
    name,
    control,
    read: () => (numberIn(control) === null ? null : { [size]: numberIn(control), per: per.value, pace: pace.checked ? "even" : "none" }),
    write(cap) {
      [control.value, per.value, pace.checked] = [sizeOf(cap), cap?.per ?? "month", cap?.pace !== "none"];
      enable();
    },
    merge(before, edited, now) {
      if (!before || !edited) return;
      const untouched = (part) => edited[part] === before[part];
      if (untouched(size)) control.value = sizeOf(now);
      if (now && untouched("per")) per.value = now.per;
      if (now && untouched("pace")) pace.checked = now.pace !== "none";
      enable();
    },
  };
}

function goalField(control, targetControl, per) {
  const target = numberField("target", targetControl, { scale: 100 });
  // The form has no field for it, and mustn't lose one that was set over HTTP.
  let confidence;
  const enable = () => (targetControl.disabled = per.disabled = !control.value);
  const write = (goal) => {
    [control.value, per.value] = [["agreement", "accuracy"].find((measure) => goal?.[measure]) ?? "", goal?.per ?? "week"];
    confidence = goal?.confidence ?? USUAL_CONFIDENCE;
    target.write(goal?.[control.value] ?? null);
    enable();
  };
  control.addEventListener("input", enable);
  return {
    name: "goal",
    control,
    read: () => (control.value ? { agreement: null, accuracy: null, [control.value]: target.read(), per: per.value, confidence } : null),
    write,
    merge(before, edited, now) {
      if (!before || !edited || !now) return;
      confidence = now.confidence;
      if (edited.per === before.per) per.value = now.per;
      if (edited.agreement === before.agreement && edited.accuracy === before.accuracy) write({ ...now, per: per.value });
    },
  };
}

export const fixedFields = () => [
  goalField(byId("goal-measure"), byId("goal-target"), byId("goal-per")),
  numberField("mistake_value", byId("mistake_value")),
  numberField("c0", byId("c0")),
  numberField("price", byId("price"), { blank: 0 }),
  numberField("max_deferral_rate", byId("max_deferral_rate"), { scale: 100 }),
  capField(byId("max_consultations"), byId("per"), byId("pace")),
  capField(byId("max_spend"), byId("spend-per"), byId("spend-pace"), "max_spend", "amount"),
  numberField("audit_rate", byId("audit_rate"), { scale: 100, blank: 0 }),
  switchField("combine", byId("combine")),
  numberField("max_experts", byId("max_experts"), { blank: 1 }),
];

export const valueIn = (policy, { expert, name }) => (expert === undefined ? policy : expertSettings(policy, expert))[name];

/** Returns the body of a PATCH, from a Map of fields to values. */
export function changeOf(edits) {
  const change = {};
  for (const [{ expert, name }, value] of edits) {
    if (expert === undefined) change[name] = value;
    else change.experts = { ...change.experts, [expert]: { ...ownValue(change.experts, expert), [name]: value } };
  }
  return change;
}

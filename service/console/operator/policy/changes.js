// A policy's settings, and the changes between two policies, in words.

import { count, exact, exactPercent, foldName } from "../../shared/format.js";

// A whole table may be replaced at once.
const COSTS_LISTED = 8;

/** Rounds to 12 digits, so that 7% doesn't come back as 7.000000000000001. */
export const roundOff = (number) => Number(number.toPrecision(12));

const or = (unset, describe) => (value) => (value === null ? unset : describe(value));
export const describeCap = or("none", ({ count: most, amount, per, pace }) => `${amount === undefined ? count(most) : exact(amount)} per ${per}${pace === "even" ? ", paced" : ""}`);

export const USUAL_CONFIDENCE = 0.95;

function describeGoal({ agreement, accuracy, per, confidence }) {
  const sure = confidence === USUAL_CONFIDENCE ? "" : `, with ${exactPercent(confidence)} confidence`;
  return `${exactPercent(agreement ?? accuracy)} ${agreement ? "agreement" : "accuracy"} each ${per}${sure}`;
}

// Each is [title, describe].
const SETTINGS = {
  goal: ["Goal", or("none", describeGoal)],
  mistake_value: ["Value of a mistake", or("none", exact)],
  price: ["Price", exact],
  c0: ["c0", exact],
  max_spend: ["Money budget", describeCap],
  max_consultations: ["Budget", describeCap],
  max_deferral_rate: ["Target rate", or("none", exactPercent)],
  audit_rate: ["Audit rate", exactPercent],
  combine: ["Combining", (on) => (on ? "on" : "off")],
  max_experts: ["Experts for one input", count],
};
const EXPERT_SETTINGS = {
  c0: ["c0", or("the policy's", exact)],
  price: ["price", or("the policy's", exact)],
  max_consultations: ["cap", describeCap],
  max_spend: ["money cap", describeCap],
  paused: ["state", (paused) => (paused ? "paused" : "active")],
};
const EXPERT_DEFAULTS = { c0: null, price: null, max_consultations: null, max_spend: null, paused: false };
const UNSET = { ...EXPERT_DEFAULTS, goal: null, mistake_value: null, price: 0, max_deferral_rate: null, audit_rate: 0, costs: null, combine: false, max_experts: 1, experts: {} };

/** Returns an object's own property, and never an inherited one: an expert may be named "constructor". */
export const ownValue = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);
export const expertSettings = (policy, name) => ({ ...EXPERT_DEFAULTS, ...ownValue(policy.experts, name) });
export const hasOwnSettings = (policy, name) => !isSame(expertSettings(policy, name), EXPERT_DEFAULTS);

/** Returns the c0 that an expert would be asked at, as the service works it out. */
export function c0Of(policy, name) {
  const { c0, price } = expertSettings(policy, name);
  const tokens = ownValue(policy.call_costs, name);
  const priced = policy.price > 0 || price !== null || tokens !== undefined;
  return policy.mistake_value && priced ? ((price ?? policy.price) + (tokens ?? 0)) / policy.mistake_value : (c0 ?? policy.c0);
}

export function isSame(one, other) {
  if (typeof one === "number" && typeof other === "number") return roundOff(one) === roundOff(other);
  return one && other && typeof one === "object" ? Object.keys(one).every((key) => isSame(one[key], other[key])) : one === other;
}

/** Returns the policy as PATCH /policy would leave it. */
export function withChange(policy, change) {
  const edited = Object.entries(change.experts ?? {}).map(([name, its]) => [name, { ...expertSettings(policy, name), ...its }]);
  return { ...policy, ...change, experts: { ...policy.experts, ...Object.fromEntries(edited) } };
}

export const pairOf = (truth, answer) => JSON.stringify([foldName(truth), foldName(answer)]);

/** Returns the mistakes that don't cost 1, as a Map from each pair to {truth, answer, cost}. */
export function exceptions(costs) {
  const rows = Object.entries(costs === "distance" ? {} : (costs ?? {}));
  const cells = rows.flatMap(([truth, answers]) => Object.entries(answers).map(([answer, cost]) => ({ truth, answer, cost })));
  const unusual = cells.filter(({ truth, answer, cost }) => cost !== 1 && foldName(truth) !== foldName(answer));
  return new Map(unusual.map((cell) => [pairOf(cell.truth, cell.answer), cell]));
}

export const hasUnequalCosts = ({ costs }) => costs === "distance" || exceptions(costs).size > 0;
export const sameCosts = (one, other) => costChanges(one, other).length === 0;

function costChanges(before, after) {
  const [old, now] = [before, after].map(exceptions);
  const kind = (costs, cells) => (costs === "distance" ? "by distance" : cells.size ? "by table" : "equal");
  const kinds = [kind(before, old), kind(after, now)];
  const distance = kinds.includes("by distance");
  const cells = [...new Map([...(distance ? [] : old), ...now])]
    .map(([pair, cell]) => [cell, distance ? undefined : (old.get(pair)?.cost ?? 1), now.get(pair)?.cost ?? 1])
    .filter(([, from, to]) => !isSame(from, to));
  const listed = cells.slice(0, COSTS_LISTED).map(([{ truth, answer }, from, to]) => ({
    title: `Cost of taking “${truth}” for “${answer}”`,
    from: from === undefined ? null : exact(from),
    to: exact(to),
  }));
  return [
    ...(distance && kinds[0] !== kinds[1] ? [{ title: "Mistake costs", from: kinds[0], to: kinds[1] }] : []),
    ...listed,
    ...(cells.length > listed.length ? [{ title: "Other costs", from: null, to: `${count(cells.length - listed.length)} more` }] : []),
  ];
}

function changes(settings, before, after, whose = "") {
  return Object.entries(settings)
    .filter(([name]) => !isSame(before[name], after[name]))
    .map(([name, [title, describe]]) => ({ title: whose + title, from: describe(before[name]), to: describe(after[name]) }));
}

/** Returns each change, as {title, from, to}. */
function allChanges(before, after) {
  const names = Object.keys({ ...before.experts, ...after.experts });
  return [
    ...changes(SETTINGS, before, after),
    ...costChanges(before.costs, after.costs),
    ...names.flatMap((name) => changes(EXPERT_SETTINGS, expertSettings(before, name), expertSettings(after, name), `${name}, `)),
  ];
}

const describeChange = ({ title, from, to }) => (from === null ? `${title}: ${to}` : `${title}: ${from} → ${to}`);
export const differences = (before, after) => allChanges(before, after).map(describeChange);
/** Returns all that a policy sets, in words. */
export const settingsOf = (policy) => allChanges(UNSET, policy).map((each) => describeChange({ ...each, from: null }));

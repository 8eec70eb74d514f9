// How the banner and the overview both read a saving.

import { fixed, money } from "../shared/format.js";

/** Returns a saving in system cost as an estimate with its `format` and `unit`: in money if a mistake has a value. */
export const inBestUnit = (saving) =>
  saving && (saving.money ? { ...saving, ...saving.money, format: money, unit: "in money" } : { ...saving, format: fixed, unit: "mistakes per 100 requests" });

/**
 * Returns the savings in system cost against each rival, or null for one that is unknown.
 * A proxy's user never chose a c0, and its goal doesn't go by one, so there they mean nothing until a mistake has a value.
 */
export function costSavings({ stats: { savings }, now, policy }) {
  const meant = !(now.proxy && policy.goal) || policy.mistake_value !== null;
  const [model, expert] = [savings.cost_against_model, savings.cost_against_expert].map((each) => (meant ? inBestUnit(each) : null));
  return { meant, model, expert };
}

/** Returns "error" for a sure loss, "caution" for a likely one, and otherwise "". */
export const toneOf = (saving) => (saving?.high < 0 ? "error" : saving?.value < 0 ? "caution" : "");

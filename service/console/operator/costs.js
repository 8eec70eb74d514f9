// How the banner and the overview both judge the savings and the realised cost.

import { briefMoney, fixed } from "../shared/format.js";

// A few requests say how those few went, and nothing of the service.
const FEWEST_REQUESTS = 30;
const FEWEST_ROWS_TO_BE_SURE = 20;
// As a share of the cost.
const SMALLEST_LOSS = 0.02;
// Any model is a little off, and enough truth would show it.
const USUAL_OPTIMISM = 1.25;

export const hasEnough = (stats) => stats.requests >= FEWEST_REQUESTS;

/** Whether c0 stands for anything that the user chose. A goal doesn't steer by it. */
export const countsCost = (policy) => policy.goal === null || policy.mistake_value !== null;

/**
 * Returns a saving in system cost, or null if it is unknown. It is in money if a mistake has a value.
 * Its `tone` is "error" for a sure loss, and "caution" for a likely one or one that the audits explain.
 */
export function costSaving(stats, policy, name) {
  const found = countsCost(policy) ? stats.savings[name] : null;
  if (!found) return null;
  const [{ value, low, high }, whole] = found.money ? [found.money, stats.money.spent] : [found, stats.system_cost.expected];
  const isLoss = hasEnough(stats) && -value > SMALLEST_LOSS * whole;
  const byAudits = isLoss && found.value < 0 && found.value + found.audits > -1e-6;
  const tone = isLoss && (high < 0 && found.rows >= FEWEST_ROWS_TO_BE_SURE && !byAudits ? "error" : "caution");
  const unit = found.money ? { format: briefMoney, unit: "in money" } : { format: fixed, unit: "mistakes per 100 requests" };
  return { value, low, high, basis: found.basis, inMoney: found.money !== null, byAudits, tone, ...unit };
}

/**
 * Returns the realised cost with the `requests` that it covers, and whether it is `dear` beside what they were expected to cost.
 * A few requests with no truth can leave the whole period unknown. They mustn't hide the steps that are known.
 */
export function realisedCost(stats, steps) {
  const parts = stats.system_cost.realized ? [stats] : steps.filter((step) => step.system_cost.realized);
  if (!parts.length) return null;
  const requests = parts.reduce((sum, part) => sum + part.requests, 0);
  const weighted = (measure) => parts.map((part) => (measure(part.system_cost) * part.requests) / requests);
  const mean = (measure) => weighted(measure).reduce((sum, each) => sum + each);
  const reach = (end) => Math.hypot(...weighted(({ realized }) => realized[end] - realized.value));
  const [value, expected] = [mean((cost) => cost.realized.value), mean((cost) => cost.expected)];
  const [low, high] = [value - reach("low"), value + reach("high")];
  return { value, low, high, expected, requests, dear: hasEnough({ requests }) && low > USUAL_OPTIMISM * expected };
}

// Reads the period's figures by class and by reviewer.

import { call } from "../shared/api.js";
import { period, periodQuery } from "./navigation.js";

// The service reads thousands of decisions for them, so they are asked for sparingly.
const BETWEEN_READS_MS = 30_000;
// They are read again sooner while there are few, when a change is all the more visible.
const FEW_ROWS = 2000;

let kept = {};

/**
 * Calls `show` with what is known now, and again after a read if one is due.
 * It gets {figures}, or {error}, or neither while they are being counted.
 */
export async function withBreakdown(show) {
  if (kept.period !== period()) kept = { period: period(), dueAt: 0, known: {} };
  const asked = Object.assign(kept, { show });
  show(asked.known);
  if (performance.now() < asked.dueAt) return;
  asked.dueAt = Infinity;
  try {
    const figures = await call("GET", `/stats/breakdown?${periodQuery()}`);
    const few = figures.accuracy.rows + figures.agreement.rows < FEW_ROWS && !figures.agreement.cut_at;
    Object.assign(asked, { known: { figures }, dueAt: few ? 0 : performance.now() + BETWEEN_READS_MS });
  } catch (error) {
    Object.assign(asked, { known: { error }, dueAt: 0 });
  }
  if (asked === kept) asked.show(asked.known);
}

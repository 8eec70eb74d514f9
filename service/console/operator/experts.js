// The view of each expert's work, bill and state, and of each reviewer's work.

import { byId, element } from "../shared/dom.js";
import { NONE, PERIODS, count, derived, exact, money, percent } from "../shared/format.js";
import { isFailing, lastFailure } from "./attention.js";
import { withBreakdown } from "./breakdown.js";
import { worstHold } from "./holds.js";
import { isPaidByToken } from "./overview/spend.js";
import { ownValue } from "./policy/changes.js";
import { countedShare, showTable, tag, withDetail } from "./table.js";

const REVIEWER_COLUMNS = [
  ["Name", (each) => element("bdi", {}, each.name)],
  ["Answered", (each) => count(each.answered), "number"],
  ["Per hour", (each) => count(each.per_hour), "number"],
  ["Corrected", (each) => count(each.corrected), "number"],
  ["Skipped", (each) => count(each.skipped), "number"],
  ["Unanswerable", (each) => count(each.unanswerable), "number"],
  ["Accuracy", (each) => countedShare(each.accuracy), "number"],
  ["Model, same cases", (each) => countedShare(each.model_accuracy), "number"],
  ["Agreed with model", (each) => countedShare(each.agreement), "number"],
];

/** Shows the experts, including any that was asked in the period and has since left, and the reviewers. */
export function showExperts({ stats, now }) {
  const experts = Object.entries(stats.experts).map(([name, figures]) => ({ name, ...figures, now: ownValue(now.experts, name) }));
  const all = stats.money.consultations;
  const hasPrice = (name) => !now.unpriced.includes(name);
  showTable(byId("experts"), experts, [
    ["Expert", ({ name, now }) => withDetail(element("bdi", {}, name), now ? `${now.kind} · c0 ${derived(now.c0)} · ${describePrice(now, hasPrice(name))}` : "")],
    ["State", (each) => expertState(each.now, worstHold(now.holds, each.name)), "words"],
    ["Share", ({ consultations }) => withDetail(all ? percent(consultations / all) : NONE, `${count(consultations)} of ${count(all)}`), "number"],
    ["Bill, in money", ({ name, spent, committed }) => withDetail(spent || hasPrice(name) ? money(spent) : NONE, committed > 0 ? `${money(committed)} more is open` : ""), "number"],
    ["Pending", ({ pending }) => count(pending), "number"],
    ["Failed", ({ failed }) => count(failed), "number"],
    ["Right when asked", ({ accuracy }) => countedShare(accuracy), "number"],
    ["Cap used", ({ now }) => capsUsed(now), "number"],
  ]);
  withBreakdown(({ figures }) => {
    const judged = new Map(figures?.reviewers.map((each) => [each.name, each]));
    const reviewers = stats.reviewers.map((each) => ({ ...judged.get(each.name), ...each }));
    showTable(byId("reviewers"), reviewers, REVIEWER_COLUMNS, "Nobody has reviewed a case in this period.");
  });
}

function describePrice({ kind, price }, isKnown) {
  if (!isKnown) return "no price";
  return isPaidByToken(kind) ? `priced by the token${price ? `, plus ${exact(price)}` : ""}` : `price ${exact(price)}`;
}

function expertState(now, hold) {
  if (!now) return tag("Removed");
  if (now.paused) return tag("Paused", "caution");
  if (isFailing(now)) return withDetail(tag("Failing", "error"), lastFailure(now.failing));
  return hold ? tag(hold.state, hold.tone) : tag("Active", "good");
}

function capsUsed({ budget, spend_budget: moneyCap } = {}) {
  const lines = [
    budget && withDetail(`${count(budget.used)} of ${count(budget.count)}`, PERIODS[budget.per]),
    moneyCap && withDetail(`${money(moneyCap.used)} of ${money(moneyCap.amount)}`, `in money ${PERIODS[moneyCap.per]}`),
  ].filter(Boolean);
  return lines.length ? element("span", {}, ...lines) : NONE;
}

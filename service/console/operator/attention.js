// The one banner: what needs attention, gravest first. A concern is {tone, title, cause}, with any `link` to its remedy.

import { byId, element, setChildren, setText } from "../shared/dom.js";
import { PERIODS, count, counted, duration, exactPercent, fixed, moment, percent } from "../shared/format.js";
import { costSaving, realisedCost } from "./costs.js";
import { holdConcern } from "./holds.js";
import { inPeriod, linkTo, linkToPolicy } from "./navigation.js";
import { proxyConcerns } from "./proxy.js";

const FAILURES_IN_A_ROW = 3;
// Of the deferrals.
const MOST_UNANSWERED = 0.1;
const LONGEST_WAIT_SECONDS = 3600;
const TONES = ["error", "caution"];
const GOAL_TROUBLES = { breached: "is breached", at_risk: "is at risk", unknown: "can't be checked" };

export const allPaused = ({ experts }) => Object.values(experts).every((each) => each.paused);
export const isFailing = ({ failing, paused }) => failing?.in_a_row >= FAILURES_IN_A_ROW && !paused;
export const lastFailure = ({ cause, last_at: at }) => `Latest cause (${moment(at)}): ${cause ?? "not recorded"}.`;

/** Returns the concerns in the service's state. Within a tone, causes come before their effects. */
export function concernsIn(state) {
  const { stats, now, model } = state;
  const found = [
    ...expertConcerns(stats, now),
    ...proxyConcerns(now.proxy, stats.since),
    ...now.holds.map(holdConcern),
    goalConcern(now.goal),
    ...costConcerns(state),
    now.learning?.state === "failing" && { tone: "error", title: "Learning is failing", cause: now.learning.message },
    now.queue.oldest_seconds > LONGEST_WAIT_SECONDS && queueConcern(now.queue),
    now.drift?.drifted && driftConcern(now.drift),
    ...model.warnings.map((cause) => ({ tone: "caution", title: "Check the model", cause, link: linkTo("models", "See the model") })),
  ].filter(Boolean);
  return found.sort((one, other) => TONES.indexOf(one.tone) - TONES.indexOf(other.tone));
}

/** Returns what the overview's banner says when there is no concern, if anything. */
export function withNoConcern({ stats: { accuracy, agreement }, lastHour, series, now: { goal, recent_requests: ever } }) {
  if (!ever) return null;
  if (!lastHour.requests) {
    const last = series.points.findLast((point) => point.requests);
    const cause = last ? `The last came at about ${moment(last.start)}.` : "Choose a longer period to see the earlier ones.";
    return { tone: "quiet", title: `No requests ${last ? "in the last hour" : inPeriod()}`, cause };
  }
  const cause = goal?.explanation ?? (accuracy.final || agreement.final ? "" : "The labels are unchecked, though: that takes ground truth or audits.");
  return { tone: "good", title: "Nothing needs attention", cause };
}

function expertConcerns({ fallbacks, deferred }, now) {
  if (allPaused(now)) {
    const title = Object.keys(now.experts).length > 1 ? "Every expert is paused" : "The expert is paused";
    return [{ tone: "error", title, cause: "Nothing is deferred or audited, so the model answers even the hard inputs.", link: linkToPolicy() }];
  }
  const failing = Object.entries(now.experts).filter(([, each]) => isFailing(each));
  if (failing.length) {
    return failing.map(([expert, { failing: run }]) => ({
      tone: "error",
      title: `The expert “${expert}” has failed ${count(run.in_a_row)} times in a row`,
      cause: lastFailure(run),
      link: linkTo("decisions", "See which", { expert }),
    }));
  }
  const cause = `For ${count(fallbacks)} of ${counted(deferred, "deferral")} ${inPeriod()}, the expert failed, the case was ended, or a queue or a budget had no room.`;
  const link = linkTo("decisions", "See which", now.proxy ? { status: "unanswered" } : { answered_by: "fallback" });
  return [fallbacks >= FAILURES_IN_A_ROW && fallbacks > MOST_UNANSWERED * deferred && { tone: "caution", title: "Many deferrals got no answer", cause, link }];
}

function goalConcern(goal) {
  if (!goal || goal.state === "met" || goal.cause === "no_requests") return null;
  return {
    tone: goal.state === "breached" ? "error" : "caution",
    title: `The goal of ${exactPercent(goal.target)} ${goal.measure} ${PERIODS[goal.per]} ${GOAL_TROUBLES[goal.state]}`,
    cause: goal.explanation,
    link: linkToPolicy(),
  };
}

/** Returns the period's concerns about cost, and else the last hour's sure ones, which a long mean would hide. */
function costConcerns({ stats, lastHour, series, policy }) {
  const steps = series.points.map((point) => point.figures);
  const sure = (concern) => concern?.tone === "error" && concern;
  return [
    ...["model", "expert"].map((rival) => lossConcern(stats, policy, rival, inPeriod()) || sure(lossConcern(lastHour, policy, rival, "in the last hour"))),
    optimismConcern(stats, steps, inPeriod()) || optimismConcern(lastHour, [], "in the last hour"),
  ];
}

function lossConcern(stats, policy, rival, when) {
  const saving = costSaving(stats, policy, `cost_against_${rival}`);
  if (!saving?.tone) return null;
  const right = stats.accuracy.expert_on_deferred;
  const why = {
    model: right ? `The expert is right on ${percent(right.value)} of the deferrals, which doesn't repay the price.` : "The expert changes too few labels to repay the price.",
    expert: "The model's mistakes cost more than the consultations that it saves.",
  };
  return {
    tone: saving.tone,
    title: saving.byAudits ? "The audits cost more than deferring saves" : `Deferring ${saving.tone === "error" ? "costs" : "may cost"} more than the ${rival} alone`,
    cause: `The extra cost ${when} is ${saving.format(-saving.value)} ${saving.unit}. ${saving.byAudits ? "A lower audit rate costs less, and checks less." : why[rival]}`,
    link: linkToPolicy(),
  };
}

function optimismConcern(stats, steps, when) {
  const cost = realisedCost(stats, steps);
  if (!cost?.dear) return null;
  const why = stats.system_cost.expected_basis === "agreement" ? "The model takes the expert to be always right." : "The inputs or the expert may have changed: refit on recent cases.";
  return {
    tone: "caution",
    title: "Mistakes cost more than the model expects",
    cause: `The realised cost ${when} is ${fixed(cost.value)} mistakes per 100 requests, and it expected ${fixed(cost.expected)}. ${why}`,
    link: linkTo("models", "See the model"),
  };
}

const queueConcern = ({ open, taken, oldest_seconds: age }) => ({
  tone: "caution",
  title: `A case has waited for ${duration(age)}`,
  cause: `Of ${counted(open, "open case")}, reviewers hold ${count(taken)}.`,
  link: linkTo("experts", "See the reviewers"),
});

const driftConcern = ({ reference }) => ({
  tone: "caution",
  title: "The inputs have drifted",
  cause: `Recent gains differ from ${reference === "first_requests" ? "those of this version's first requests" : "the model's held-out ones"}, so its expected figures may be off. Audits and ground truth will tell.`,
  link: linkTo("models", "See the model"),
});

export function showAttention([first, ...others]) {
  const told = ({ tone, title, cause, link }) =>
    element("div", { class: `concern ${tone}` }, element("div", {}, element("h3", {}, title), element("p", {}, cause)), link?.cloneNode(true) ?? "");
  Object.assign(byId("attention"), { hidden: !first, className: first?.tone ?? "" });
  setChildren(byId("attention-first"), first && told(first));
  const [summary, list] = byId("attention-more").children;
  byId("attention-more").hidden = !others.length;
  setText(summary, `${count(others.length)} more`);
  setChildren(list, ...others.map(told));
}

// The cards that say what callers got: the goal's state, the final labels, the savings, and what is being learnt.

import { byId, element, setChildren } from "../shared/dom.js";
import { NONE, PERIODS, count, counted, exactPercent, fixed, interval, moment, money, percent } from "../shared/format.js";
import { figure, line, tag } from "./table.js";

const GOAL_STATES = { met: ["Met", "good"], at_risk: ["At risk", "caution"], breached: ["Breached", "error"], unknown: ["Unknown", "caution"] };
const LEARNING_STATES = { waiting: ["Waiting", ""], refitting: ["Refitting", "accent"], failing: ["Failing", "error"] };

export function showOutcomes(stats, { goal, learning, proxy }) {
  showCard("goal", goal && goalCard(goal));
  showCard("final", finalCard(stats));
  showCard("savings", savingsCard(stats, proxy, goal));
  showCard("learning", learning && learningCard(learning));
}

function showCard(name, parts) {
  const place = byId(`outcome-${name}`);
  place.parentElement.hidden = !parts;
  setChildren(place, ...(parts ?? []));
}

function goalCard(goal) {
  const { measure, target, per, requests, estimate, state, explanation, audit_rate: audited } = goal;
  return [
    figure(percent(estimate), `${measure} ${PERIODS[per]}, for a goal of ${exactPercent(target)}`),
    element("p", {}, tag(...GOAL_STATES[state]), " ", explanation),
    line(`${estimate === null ? "" : `${interval(goal, percent)} on `}${counted(requests, "request")}`),
    audited !== null && line(`${percent(audited)} of the model's answers are being audited`),
  ];
}

function finalCard({ accuracy, agreement }) {
  const share = (found, what, needs) => [figure(percent(found?.value), what), line(found ? `95% interval ${interval(found, percent)}` : needs)];
  return [...share(accuracy.final, "accuracy", "Needs ground truth"), ...share(agreement.final, "agreement", "Needs audits by the expert")];
}

function savingsCard({ savings, requests }, proxy, goal) {
  const range = (found, format) => (format(found.low) === format(found.high) ? "" : ` (${interval(found, format)})`);
  const cost = (found, rival) => found && line(`${fixed(found.value)}${range(found, fixed)} of system cost, against ${rival}`);
  // These are at a c0 that a proxy's user never chose, and that its goal doesn't go by.
  const costs = proxy && goal ? [] : [savings.cost_against_model, savings.cost_against_expert];
  return [
    figure(requests ? count(savings.consultations) : NONE, `${proxy ? "calls" : "consultations"}, against always asking`),
    proxy && line(`Of the task's ${counted(requests, "request")} only, and none that was relayed`),
    savings.money?.value ? element("p", {}, element("b", {}, money(savings.money.value)), ` in money${range(savings.money, money)}`) : null,
    cost(costs[0], "the model alone"),
    cost(costs[1], "the expert alone"),
    costs.some((each) => each?.basis === "agreement") && line("These costs take the expert to be right."),
  ];
}

function learningCard({ state, message, last_round: round }) {
  return [
    element("p", {}, tag(...LEARNING_STATES[state]), " ", message),
    round && line(`Last round, ${moment(round.ended_at)}: ${round.message}`, round.outcome === "failed" ? "caution" : "muted"),
  ];
}

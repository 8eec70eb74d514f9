// The cards that open the overview: what was saved against each rival, and how good the labels were.
// A card is {title, figure, lines, trend}, with a `tone` and a `state` in words when there is something to say.

import { element } from "../../shared/dom.js";
import { NONE, PERIODS, count, counted, exactPercent, interval, money, percent, points } from "../../shared/format.js";
import { linkTo } from "../navigation.js";
import { costSavings, toneOf } from "../savings.js";
import { figure, line } from "../table.js";
import { runningTotal, shareTrend } from "./timeline.js";

const GOAL_STATES = { met: ["Met", "good"], at_risk: ["At risk", "caution"], breached: ["Breached", "error"], unknown: ["Unknown", "caution"] };
const LOSSES = { error: "Losing", caution: "May be losing" };

const range = (found, format) => found && format(found.low) !== format(found.high) && line(`Likely ${interval(found, format)}`);
const judged = (...savings) => {
  const tone = Object.keys(LOSSES).find((each) => savings.map(toneOf).includes(each));
  return { tone, state: LOSSES[tone] };
};
const basisLine = (saving) => saving?.basis === "agreement" && line("Taking the expert to be right");

/** Returns the parts of a card for a saving in system cost. `name` is its field among a step's savings. */
function costSaving(saving, name, timeline, ...more) {
  function ofStep({ savings: { [name]: its }, requests }) {
    if (its?.basis !== saving.basis) return null;
    return saving.money ? its.money?.value : its.value * requests;
  }
  const lines = [range(saving, saving.format), basisLine(saving), ...more];
  return { figure: figure(saving.format(saving.value), saving.unit), lines, trend: runningTotal(timeline, ofStep) };
}

export function againstExpert(state, timeline) {
  const { stats: { savings, requests }, now } = state;
  const [net, fees] = [costSavings(state).expert, savings.money?.value ? savings.money : null];
  const title = "Saved against the expert alone";
  const noun = now.proxy ? "call" : "consultation";
  const calls = line(counted(Math.abs(savings.consultations), `${savings.consultations < 0 ? "more" : "fewer"} ${noun}`));
  if (net?.money) return { title, ...judged(net), ...costSaving(net, "cost_against_expert", timeline, line(`${money(savings.money.value)} in fees alone`), calls) };
  const lines = [
    now.proxy && line(`Of the task's ${counted(requests, "request")}`),
    net && line(`Net saving: ${net.format(net.value)} ${net.unit}`, toneOf(net) || "muted"),
    basisLine(net),
  ];
  const card = { title, ...judged(net, fees) };
  if (fees) return { ...card, figure: figure(money(fees.value), "in fees"), lines: [range(fees, money), calls, ...lines], trend: runningTotal(timeline, (step) => step.savings.money?.value) };
  return { ...card, figure: figure(requests ? count(savings.consultations) : NONE, `${noun}s`), lines, trend: runningTotal(timeline, (step) => step.savings.consultations) };
}

export function againstModel(state, timeline) {
  const { meant, model: saving } = costSavings(state);
  const title = "Saved against the model alone";
  const invitation = !state.policy.mistake_value && element("p", {}, linkTo("policy", "Value a mistake to see money"));
  if (saving) return { title, ...judged(saving), ...costSaving(saving, "cost_against_model", timeline, invitation) };
  if (meant) return { title, figure: figure(NONE, ""), lines: [line("Needs ground truth, or the experts' answers")] };
  const gained = ({ agreement: { final, overall } }) => (final && overall ? final.value - overall.value : null);
  const gain = gained(state.stats);
  return { title: "Gained on the model alone", figure: figure(gain === null ? NONE : points(gain), "points of agreement"), lines: [invitation], trend: shareTrend(timeline, gained) };
}

export function finalLabels({ stats, now: { goal } }, timeline) {
  const measure = goal?.measure ?? (stats.agreement.final && !stats.accuracy.final ? "agreement" : "accuracy");
  const other = measure === "accuracy" ? "agreement" : "accuracy";
  const otherLine = stats[other].final && line(`${percent(stats[other].final.value)} ${other}`);
  const card = { title: `Final ${measure}`, trend: shareTrend(timeline, (step) => step[measure].final?.value, goal?.target) };
  if (goal) {
    const [state, tone] = GOAL_STATES[goal.state];
    const lines = [line(`The goal is ${exactPercent(goal.target)}`), goal.estimate !== null && range(goal, percent), otherLine];
    return { ...card, state, tone, figure: figure(percent(goal.estimate), PERIODS[goal.per]), lines };
  }
  const found = stats[measure].final;
  const lines = [found ? range(found, percent) : line("Needs ground truth, or audits"), otherLine, element("p", {}, linkTo("policy", "Set a goal"))];
  const worse = measure === "accuracy" && found?.high < stats.accuracy.model?.value;
  return { ...card, ...(worse && { tone: "error", state: "Below the model's" }), figure: figure(percent(found?.value), ""), lines };
}

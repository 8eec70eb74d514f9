// The cards that open the overview: what was saved against each rival, and how good the labels were.
// A card is {title, figure, lines, trend}, with a `tone` and a `state` in words when there is something to say.

import { element } from "../../shared/dom.js";
import { NONE, PERIODS, briefMoney, count, counted, exactPercent, interval, percent, points } from "../../shared/format.js";
import { costSaving, countsCost, hasEnough } from "../costs.js";
import { linkTo } from "../navigation.js";
import { figure, line } from "../table.js";
import { runningTotal, shareTrend } from "./timeline.js";

const GOAL_STATES = { met: ["Met", "good"], at_risk: ["At risk", "caution"], breached: ["Breached", "error"], unknown: ["Unknown", "caution"] };
const LOSSES = { error: "Losing", caution: "May be losing" };

const range = (found, format) => found && format(found.low) !== format(found.high) && line(`Likely ${interval(found, format)}`);
const asLoss = (tone) => (tone ? { tone, state: LOSSES[tone] } : {});
const basisLine = (saving) => saving?.basis === "agreement" && line("Taking the expert to be right");
const isBelowModel = (stats) => hasEnough(stats) && stats.accuracy.final?.high < stats.accuracy.model?.value;

/** Returns the parts of a card for a saving in system cost. `name` is its field among a step's savings. */
function costParts(saving, name, timeline, ...more) {
  function ofStep({ savings: { [name]: its }, requests }) {
    if (its?.basis !== saving.basis) return null;
    return saving.inMoney ? its.money?.value : its.value * requests;
  }
  const lines = [range(saving, saving.format), basisLine(saving), ...more];
  const state = saving.byAudits ? { tone: saving.tone, state: "Spent on audits" } : asLoss(saving.tone);
  return { ...state, figure: figure(saving.format(saving.value), saving.unit), lines, trend: runningTotal(timeline, ofStep) };
}

export function againstExpert({ stats, now, policy }, timeline) {
  const { savings, requests } = stats;
  const [net, fees] = [costSaving(stats, policy, "cost_against_expert"), savings.money?.value ? savings.money : null];
  const title = "Saved against the expert alone";
  const noun = now.proxy ? "call" : "consultation";
  const calls = line(counted(Math.abs(savings.consultations), `${savings.consultations < 0 ? "more" : "fewer"} ${noun}`));
  if (net?.inMoney) return { title, ...costParts(net, "cost_against_expert", timeline, line(`${briefMoney(savings.money.value)} in fees alone`), calls) };
  const uncounted = requests > 0 && countsCost(policy) && line(`Extra mistakes aren't counted${policy.costs ? " under unequal costs" : ": that takes audits"}`, policy.mistake_value ? "caution" : "muted");
  const lines = [
    now.proxy && line(`Of the task's ${counted(requests, "request")}`),
    net ? line(`Net saving: ${net.format(net.value)} ${net.unit}`, net.tone || "muted") : uncounted,
    basisLine(net),
  ];
  const card = { title, ...asLoss(net?.tone || (fees?.value < 0 && hasEnough(stats) && "caution")) };
  if (fees) return { ...card, figure: figure(briefMoney(fees.value), "in fees"), lines: [range(fees, briefMoney), calls, ...lines], trend: runningTotal(timeline, (step) => step.savings.money?.value) };
  const headline = figure(requests ? count(savings.consultations) : NONE, `${noun}${savings.consultations === 1 ? "" : "s"}`);
  return { ...card, figure: headline, lines, trend: runningTotal(timeline, (step) => step.savings.consultations) };
}

export function againstModel({ stats, policy }, timeline) {
  const saving = costSaving(stats, policy, "cost_against_model");
  const title = "Saved against the model alone";
  const invitation = !policy.mistake_value && element("p", {}, linkTo("policy", "Value a mistake to see money"));
  if (saving) return { title, ...costParts(saving, "cost_against_model", timeline, invitation) };
  if (countsCost(policy)) return { title, figure: figure(NONE, ""), lines: [stats.requests > 0 && line("Needs ground truth, or the experts' answers")] };
  const [measure, models] = policy.goal.accuracy ? ["accuracy", "model"] : ["agreement", "overall"];
  const gained = ({ [measure]: shares }) => (shares.final && shares[models] ? shares.final.value - shares[models].value : null);
  const gain = gained(stats);
  return {
    title: "Gained on the model alone",
    ...asLoss(measure === "accuracy" && isBelowModel(stats) && "error"),
    figure: figure(gain === null ? NONE : points(gain), `points of ${measure}`),
    lines: [invitation],
    trend: shareTrend(timeline, gained),
  };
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
  const lines = [found ? range(found, percent) : stats.requests > 0 && line("Needs ground truth, or audits"), otherLine, element("p", {}, linkTo("policy", "Set a goal"))];
  return { ...card, ...(isBelowModel(stats) && { tone: "error", state: "Below the model's" }), figure: figure(percent(found?.value), ""), lines };
}

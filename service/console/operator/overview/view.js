// The overview: is it working, and what did it save?

import { byId, element, setChildren } from "../../shared/dom.js";
import { count, counted, duration, exactPercent, fine, fixed, interval, moment, percent } from "../../shared/format.js";
import { allPaused } from "../attention.js";
import { chart } from "../chart.js";
import { realisedCost } from "../costs.js";
import { describeWaiting, relayedTile } from "../proxy.js";
import { figure, line, tag } from "../table.js";
import { againstExpert, againstModel, finalLabels } from "./outcomes.js";
import { spend } from "./spend.js";
import { drawCalls, drawCost, timelineOf } from "./timeline.js";

const CARDS = { expert: againstExpert, model: againstModel, final: finalLabels, spend };
const LEARNING_STATES = { waiting: ["Waiting", ""], refitting: ["Refitting", "accent"], failing: ["Failing", "error"] };

const charts = [chart(byId("cost-chart"), drawCost), chart(byId("calls-chart"), drawCalls)];
const heading = (...words) => element("h3", {}, ...words);
const showTile = (name, parts) => setChildren(byId(`tile-${name}`), ...parts);

export function showOverview(state) {
  const { stats, now, policy } = state;
  const welcome = now.proxy?.task === null ? describeWaiting() : now.recent_requests || now.proxy ? [] : describeFirstRequest();
  setChildren(byId("welcome"), ...welcome);
  [byId("welcome").hidden, byId("figures").hidden] = [!welcome.length, welcome.length > 0];
  const timeline = timelineOf(state.series, state.policies);
  for (const [name, card] of Object.entries(CARDS)) showCard(byId(`outcome-${name}`), card(state, timeline));
  for (const show of charts) show(timeline);
  showTile("cost", costTile(stats, timeline));
  showTile("rate", rateTile(stats, now, policy));
  showTile("queue", now.proxy ? [heading("Relayed, all time"), ...relayedTile(now.proxy)] : queueTile(now.queue));
  showTile("latency", latencyTile(now.latency));
  showTile("learning", now.learning ? learningTile(now.learning) : []);
}

const describeFirstRequest = () => [
  heading("No requests yet"),
  element("p", {}, "Send an input to ", element("a", { href: "docs" }, "POST /predict"), ", or replay the model's held-out rows:"),
  element("code", {}, `deferral replay --url ${new URL(".", location).href.slice(0, -1)}`),
];

function showCard(place, { title, tone = "", state, figure: amount, lines, trend }) {
  place.dataset.tone = tone;
  if (state) amount.append(tag(state, tone));
  setChildren(place, heading(title), amount, ...lines, trend);
}

function costTile(stats, { steps }) {
  const { system_cost: { expected, expected_basis: basis }, held_back: held, requests } = stats;
  const uncounted = basis === "agreement" ? ", without the expert's own mistakes" : "";
  const cost = realisedCost(stats, steps);
  if (!cost) {
    const needs = `The realised cost needs ground truth${held > 0 ? `, also for some of the ${count(held)} held back` : ""}`;
    return [figure(fixed(expected), `expected${uncounted}`), requests > 0 && line(needs)];
  }
  const amount = figure(fixed(cost.value), "realised");
  if (cost.dear) amount.append(tag("Above the expected", "caution"));
  const covered = cost.requests < requests ? `On ${count(cost.requests)} of ${counted(requests, "request")}` : `Likely ${interval(cost, fixed)}`;
  return [amount, line(`${covered} · ${fixed(cost.expected)} expected${uncounted}`)];
}

function rateTile({ deferral_rate: rate, deferred, requests, fallbacks, held_back: held }, now, { goal, max_deferral_rate: target }) {
  const limited = !allPaused(now) && (target !== null || now.holds.length > 0);
  const raised = limited && !goal && Object.values(now.experts).every(({ c0 }) => now.threshold > c0);
  const cautions = [
    fallbacks > 0 && `${count(fallbacks)} got no answer`,
    held > 0 && `${count(held)} held back${allPaused(now) ? " by the pause" : limited ? " by a limit" : ""}`,
    raised && `threshold raised to ${fine(now.threshold)}`,
  ].filter(Boolean);
  return [
    figure(percent(rate), target === null ? "deferred" : `deferred, for a target of ${exactPercent(target)}`),
    element("p", { class: "muted" }, `${count(deferred)} of ${counted(requests, "request")}`, ...cautions.map((text) => element("span", { class: "caution" }, ` · ${text}`))),
  ];
}

function queueTile({ open, taken, oldest_seconds: age }) {
  return [heading("Queue, now"), figure(count(open), "open"), line(open ? `Oldest ${duration(age)} · ${count(taken)} with reviewers` : "Nothing is waiting")];
}

function latencyTile({ p50_seconds: median, p99_seconds: slow }) {
  return [heading("Latency, this replica"), figure(duration(median), "median"), line(median === null ? "No requests since it started" : `99% within ${duration(slow)}`)];
}

const learningTile = ({ state, message, last_round: round }) => [
  heading("Learning"),
  element("p", {}, tag(...LEARNING_STATES[state]), " ", message),
  round && line(`Last round, ${moment(round.ended_at)}: ${round.message}`, round.outcome === "failed" ? "caution" : "muted"),
];

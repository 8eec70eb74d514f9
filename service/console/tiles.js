// The five figures at the top of the console, each beside what it is held to.

import { byId, element, fill, shape } from "./dom.js";
import { PERIODS, count, counted, duration, exactPercent, fixed, interval, money, percent } from "./format.js";
import { showHolds } from "./holds.js";

export function showTiles(stats, now, policy) {
  show("rate", ...rate(stats, now, policy));
  show("cost", ...cost(stats));
  show("spend", ...spend(stats.money, now));
  show("queue", ...queue(now.queue));
  show("latency", ...latency(now.latency));
  showHolds(now.holds);
}

const show = (name, ...parts) => fill(byId(`tile-${name}`), ...parts);
const line = (text, tone = "muted") => element("p", { class: tone }, text);
const figure = (value, beside) => element("p", { class: "figure" }, element("b", {}, value), " ", beside);

/** The text around it says the same, so it is hidden from screen readers. */
function meter(share, mark, strained) {
  const across = (value) => `${100 * Math.min(1, value || 0)}%`;
  return shape(
    "svg",
    { class: `meter ${strained ? "strained" : ""}`, "aria-hidden": true },
    shape("rect", { class: "track", y: 3, width: "100%", height: 6, rx: 3 }),
    shape("rect", { class: "level", y: 3, width: across(share), height: 6, rx: 3 }),
    mark === null ? "" : shape("line", { x1: across(mark), x2: across(mark), y2: 12 }),
  );
}

function rate({ deferral_rate: rate, deferred, requests, fallbacks, held_back: held }, { threshold, experts }, { c0, max_deferral_rate: target }) {
  const [first, ...others] = Object.values(experts);
  const raised = threshold > (others.length ? c0 : first.c0) && threshold !== first.c0;
  const full = 1.25 * Math.max(rate, target);
  return [
    figure(percent(rate), target === null ? "no target" : `target ${exactPercent(target)}`),
    target !== null && meter(rate / full, target / full, rate > target),
    line(requests ? `${count(deferred)} of ${counted(requests, "request")}` : "No requests in this window"),
    fallbacks > 0 && line(`${count(fallbacks)} got no expert's answer`, "caution"),
    held > 0 && line(`${count(held)} held back by a limit`, "caution"),
    raised && line(`Threshold raised to ${fixed(threshold)}`, "caution"),
  ];
}

function cost({ system_cost: { expected, realized }, pending, held_back: held }) {
  const needs = `The realised cost needs ground truth${held > 0 ? `, also for some of the ${count(held)} held back` : ""}`;
  return [
    figure(fixed(expected), "expected"),
    realized && element("p", {}, element("b", {}, fixed(realized.value)), " realised"),
    line(realized ? `95% interval ${interval(realized, fixed)}` : needs),
    pending > 0 && line(`Provisional for ${count(pending)} pending`),
  ];
}

function spend({ spent, committed, consultations }, { budget, spend_budget: purse, holds, experts }) {
  const prices = Object.values(experts).map((each) => each.price);
  // At several prices, what a budget is worth depends on who gets asked.
  const price = new Set(prices).size === 1 ? prices[0] : null;
  const bar = (cap, most, { used, allowed_so_far: allowed }) =>
    meter(used / most, allowed < most ? allowed / most : null, holds.some((hold) => hold.expert === null && hold.cap === cap));
  const worth = budget && price ? `, worth ${money(budget.used * price)} of ${money(budget.count * price)}` : "";
  return [
    figure(money(spent), `on ${counted(consultations, "consultation")}`),
    budget && bar("max_consultations", budget.count, budget),
    budget && line(`${count(budget.used)} of ${count(budget.count)} ${PERIODS[budget.per]}${worth}`),
    purse && bar("max_spend", purse.amount, purse),
    purse && line(`${money(purse.used)} of ${money(purse.amount)} in money ${PERIODS[purse.per]}`),
    !budget && !purse && line("No budget is set"),
    committed > 0 && line(`${money(committed)} more for open cases`),
    price === 0 && line("No price is set"),
  ];
}

function queue({ open, taken, oldest_seconds: age }) {
  if (!open) return [figure("0", "open"), line("Nothing is waiting")];
  return [figure(count(open), "open"), line(`Oldest ${duration(age)}`), line(`${count(taken)} with reviewers`)];
}

function latency({ p50_seconds: median, p99_seconds: slow }) {
  if (median === null) return [figure(duration(null), "median"), line("No requests since it started")];
  return [figure(duration(median), "median"), line(`99% within ${duration(slow)}`), line("This replica, since it started")];
}
